/** What a view is: the one way in which a client sees a run's facts. */
import type { Failure } from "../errors.ts";
import type { FrameList } from "../sse/frame-list.ts";
import type { Delta, Fact, Json, RunSpec } from "./format.ts";
import type { RunState } from "./state.ts";

/**
 * A dead driver may have sent deltas that it never stored. Its successor starts this far ahead,
 * more than any driver can leave unstored, so that no number ever names two events.
 */
export const SEQUENCE_JUMP = 10_000_000;

export interface View {
  start(spec: RunSpec, state: RunState): Rendering;
  /** Whether its runs are served by their id. */
  retrievable: boolean;
  /** What its clients provably ignore. */
  heartbeat: string;
  /** What follows a stream's last event. */
  lastFrame: string;
  /** For a stream that cannot have the rest of its run. */
  errorFrame(failure: Failure): string;
  /** A page of the list of a run's input, if its protocol has one. */
  inputItems?(input: Json[], runId: string, query: URLSearchParams): Json;
  /** Where the frame with this sequence number ends, if it is among these. */
  endOfFrame(frames: string, cursor: number): number | undefined;
  /** For a protocol that cannot void a text: whether these frames go on from another than the one with this number. */
  leavesGap?(frames: string, cursor: number): boolean;
}

/** One run in one view. The same facts must give the same bytes, on any replica and in any release. */
export interface Rendering {
  /** The last sequence number given out. */
  readonly cursor: number;
  /** Whether even a delta must be stored before a client sees it. */
  readonly storesDeltasFirst?: boolean;
  /** Adds the fact's frames to `out`, if they are wanted. The state is still as it was before the fact. */
  render(fact: Fact, out: FrameList | undefined): void;
  /** The template of the frame for more deltas like this one, the last fact. Nothing unless each would be one frame, with the next number. */
  deltaTemplate?(last: Delta): string | undefined;
  /** The response as it stands, for a client that reads no stream. `waiting` turns are behind this one. */
  response(waiting?: number): Json;
}
