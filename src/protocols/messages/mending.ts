/**
 * How a broken leg can be carried on. A client's next turn sends back exactly what it was streamed,
 * so a stream is only mended where that will be a history which the API takes.
 */
import type { Json } from "../../core/log/format.ts";
import type { Output } from "../../core/log/output.ts";
import { type Gist, gistOf } from "./blocks.ts";
import type { FirstLeg } from "./first-leg.ts";
import { trailingText } from "./history.ts";

export type Mending =
  /** Send what there is, as after a pause. With nothing new, that is the same leg again. */
  | { is: "as_paused" }
  /** The same, once the blocks from this place on have been taken back. */
  | { is: "withdraw"; from: number }
  /** Ask in a hidden message for the rest of the text. */
  | { is: "seam" };

export interface Situation {
  /** The place of the leg's first block. */
  from: number;
  showedMore: boolean;
  streams: boolean;
  /** A container is only named at the end of the leg that made it. */
  knowsContainer: boolean;
  request: FirstLeg;
}

type Placed = Gist & { place: number };

/** Nothing means that the run cannot go on. */
export function mendingOf(output: Output, situation: Situation): Mending | undefined {
  const { from, showedMore, streams, knowsContainer, request } = situation;
  if (!showedMore) return { is: "as_paused" };
  const blocks = blocksOf(output);
  const unanswered = unansweredIn(blocks);
  // Only the client can answer a call of its own tools, and code would go on without the files that it made.
  const isDeadEnd = (block: Placed) =>
    block.type === "tool_use" ||
    (block.runsCode && block.place >= from && (!knowsContainer || unanswered.includes(block)));
  const deadEnd = blocks.find(isDeadEnd)?.place ?? Infinity;
  if (!streams) {
    const result = blocks.findLast(({ place, answers }) => answers !== undefined && place < deadEnd);
    const keptUpTo = Math.max(from, (result?.place ?? -1) + 1);
    const repeatsCall = blocks.some(({ place, call }) => call !== undefined && place >= keptUpTo);
    return repeatsCall && request.acts ? undefined : { is: "withdraw", from: keptUpTo };
  }
  if (deadEnd < Infinity) return undefined;
  if (output.open.size === 0 && blocks.at(-1)?.answers !== undefined) return { is: "as_paused" };
  // Every reply must fit the client's schema, so the rest would be a second document after half of the first.
  return endsInText(output) && unanswered.length === 0 && !request.setsFormat ? { is: "seam" } : undefined;
}

/** Whether a server's call may be under way: one of the run's, or one that the client's history left due. */
export function hasCallInDoubt(output: Output, request: FirstLeg): boolean {
  const calls = unansweredIn([...request.lastAnswer.map(gistOf), ...blocksOf(output)]);
  return calls.some(({ type }) => type !== "tool_use");
}

function blocksOf({ finished, open }: Output): Placed[] {
  const begun = [...open].map(([place, { announced = "{}" }]): [number, Json] => [place, announced]);
  return [...finished, ...begun]
    .map(([place, text]) => ({ place, ...gistOf(text) }))
    .sort((a, b) => a.place - b.place);
}

function unansweredIn<T extends Gist>(blocks: T[]): T[] {
  const answered = new Set(blocks.map(({ answers }) => answers));
  return blocks.filter(({ call }) => call !== undefined && !answered.has(call));
}

/** A blank text has nothing to quote. */
function endsInText(output: Output): boolean {
  const onlyLastIsOpen = output.open.size === Number(output.open.has(output.count - 1));
  return onlyLastIsOpen && trailingText(output).trim() !== "";
}
