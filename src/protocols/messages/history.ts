/**
 * A run's answer as the model wrote it, which differs from the client's copy at every seam. A follow-up must
 * send the model's version exactly, because thinking is signed together with all that came before it.
 */
import { member, objectText, patch, stringIn } from "../../core/json/text.ts";
import type { Json } from "../../core/log/format.ts";
import type { Output } from "../../core/log/output.ts";
import { Block, blockInfoOf, isThought } from "./blocks.ts";

/** Stored as an `aside` fact (history that no client sees), after the block that contains the seam. */
export interface SeamRecord {
  /** The hidden message. */
  request: string;
  /** What the reply began with, and the client was not shown. */
  thoughts: Json[];
  repeat: string;
  /** Where the new leg's text begins in that block's text. Absent if the new leg added to no block. */
  at?: number;
}

export function seamAside(seam: SeamRecord): Json {
  return JSON.stringify({ seam });
}

export function hiddenMessage(request: string): Json {
  return objectText({ role: "user", content: request });
}

export function isHiddenMessage(line: Json): boolean {
  return member(line, "role") === '"user"';
}

/** The run's blocks, with each hidden message in its place among them. */
export function historyOf(output: Output): Json[] {
  const open = [...output.open.values()].map((item): [number, Json] => [
    item.index,
    new Block(item).build().text,
  ]);
  const lines: Json[] = [];
  let shown = "";
  for (const line of output.history(open)) {
    const stored = member(line, "type") === undefined && member(line, "seam");
    if (!stored) {
      lines.push(line);
      shown = line;
      continue;
    }
    const { request, thoughts, repeat, at } = JSON.parse(stored) as SeamRecord;
    const rest = at === undefined ? "" : textOf(shown).slice(at);
    const before = lines.pop() as Json;
    lines.push(rest ? patch(before, { text: textOf(before).slice(0, -rest.length) }) : before);
    lines.push(hiddenMessage(request), ...thoughts, objectText({ type: "text", text: repeat + rest }));
  }
  return lines.filter((line) => !isBlankText(line));
}

/** The text that the answer ends in, over adjacent blocks. */
export function trailingText({ open, finished, count }: Output): string {
  let text = "";
  for (let place = count - 1; place >= 0; place--) {
    const item = open.get(place);
    const block = item ? new Block(item).build().text : (finished.get(place) ?? "{}");
    if (blockInfoOf(block).type !== "text") break;
    text = textOf(block) + text;
  }
  return text;
}

/** After a fallback to another model, the API refuses the first model's thinking and unanswered calls. */
export function withoutDeclined(lines: Json[]): Json[] {
  const infos = lines.map(blockInfoOf);
  const fallback = infos.findLastIndex(({ type }) => type === "fallback");
  const answered = new Set(infos.map(({ answers }) => answers));
  const declined = infos.map(
    ({ type, call }, at) => at < fallback && (isThought(type) || (call !== undefined && !answered.has(call))),
  );
  return lines.filter((_, at) => !declined[at]);
}

export function textOf(block: Json): string {
  return stringIn(member(block, "text")) ?? "";
}

/** The API may send such a block, but refuses it in a request. */
function isBlankText(block: Json): boolean {
  return stringIn(member(block, "type")) === "text" && textOf(block).trim() === "";
}
