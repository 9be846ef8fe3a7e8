/** Adds the fields that strict clients need on every item, and that some upstreams leave out. */
import { change, elements, membersOf, rawArray, stringIn, textOfMembers } from "../../../core/json/text.ts";
import type { Json } from "../../../core/log/format.ts";
import { APPROVAL, textPart } from "../events.ts";

/** Only messages and calls need a status. Some upstreams refuse any other item that comes back with one. */
const HAS_STATUS = /^message$|_call(_output)?$/;

export function strictItem(text: Json, id: string | undefined, status = "completed"): Json {
  const item = membersOf(text);
  const type = stringIn(item.get("type")) ?? "message";
  const lacksStatus = HAS_STATUS.test(type) && stringIn(item.get("status")) === undefined;
  change(item, { id, ...(lacksStatus && { status }) });
  if (type !== "message") return textOfMembers(item);
  const plain = stringIn(item.get("content"));
  const content =
    plain === undefined ? rawArray(elements(item.get("content")).map(strictPart)) : [textPart(plain)];
  return textOfMembers(change(item, { type, role: stringIn(item.get("role")) ?? "assistant", content }));
}

export function strictPart(text: Json): Json {
  const part = membersOf(text);
  const lacks = stringIn(part.get("type")) === "output_text" && !part.get("annotations")?.startsWith("[");
  return lacks ? textOfMembers(change(part, { annotations: [] })) : text;
}

/** An approval request keeps its id even if that repeats, unless `keepsApprovals` is false. */
export function strictOutput(output: Json[], runId: string, keepsApprovals = true): Json[] {
  const items = output.map((text) => {
    const item = membersOf(text);
    const id = stringIn(item.get("id"));
    return {
      text,
      id,
      approvalId: keepsApprovals && stringIn(item.get("type")) === APPROVAL ? id : undefined,
    };
  });
  const taken = new Set(items.map(({ approvalId }) => approvalId));
  return items.map((item, index) => {
    const id = item.approvalId ?? freeId(item.id, index, runId, taken);
    taken.add(id);
    return strictItem(item.text, id);
  });
}

/** The item's own id if nothing has taken it, else one made from its place in the run. */
export function freeId(
  id: string | undefined,
  index: number,
  runId: string,
  taken: { has(id: string): boolean },
) {
  let free = id || `item_${runId.slice(-12)}_${index}`;
  while (taken.has(free)) free = `${free}_${index}`;
  return free;
}
