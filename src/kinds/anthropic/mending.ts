/**
 * How a broken leg can be carried on. A client's next turn sends back exactly what it was streamed,
 * so a stream is only mended where that will be a history which the API takes.
 */
import { member, stringIn } from "../../json/text.ts";
import type { Output } from "../../log/output.ts";
import { type Gist, gistOf } from "./blocks.ts";

export type Mending =
  /** Send what there is, as after a pause. With nothing new, that is the same leg again. */
  | { is: "as_paused" }
  /** The same, once the blocks from this place on have been taken back. */
  | { is: "withdraw"; from: number }
  /** Close the text, and ask in a hidden message for the rest. */
  | { is: "ask" };

export interface Situation {
  /** The place of the leg's first block. */
  from: number;
  streams: boolean;
  /** A container is only named at the end of the leg that made it. */
  knowsContainer: boolean;
}

/** Nothing means that the run cannot go on. */
export function mendingOf(output: Output, { from, streams, knowsContainer }: Situation): Mending | undefined {
  if (output.count === from) return { is: "as_paused" };
  const blocks = [...output.finished]
    .map(([place, text]) => ({ place, ...gistOf(text) }))
    .sort((a, b) => a.place - b.place);
  // Only the client can answer a call of its own tools, and code would go on without the files that it made.
  const isDeadEnd = ({ type, place }: Gist & { place: number }) =>
    type === "tool_use" || (place >= from && !knowsContainer && type.includes("code_execution"));
  const deadEnd = blocks.find(isDeadEnd)?.place ?? Infinity;
  if (!streams) {
    const result = blocks.findLast(({ place, answers }) => answers !== undefined && place < deadEnd);
    return { is: "withdraw", from: Math.max(from, (result?.place ?? -1) + 1) };
  }
  if (deadEnd < Infinity) return undefined;
  if (output.open.size === 0 && blocks.at(-1)?.answers !== undefined) return { is: "as_paused" };
  return endsInText(output) && allAnswered(blocks) ? { is: "ask" } : undefined;
}

/** The API refuses a text block that is blank. */
function endsInText({ open, finished, count }: Output): boolean {
  const last = open.get(count - 1);
  if (open.size > (last ? 1 : 0)) return false;
  if (last) return last.type === "text" && Boolean(last.parts[0]?.text.trim());
  const block = finished.get(count - 1) ?? "";
  return gistOf(block).type === "text" && Boolean(stringIn(member(block, "text"))?.trim());
}

function allAnswered(blocks: Gist[]): boolean {
  const answered = new Set(blocks.map(({ answers }) => answers));
  return blocks.every(({ call }) => call === undefined || answered.has(call));
}
