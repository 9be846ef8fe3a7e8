/**
 * Chooses how to mend a broken leg. A client's next turn sends back exactly what it was streamed, so a stream
 * is only mended if the API will accept the result as history.
 */
import type { Json } from "../../core/log/format.ts";
import type { Output } from "../../core/log/output.ts";
import { type BlockInfo, blockInfoOf } from "./blocks.ts";
import type { FirstLeg } from "./first-leg.ts";
import { trailingText } from "./history.ts";

export type MendPlan =
  /** Send the answer so far, as after a pause. If the leg added nothing, this repeats the same request. */
  | { is: "as_paused" }
  /** Drop the blocks from index `from` on, which the client has not seen, and then send the answer so far. */
  | { is: "withdraw"; from: number }
  /** Ask in a hidden message for the rest of the text. */
  | { is: "seam" };

export interface Situation {
  /** The index in the run of the leg's first block. */
  from: number;
  showedMore: boolean;
  streams: boolean;
  /**
   * Whether the container's id is known. The upstream only gives it at the end of the leg that made the
   * container.
   */
  knowsContainer: boolean;
  request: FirstLeg;
}

type IndexedBlock = BlockInfo & { place: number };

/** Returns undefined if the leg cannot be mended. */
export function planMend(output: Output, situation: Situation): MendPlan | undefined {
  const { from, showedMore, streams, knowsContainer, request } = situation;
  if (!showedMore) return { is: "as_paused" };
  const blocks = blocksOf(output);
  const unanswered = unansweredIn(blocks);
  // A mend cannot go past a call of the client's own tools, which only the client can answer. Nor can it go
  // past this leg's code execution if that is unanswered or its container unknown: its files would be
  // missing.
  const isDeadEnd = (block: IndexedBlock) =>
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

/** Whether a server tool call has no result yet, in the run or in the client's history, and so may be running. */
export function hasCallInDoubt(output: Output, request: FirstLeg): boolean {
  const calls = unansweredIn([...request.lastAnswer.map(blockInfoOf), ...blocksOf(output)]);
  return calls.some(({ type }) => type !== "tool_use");
}

function blocksOf({ finished, open }: Output): IndexedBlock[] {
  const begun = [...open].map(([place, { announced = "{}" }]): [number, Json] => [place, announced]);
  return [...finished, ...begun]
    .map(([place, text]) => ({ place, ...blockInfoOf(text) }))
    .sort((a, b) => a.place - b.place);
}

function unansweredIn<T extends BlockInfo>(blocks: T[]): T[] {
  const answered = new Set(blocks.map(({ answers }) => answers));
  return blocks.filter(({ call }) => call !== undefined && !answered.has(call));
}

/** A blank text has nothing to quote. */
function endsInText(output: Output): boolean {
  const onlyLastIsOpen = output.open.size === Number(output.open.has(output.count - 1));
  return onlyLastIsOpen && trailingText(output).trim() !== "";
}
