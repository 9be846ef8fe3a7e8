/**
 * Decides how a leg ended. Success needs evidence: `[DONE]`, a terminal event, or a Supervisor's answer with
 * its final marker. If the upstream has shown no sign of sending any of those, a body that ends properly with
 * nothing open is enough. A leg that stops in any other way is interrupted.
 */
import type { Stop } from "../../core/run/legs.ts";

/**
 * `cut_after_approval`: the run ends so that the client can answer an approval request, and its open items are
 * incomplete.
 */
export type Verdict = "checkpoint" | "finished" | "cut_after_approval" | "interrupted";

export interface Evidence {
  atCheckpoint: boolean;
  awaitsApproval: boolean;
  /** What the leg did last: finished a message, sent a terminal event, or other work. */
  last?: "message" | "terminal" | "other";
  /** Whether the upstream called the response incomplete. */
  incomplete: boolean;
  /** The types of the items that have begun and not been finished. */
  openItems: string[];
  anyUnsettled: boolean;
  /** Whether a `response.created` has yet to get its terminal event. */
  inLifecycle: boolean;
  /** Whether the agent has finished nothing since a checkpoint, in which it said that it had more to do. */
  expectsMoreWork: boolean;
  /** Whether the upstream has shown that it marks its end in some way, and has not done so. */
  expectsEndMarker: boolean;
  /** Whether a Supervisor's last item came with `databricks_output`, which marks the last item of a response. */
  hasFinalMarker: boolean;
  /** Whether the leg has brought an answer in another format than the Responses API's. */
  foreign: boolean;
}

export function endsProperly(stop: Stop): boolean {
  return stop === "done" || stop === "body_ended";
}

export function judge(stop: Stop, evidence: Evidence): Verdict {
  const { atCheckpoint, last, openItems, inLifecycle } = evidence;
  const ended = endsProperly(stop);
  if (evidence.awaitsApproval) {
    const isComplete = stop === "done" || (ended && (openItems.length === 0 || last === "terminal"));
    return isComplete || atCheckpoint ? "finished" : "cut_after_approval";
  }
  if (atCheckpoint) return "checkpoint";
  if (last === "terminal" && (ended || stop === "silence" || evidence.incomplete)) return "finished";
  if (stop === "done") return looksComplete(evidence) ? "finished" : "interrupted";
  // Only the `[DONE]` is missing. An agent that was asked to continue would give its answer a second time.
  const hasAnswered = last === "message" && openItems.length === 0 && !inLifecycle && !evidence.anyUnsettled;
  if (evidence.hasFinalMarker && hasAnswered && stop !== "unreadable") return "finished";
  if (!ended || inLifecycle || evidence.expectsEndMarker || evidence.anyUnsettled) return "interrupted";
  return evidence.foreign || (last === "message" && openItems.length === 0) ? "finished" : "interrupted";
}

/**
 * Servers send `[DONE]` after a crash too. A message without its done event only counts as complete outside a
 * lifecycle.
 */
function looksComplete({ last, openItems, inLifecycle, anyUnsettled, expectsMoreWork }: Evidence): boolean {
  if (inLifecycle) return openItems.length === 0 && (last === "message" || anyUnsettled);
  if (last === undefined) return !expectsMoreWork;
  return !openItems.some((type) => type === "function_call" || (type !== "message" && last === "other"));
}
