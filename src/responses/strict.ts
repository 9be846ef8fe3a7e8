/** The fields that strict clients need on every item and that a sparse upstream leaves out. */
import { elements, member, patch, rawArray } from "../json/text.ts";
import { asString, parseObject } from "../json/value.ts";
import { type Item, readItem, textPart, typeOfItem } from "./events.ts";
import { APPROVAL, freeId } from "./items.ts";

/** Only messages and calls need a status. Some upstreams refuse any other item that comes back with one. */
const HAS_STATUS = /^message$|_call(_output)?$/;

export function strictItem({ text, value }: Item, id: string | undefined, status = "completed"): string {
  const lacksStatus = HAS_STATUS.test(typeOfItem(value)) && typeof value.status !== "string";
  const common = { id, ...(lacksStatus && { status }) };
  if (typeOfItem(value) !== "message") return patch(text, common);
  const content =
    typeof value.content === "string"
      ? [textPart(value.content)]
      : rawArray(elements(member(text, "content")).map(strictPart));
  return patch(text, { ...common, type: "message", role: asString(value.role) ?? "assistant", content });
}

export function strictPart(text: string): string {
  const part = parseObject(text);
  return part?.type === "output_text" && !Array.isArray(part.annotations)
    ? patch(text, { annotations: [] })
    : text;
}

export function strictOutput(output: string[], runId: string): string[] {
  const items = output.map(readItem);
  const approvalId = ({ value }: Item) => (value.type === APPROVAL ? asString(value.id) : undefined);
  const taken = new Set(items.map(approvalId));
  return items.map((item, index) => {
    const id = approvalId(item) ?? freeId(asString(item.value.id), index, runId, taken);
    taken.add(id);
    return strictItem(item, id);
  });
}
