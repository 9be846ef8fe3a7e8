/** The chat formats that older agents stream: OpenAI's chunks with `choices`, and MLflow's with a bare `delta`. */
import { asArray, asObject, asString, isFilled, type JsonObject } from "../../core/json/value.ts";

export interface ChatChunk {
  text: string;
  /** Whether the text is the whole message so far, and not its next piece. */
  isWhole: boolean;
  /** Whether it also has content that a message's text cannot hold: a tool call, an image, a second choice. */
  hasMore: boolean;
  /** Whether its format always gives a `finish_reason`. */
  announcesEnd: boolean;
  finishReason?: string;
}

/** A model's reasoning is no part of its answer. */
const REASONING = /^(reasoning|thinking|redacted_thinking)/;
const ABOUT_THE_TEXT = /^(content|role|id|name|annotations|custom_outputs|provider_specific_fields)$/;

const WHOLE = /^(stop|stop_sequence|end_turn|eos|eos_token|completed?|tool_calls|function_call)$/i;
const INCOMPLETE_REASONS = new Map([
  ["length", "max_output_tokens"],
  ["max_tokens", "max_output_tokens"],
  ["content_filter", "content_filter"],
]);

export function chatChunkOf(event: JsonObject): ChatChunk | undefined {
  const choices = asArray(event.choices);
  const choice = asObject(choices[0]);
  const delta = asObject(choice ? (choice.delta ?? choice.message) : event.delta);
  if (!choice && (!delta || (event.type !== undefined && !("content" in delta)))) return undefined;

  const content = delta?.content ?? choice?.text ?? [];
  const texts = (Array.isArray(content) ? content : [content]).map(textOfPart);
  const extras = Object.entries(delta ?? {}).filter(
    ([key]) => !ABOUT_THE_TEXT.test(key) && !REASONING.test(key),
  );
  const firstOnly = choices.length <= 1 && !choice?.index;
  return {
    text: texts.join(""),
    isWhole: choice?.delta === undefined && choice?.message !== undefined,
    hasMore: !firstOnly || texts.includes(undefined) || extras.some(([, value]) => isContent(value)),
    announcesEnd: choice !== undefined,
    finishReason: asString((choice ?? event).finish_reason) || undefined,
  };
}

/** Why the answer is short, in the gateway's own words, unless its `finish_reason` is known to mean that it is not. */
export function incompleteReasonOf({ finishReason }: ChatChunk): string | undefined {
  if (finishReason === undefined || WHOLE.test(finishReason)) return undefined;
  return INCOMPLETE_REASONS.get(finishReason.toLowerCase()) ?? "unknown_finish_reason";
}

function isContent(value: unknown): boolean {
  return (typeof value === "string" || typeof value === "object") && isFilled(value);
}

function textOfPart(part: unknown): string | undefined {
  const fields = asObject(part);
  if (!fields) return asString(part);
  return REASONING.test(asString(fields.type) ?? "") ? "" : asString(fields.text);
}
