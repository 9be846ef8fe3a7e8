/** One chunk of a stream, as far as the gateway needs to know it. */
import { patch, spanAt } from "../../core/json/text.ts";
import { asArray, asObject, asString, isFilled, type JsonObject } from "../../core/json/value.ts";
import type { Json } from "../../core/log/format.ts";

export const DELTA = ["choices", 0, "delta"];

/** Servers differ in their name for reasoning, and some send both. */
export const REASONING = ["reasoning_content", "reasoning"];

export interface Chunk {
  value: JsonObject;
  /** Empty if the chunk has no choice. */
  delta: JsonObject;
  /** Empty if it has none. */
  text: string;
  hasReasoning: boolean;
  /** The pieces of calls that it brings, each with the name of its tool if it is a call's first. */
  calls: { name?: string }[];
  /** Whether it has a refusal, or other content that is neither plain text nor reasoning. */
  hasOther: boolean;
  finish?: string;
}

export function chunkOf(value: JsonObject): Chunk {
  const choice = asObject(asArray(value.choices)[0]);
  const delta = asObject(choice?.delta) ?? {};
  // Mistral sends its reasoning as a list in `content`.
  const parts = asArray(delta.content).map((part) => asObject(part)?.type);
  const pieces = asArray(delta.tool_calls)
    .map(asObject)
    .map((call) => call?.function ?? call?.custom ?? {});
  const calls = [...pieces, ...(isFilled(delta.function_call) ? [delta.function_call] : [])];
  return {
    value,
    delta,
    text: asString(delta.content) ?? "",
    hasReasoning:
      [...REASONING, "reasoning_details"].some((key) => isFilled(delta[key])) || parts.includes("thinking"),
    calls: calls.map((call) => ({ name: asString(asObject(call)?.name) || undefined })),
    hasOther:
      [delta.refusal, delta.audio, delta.images].some(isFilled) || parts.some((type) => type !== "thinking"),
    finish: asString(choice?.finish_reason) || undefined,
  };
}

export function hasContent({ text, hasReasoning, calls, hasOther }: Chunk): boolean {
  return text !== "" || hasReasoning || calls.length > 0 || hasOther;
}

/** The chunk with these members of its delta changed. A change to `undefined` removes the member. */
export function withDelta(data: Json, changes: JsonObject): Json {
  const span = Object.keys(changes).length > 0 ? spanAt(data, DELTA) : undefined;
  return span
    ? data.slice(0, span.start) + patch(data.slice(span.start, span.end), changes) + data.slice(span.end)
    : data;
}
