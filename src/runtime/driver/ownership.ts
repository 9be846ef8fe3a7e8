/**
 * What right a driver has to its run. This is the whole state machine; `driver.ts` only acts on it.
 *
 *                  leave                    stored
 *       driving ──────────▶ handing_over ──────────▶ handed_over
 *        │   │                │      │
 *        │   └──store_lost──┐ │      └──superseded──▶ fenced
 *        │                  ▼ ▼ store_lost              ▲
 *        │             without_store                    │
 *        └────────────────────superseded────────────────┘
 *
 * - `driving`: the store has this driver's fence. The driver stores first, then sends.
 * - `handing_over`: its replica is shutting down. It starts no leg, and stores what it has.
 * - `handed_over`: everything is stored, and any replica may claim the run.
 * - `without_store`: the store has lost the run or stayed away too long, or the run was never to be
 *   stored (`unstored-run.ts`). The run finishes in this
 *   process, for the readers here. No other replica could continue it, so it is not handed over. No
 *   fence stops it: a store that lost writes may give an epoch out twice, so epochs prove nothing.
 * - `fenced`: another driver has the run, or this process is closing (`stop`, from any state).
 *
 * Once handed over or fenced, the driver writes nothing more, and its readers go on from the log.
 */

export type Ownership = "driving" | "handing_over" | "handed_over" | "without_store" | "fenced";
export type OwnershipEvent = "leave" | "stored" | "store_lost" | "superseded" | "stop";

const NEXT: Record<Ownership, Partial<Record<OwnershipEvent, Ownership>>> = {
  driving: { leave: "handing_over", store_lost: "without_store", superseded: "fenced", stop: "fenced" },
  handing_over: { stored: "handed_over", store_lost: "without_store", superseded: "fenced", stop: "fenced" },
  without_store: { stop: "fenced" },
  handed_over: {},
  fenced: {},
};

/** An event that is not listed for a state changes nothing. */
export function after(ownership: Ownership, event: OwnershipEvent): Ownership {
  return NEXT[ownership][event] ?? ownership;
}

/** Whether the run may still change in this process. */
export function holdsRun(ownership: Ownership): boolean {
  return ownership !== "handed_over" && ownership !== "fenced";
}

export function mayStartLeg(ownership: Ownership): boolean {
  return ownership === "driving" || ownership === "without_store";
}

/** A request may only leave while no other replica can have claimed the run. */
export function maySend(ownership: Ownership, leaseConfirmed: boolean): boolean {
  return ownership === "without_store" || (ownership === "driving" && leaseConfirmed);
}
