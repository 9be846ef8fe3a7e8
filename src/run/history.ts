/** The request body of a run's next leg, and what the run leaves to its conversation. */
import { historyIn, withHistory } from "../supervisor/request.ts";
import { composeHistory, type TurnRecord } from "../supervisor/turns.ts";
import type { Run } from "./run.ts";
import { type Ending, wasRefused } from "./spec.ts";

/** `earlier` is given when the gateway supplies the conversation's history. */
export function nextLegBody(run: Run, firstLeg: string, earlier: TurnRecord[] | undefined): string {
  const added = run.transcript.history();
  if (!earlier && added.length === 0) return firstLeg;
  const input = historyIn(firstLeg, run.spec.field);
  const before = earlier ? composeHistory(earlier, input) : input;
  const field = run.field.for(run.timeline.counts.checkpoints > 0);
  return withHistory(firstLeg, run.spec.field, field, [...before, ...added]);
}

/** What the run adds to its conversation's history, if anything, and how. */
export function turnLeftBy(run: Run, firstLeg: string, ending: Ending) {
  const { began, unacceptable } = run.state;
  const { suppliesHistory, field } = run.spec;
  // The client of a refused turn will send it again, and must find the conversation as it was.
  if (wasRefused(ending)) return { history: "withdraw" } as const;
  // An input that the upstream cannot take would make every later turn fail as well.
  if (unacceptable || (!began && (ending.status === "cancelled" || !suppliesHistory))) {
    return { history: "append" } as const;
  }
  const turn: TurnRecord = {
    input: historyIn(firstLeg, field),
    output: run.transcript.visibleHistory(),
    unsettled: run.transcript.unsettled(),
  };
  // A turn that brought its whole history makes earlier records redundant. Keeping them would be quadratic.
  return { turn, history: suppliesHistory ? "append" : "replace" } as const;
}
