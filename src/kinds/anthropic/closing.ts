import { membersOf, textOfMembers } from "../../json/text.ts";
import type { Json } from "../../log/format.ts";

/** Two `message_delta`s as one. The client gets only one, and the later need not repeat what the earlier said. */
export function merged(earlier: Json, later: Json, depth = 1): Json {
  const members = membersOf(earlier);
  for (const [key, value] of membersOf(later)) {
    const before = members.get(key);
    if (depth > 0 && before?.startsWith("{") && value.startsWith("{"))
      members.set(key, merged(before, value, depth - 1));
    else if (before === undefined || (value !== "null" && value !== '""')) members.set(key, value);
  }
  return textOfMembers(members);
}
