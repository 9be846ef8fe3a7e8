/**
 * A run's answer as the model wrote it. That differs from what the client has wherever there is a seam,
 * and thinking is signed together with all that came before it, so a follow-up must have it exactly.
 */
import { member, objectText, patch, stringIn } from "../../core/json/text.ts";
import type { Json } from "../../core/log/format.ts";
import type { Output } from "../../core/log/output.ts";
import { Block, gistOf, isThought } from "./blocks.ts";

/** Stored as an aside, after the block in which the seam lies. */
export interface SeamRecord {
  /** The hidden message. */
  request: string;
  /** What the reply began with, and the client was not shown. */
  thoughts: Json[];
  repeat: string;
  /** Where the rest begins in that block's text. Without it, the rest is in no block. */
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
    if (gistOf(block).type !== "text") break;
    text = textOf(block) + text;
  }
  return text;
}

/** Where another model has taken over, the API refuses the first one's thinking and its unanswered calls. */
export function withoutDeclined(lines: Json[]): Json[] {
  const gists = lines.map(gistOf);
  const fallback = gists.findLastIndex(({ type }) => type === "fallback");
  const answered = new Set(gists.map(({ answers }) => answers));
  const declined = gists.map(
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
