/**
 * Decides how a leg ended. Success needs evidence: `[DONE]`, a terminal event, or a Supervisor's answer with
 * its final marker. If the upstream has shown no sign of sending any of those, a body that ends properly with
 * nothing open is enough. A leg that stops in any other way is interrupted.
 */
import type { Output } from "../../core/log/output.ts";
import type { RunState } from "../../core/log/state.ts";
import type { Stop } from "../../core/run/legs.ts";
import { CONTINUE_MESSAGE } from "./checkpoint.ts";
import type { LegNotes } from "./notes.ts";

/** `cut_after_approval`: the run ends, with its open items incomplete, so that the client can give an approval. */
export type Verdict = "checkpoint" | "finished" | "cut_after_approval" | "interrupted";

interface Evidence extends LegNotes {
  /** Whether a `response.created` has yet to get its terminal event. */
  inLifecycle: boolean;
  /** Whether the upstream has shown that it marks its end in some way, and has not done so. */
  expectsEndMarker: boolean;
  /** Whether a Supervisor's last item came with `databricks_output`, which marks the last item of a response. */
  hasFinalMarker: boolean;
}

export function endsProperly(stop: Stop): boolean {
  return stop === "done" || stop === "body_ended";
}

export function judge(stop: Stop, { output, leg }: RunState, evidence: Evidence): Verdict {
  const { last, inLifecycle } = evidence;
  const ended = endsProperly(stop);
  if (output.asked.size > 0) {
    const isComplete = stop === "done" || (ended && (output.open.size === 0 || last === "terminal"));
    return isComplete || leg.checkpoint ? "finished" : "cut_after_approval";
  }
  if (leg.checkpoint) return "checkpoint";
  if (last === "terminal" && (ended || stop === "silence" || evidence.incomplete)) return "finished";
  if (stop === "done") return looksComplete(output, evidence) ? "finished" : "interrupted";
  if (inLifecycle || output.unsettled.size > 0) return "interrupted";
  const hasAnswered = last === "message" && output.open.size === 0;
  // Only the `[DONE]` is missing. An agent that was asked to continue would give its answer a second time.
  if (evidence.hasFinalMarker && hasAnswered && stop !== "unreadable") return "finished";
  if (!ended || evidence.expectsEndMarker) return "interrupted";
  return evidence.foreign || hasAnswered ? "finished" : "interrupted";
}

/** Servers send `[DONE]` after a crash too. A message without its done event is only complete outside a lifecycle. */
function looksComplete({ open, unsettled, endsInAside }: Output, { last, inLifecycle }: Evidence): boolean {
  if (inLifecycle) return open.size === 0 && (last === "message" || unsettled.size > 0);
  // If the history ends in a checkpoint, the agent has said that it has more to do.
  if (!last) return (endsInAside ?? CONTINUE_MESSAGE) === CONTINUE_MESSAGE;
  const openTypes = [...open.values()].map(({ type }) => type);
  return !openTypes.some((type) => type === "function_call" || (type !== "message" && last === "other"));
}
