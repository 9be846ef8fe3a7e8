/** What a view is: the one way in which a client sees a run's facts. */
import type { Failure } from "../errors.ts";
import type { Fact, Json, RunSpec } from "./format.ts";
import type { RunState } from "./state.ts";

export interface View {
  start(spec: RunSpec, state: RunState): Rendering;
  /** What its clients provably ignore. */
  heartbeat: string;
  /** What follows a stream's last event. */
  lastFrame: string;
  /** For a stream that cannot have the rest of its run. */
  errorFrame(failure: Failure): string;
  /** Those of one write's frames that a reader at `cursor` has not had, given that they do not end before it. */
  framesAfter(frames: string, cursor: number): string;
}

/** One run in one view. The same facts must give the same bytes, on any replica and in any release. */
export interface Rendering {
  /** The last sequence number given out. */
  readonly cursor: number;
  /** The fact's frames. The state is still as it was before the fact. */
  render(fact: Fact): string;
  /** The response as it stands, for a client that reads no stream. `waiting` turns are behind this one. */
  response(waiting?: number): Json;
}
