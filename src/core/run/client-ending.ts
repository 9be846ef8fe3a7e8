/** Works out how a run ended for its client, from the run's ending and its delivery state. */
import type { Report } from "../log/format.ts";
import type { ClientEnding, Outcome } from "../log/outcome.ts";
import type { Delivery } from "./delivery.ts";

type Ended = Pick<Report, "status" | "reason" | "cause" | "awaits">;

/** A report of an earlier release has no `delivery`. */
export function clientEndingOf(run: Ended, delivery: Delivery | undefined): ClientEnding {
  const { status, reason, cause, awaits } = run;
  if (status === "queued" || status === "running") return {};
  const lostBy = delivery?.state === "lost" && !delivery.hadAll ? delivery.by : undefined;
  const ending = (outcome: Outcome) => ({ outcome, lostBy });
  if (status === "cancelled") return ending("cancelled");
  if (status === "failed") return ending(cause?.refused ? "refused" : cause?.breaks ? "broken" : "error");
  if (reason === "steered") return ending("steered");
  if (lostBy) return ending("undelivered");
  if (delivery?.state === "attached" || (delivery?.state === "delivered" && delivery.assumed))
    return ending("unconfirmed");
  if (status === "incomplete") return ending(cause?.pausedBy ? "paused" : "cut_short");
  return ending(awaits ? `awaits_${awaits}` : "answered");
}
