/** The one place that changes a stored delivery state. `core/run/delivery.ts` has the transitions. */
import { type Delivery, type DeliveryEvent, nextDelivery } from "../core/run/delivery.ts";
import type { RunStore } from "./store.ts";

/** `refused`: the event does not apply to the state that was seen. `stale`: that state has since changed. */
export type DeliveryChange = "changed" | "refused" | "stale";

/** Safe to repeat, since the store reports success if it already has the new state. */
export async function changeDelivery(
  runs: RunStore,
  id: string,
  seen: Delivery | undefined,
  event: DeliveryEvent,
): Promise<DeliveryChange> {
  const next = nextDelivery(seen, event);
  if (!next) return "refused";
  const expected = event.type === "delivered" ? undefined : JSON.stringify(seen);
  return (await runs.swapDelivery(id, expected, JSON.stringify(next))) ? "changed" : "stale";
}
