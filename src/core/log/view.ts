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
  /** Shared by a view's versions, so that a retry finds an older run. Stored keys depend on it. */
  family: string;
  start(spec: RunSpec, state: RunState): Rendering;
  /** Whether its runs are served by their id. */
  retrievable: boolean;
  /** A frame that keeps the connection alive, and that the protocol's clients are known to ignore. */
  heartbeat: string;
  /** What follows a stream's last event. */
  lastFrame: string;
  /** The frame that ends a stream which cannot be given the rest of its run. */
  errorFrame(failure: Failure): string;
  /** The list of a run's input, if its protocol has one. */
  inputList?(input: Json[], runId: string): InputList;
  /** The offset in `frames` at which the frame numbered `cursor` ends, if it is there. Without this, frames are counted. */
  endOfFrame?(frames: string, cursor: number): number | undefined;
  /**
   * For a protocol that cannot take text back: true if `frames` do not directly follow the frame numbered
   * `cursor`.
   */
  leavesGap?(frames: string, cursor: number): boolean;
}

export interface InputList {
  /** About how many bytes of memory the list holds. */
  readonly bytes: number;
  page(query: URLSearchParams): Json;
}

/** One run in one view. The same facts must give the same bytes, on any replica and in any release. */
export interface Rendering {
  /** The last sequence number given out. */
  readonly cursor: number;
  /** By how much the number that is written into a delta differs from its cursor. */
  readonly numberShift?: number;
  /** Whether even a delta must be stored before a client sees it. */
  readonly storesDeltasFirst?: boolean;
  /** Adds the fact's frames to `out`, if they are wanted. The state is still as it was before the fact. */
  render(fact: Fact, out: FrameList | undefined): void;
  /** The frame's template for more deltas like `last`, if each would be one frame with the next number. */
  deltaTemplate?(last: Delta): string | undefined;
  /** The response as it stands, for a client that reads no stream. `waiting` turns are behind this one. */
  response(waiting?: number): Json;
}
