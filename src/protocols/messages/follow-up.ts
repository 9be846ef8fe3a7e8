/** A follow-up is the client's own bytes with the answer so far added, so that its prompt cache still hits. */
import {
  elements,
  listed,
  member,
  objectText,
  patch,
  pieces,
  Raw,
  rawArray,
  splice,
  stringIn,
} from "../../core/json/text.ts";
import type { Json } from "../../core/log/format.ts";
import type { FirstLeg } from "./first-leg.ts";
import { isHiddenMessage, withoutDeclined } from "./history.ts";

/** This token is only valid for the body that it was issued for, so a follow-up leaves it out. */
const CREDIT_TOKEN = "fallback_credit_token";

export interface Changes {
  container?: string;
  maxTokens?: number;
}

/** `lines` has the run's blocks, and any hidden messages between them. */
export function followUp(
  firstLeg: FirstLeg,
  lines: Json[],
  { container, maxTokens }: Changes,
): string | Buffer {
  if (lines.length === 0) return firstLeg.bytes;
  const own = firstLeg.member("messages") as Json;
  const span = pieces(own).at(-1);
  const last = span && own.slice(span.start, span.end);
  const prefill = stringIn(member(last, "role")) === "assistant" ? last : undefined;
  const kept = own.slice(0, prefill ? span?.start : -1);
  const comma = last === undefined || prefill ? "" : ",";
  const added = messagesOf(withoutDeclined([...blocksOf(prefill), ...lines]), prefill);
  const changes = {
    messages: `${kept}${comma}${listed(added)}]`,
    ...(container !== undefined && { container: containerAs(firstLeg.member("container"), container) }),
    ...(maxTokens !== undefined && { max_tokens: String(maxTokens) }),
  };
  const body = firstLeg.with(changes);
  return firstLeg.member(CREDIT_TOKEN) !== undefined
    ? patch(body.toString(), { [CREDIT_TOKEN]: undefined })
    : body;
}

/** If the client sent `container` as an object, only its id is replaced, so that its skills are kept. */
function containerAs(own: Json | undefined, id: string): Json {
  return own?.startsWith("{") ? splice(own, { id: JSON.stringify(id) }) : JSON.stringify(id);
}

/**
 * Groups the lines into messages. If the client's history ended in an assistant message, `prefill`, the first
 * blocks join it.
 */
function messagesOf(lines: Json[], prefill: Json | undefined): Json[] {
  const turns: { asked?: Json; blocks: Json[] }[] = [{ blocks: [] }];
  for (const line of lines) {
    if (isHiddenMessage(line)) turns.push({ asked: line, blocks: [] });
    else turns.at(-1)?.blocks.push(line);
  }
  return turns.flatMap(({ asked, blocks }) => {
    const base = (!asked && prefill) || objectText({ role: "assistant" });
    const answer = blocks.length > 0 ? [splice(base, { content: rawArray(blocks).text })] : [];
    return asked ? [asked, ...answer] : answer;
  });
}

function blocksOf(message: Json | undefined): Json[] {
  const content = member(message, "content");
  return content && stringIn(content)
    ? [objectText({ type: "text", text: new Raw(content) })]
    : elements(content);
}
