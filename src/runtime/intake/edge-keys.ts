/**
 * Finds the run that an earlier attempt of an edge's request made. The edge's key is listed apart from the
 * client's idempotency key, and stays for as long as the edge may ask, whatever becomes of the run.
 * `cluster/creation-race.ts` explains how an attempt races with the run's creation.
 */
import type { EdgeRequest } from "../../core/envelope/headers.ts";
import { GatewayError } from "../../core/errors.ts";
import { deliveryOf, isWithdrawn, type Loss } from "../../core/run/delivery.ts";
import type { Caller } from "../../upstream/auth.ts";
import { awaitCreation } from "../cluster/creation-race.ts";
import { handleOf, type RunHandle } from "../readers/run-handle.ts";
import type { StoreRuntime } from "../readers/store-runtime.ts";
import { newAttachment, type Ticket, ticketFor } from "./joins.ts";

/** A stored run is listed again with this suffix, which tells an erased run from one that was never stored. */
const MADE = ".made";
/** The key outlasts the edge's patience by this much, for an attempt that is still on its way. */
const MARGIN = 60_000;

export const RUN_GONE = new GatewayError({
  code: "run_log_lost",
  message: "The connection to the pool broke, and the run is no longer there. It was not started again.",
});

/** Tells the edge that the run would start outside Redis. The edge then never resends it, so it cannot run twice. */
export const MAY_BE_VOLATILE = new GatewayError({
  code: "store_unavailable",
  message: "Redis is away, so this run would not outlive its replica.",
});

export class EdgeKey {
  private readonly names: [string, ...string[]];

  constructor(
    private readonly runtime: StoreRuntime,
    private readonly edge: EdgeRequest,
    private readonly caller: Caller,
  ) {
    this.names = runtime.keyring.names("edge", edge.key, caller.upstream, caller.presented, ...caller.keys);
  }

  /** False if another attempt has got in first. */
  reserve(id: string): Promise<boolean> {
    return this.add(id, true);
  }

  async confirm(id: string): Promise<void> {
    await this.add(id + MADE, false);
  }

  /** For a run that the request has joined. */
  async note(id: string): Promise<void> {
    if (await this.reserve(id)) await this.confirm(id);
  }

  async release(id: string): Promise<void> {
    const { joins } = this.runtime.replica.store;
    await Promise.all(this.names.flatMap((name) => [joins.remove(name, id + MADE), joins.remove(name, id)]));
  }

  async listing(): Promise<{ name: string; id: string; made: boolean } | undefined> {
    for (const name of this.names) {
      const listed = await this.runtime.replica.store.joins.list(name);
      const id = listed.find((one) => !one.endsWith(MADE));
      if (id !== undefined) return { name, id, made: listed.includes(id + MADE) };
    }
    return undefined;
  }

  /** `withdrawn`: the run that the edge was told of did nothing, so another may be made. */
  async rejoin(): Promise<Ticket | "withdrawn" | undefined> {
    const { runtime, edge } = this;
    const { store } = runtime.replica;
    const listing = await this.listing();
    const id = listing?.id ?? edge.run;
    if (id === undefined) return undefined;
    const stored =
      listing && !listing.made
        ? await awaitCreation(store, listing.name, id, runtime.config.lease)
        : await store.runs.inspect(id);
    if (!stored && listing?.made) throw RUN_GONE;
    if (!stored || isWithdrawn(stored)) {
      await this.release(id);
      // The key is put back if the run was stored after all. See `awaitCreation`.
      if (!stored && listing && (await store.runs.inspect(id))) await this.reserve(id);
      if (id !== edge.run) return this.rejoin();
      return stored && "withdrawn";
    }
    const handle = handleOf(runtime, id, stored);
    if (!(await handle.belongsTo(this.caller))) throw RUN_GONE;
    if (handle.header.spec.background) return { handle };
    if (handle.joiner !== undefined && handle.joiner !== edge.key) throw RUN_GONE;
    const reader = newAttachment(runtime, edge);
    const change = await handle.changeDelivery(deliveryOf(stored), { type: "reader_attached", reader });
    return change === "changed" ? ticketFor(handle, reader) : this.rejoin();
  }

  private add(id: string, alone: boolean): Promise<boolean> {
    const { joins } = this.runtime.replica.store;
    return joins.add(this.names[0], id, this.edge.patience + MARGIN, alone);
  }
}

/** The edge will not come back, so the run now counts as one that has lost its reader. */
export async function stopAwaiting(
  handle: RunHandle,
  { key, left = "client", begun }: EdgeRequest,
): Promise<void> {
  for (;;) {
    const stored = await handle.runtime.replica.store.runs.inspect(handle.id);
    if (!stored) return;
    const seen = deliveryOf(stored);
    handle.joiner = seen.joiner;
    if (left === "served") return stored.ended ? handle.served() : undefined;
    const loss: Loss = { by: left, closed: left === "client" ? (begun ? "for_good" : "for_now") : undefined };
    const change = await handle.changeDelivery(seen, { type: "edge_left", key, loss });
    if (change === "changed") handle.tellDriver(loss);
    if (change !== "stale") return;
  }
}
