import { change, member, membersOf, Raw, rawArray, textOfMembers } from "../../../core/json/text.ts";
import { overlay, parseObject } from "../../../core/json/value.ts";
import type { Json } from "../../../core/log/format.ts";

/** The message that a client would have put together from its `message_start`, its blocks and its `message_delta`. */
export function messageOf(opening: Json | undefined, blocks: Json[], closing = "{}"): Json {
  const message = membersOf(member(opening, "message") ?? "{}");
  const usage = overlay(
    parseObject(message.get("usage") ?? "") ?? {},
    parseObject(member(closing, "usage") ?? "") ?? {},
  );
  const others = change(membersOf(closing), { type: undefined, delta: undefined });
  for (const [key, value] of [...others, ...membersOf(member(closing, "delta") ?? "{}")]) {
    if (value !== "null" || !message.has(key)) message.set(key, value);
  }
  // When another model has taken over, the API names that one in a message that is not streamed.
  const fallback = blocks.findLast((block) => member(block, "type") === '"fallback"');
  const model = member(member(fallback, "to"), "model");
  return textOfMembers(
    change(message, { content: rawArray(blocks), usage, ...(model && { model: new Raw(model) }) }),
  );
}
