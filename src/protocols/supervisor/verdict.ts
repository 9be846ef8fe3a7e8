/**
 * How a leg ended. Success needs evidence: `[DONE]`, a terminal event, a Supervisor's signed-off answer,
 * or, from an upstream that has shown no sign of sending any of those, a body that ends properly with
 * nothing left open. Whatever else stops a leg, however tidily, leaves it interrupted.
 */
import type { Stop } from "../../core/run/legs.ts";

/** `cut_after_approval`: the run ends for the client to answer, but what was under way is not whole. */
export type Verdict = "checkpoint" | "finished" | "cut_after_approval" | "interrupted";

export interface Evidence {
  atCheckpoint: boolean;
  awaitsApproval: boolean;
  /** The last event that said anything about the work was this. */
  last?: "message" | "terminal" | "other";
  /** Whether the upstream called the response incomplete. */
  incomplete: boolean;
  /** The types of the items that have begun and not been finished. */
  openItems: string[];
  anyUnsettled: boolean;
  /** Whether a `response.created` has yet to get its terminal event. */
  inLifecycle: boolean;
  /** Whether it has finished nothing since a checkpoint, which said that it had more to do. */
  expectsMoreWork: boolean;
  /** Whether the upstream has shown that it marks its end in some way, and has not done so. */
  expectsEndMarker: boolean;
  /** Whether a Supervisor's last item came with what only the last item of its response has. */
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
    const atRest = stop === "done" || (ended && (openItems.length === 0 || last === "terminal"));
    return atRest || atCheckpoint ? "finished" : "cut_after_approval";
  }
  if (atCheckpoint) return "checkpoint";
  if (last === "terminal" && (ended || stop === "silence" || evidence.incomplete)) return "finished";
  if (stop === "done") return isAtRest(evidence) ? "finished" : "interrupted";
  // Only the `[DONE]` is missing. An agent that was asked to continue would give its answer a second time.
  const hasAnswered = last === "message" && openItems.length === 0 && !inLifecycle && !evidence.anyUnsettled;
  if (evidence.hasFinalMarker && hasAnswered && stop !== "unreadable") return "finished";
  if (!ended || inLifecycle || evidence.expectsEndMarker || evidence.anyUnsettled) return "interrupted";
  return evidence.foreign || (last === "message" && openItems.length === 0) ? "finished" : "interrupted";
}

/** Servers send `[DONE]` after a crash too. Only a sparse upstream's message can be whole without its done event. */
function isAtRest({ last, openItems, inLifecycle, anyUnsettled, expectsMoreWork }: Evidence): boolean {
  if (inLifecycle) return openItems.length === 0 && (last === "message" || anyUnsettled);
  if (last === undefined) return !expectsMoreWork;
  return !openItems.some((type) => type === "function_call" || (type !== "message" && last === "other"));
}
