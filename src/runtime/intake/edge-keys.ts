/**
 * Finds the run that an earlier attempt of an edge's request made. The key is listed apart from the
 * client's own, for as long as that edge may ask and whatever becomes of the run.
 */
import type { EdgeRequest } from "../../core/envelope/headers.ts";
import { GatewayError } from "../../core/errors.ts";
import { type Delivery, deliveryOf, WITHDRAWN } from "../../core/run/join.ts";
import type { Caller } from "../../upstream/auth.ts";
import { handleOf, type RunHandle } from "../readers/run-handle.ts";
import type { StoreRuntime } from "../readers/store-runtime.ts";
import { attachmentTo, awaitCreation, type Ticket } from "./joins.ts";

/** The id is listed again with this ending once its run is stored. That tells a run that was erased from one that never was. */
const MADE = ".made";
/** For an attempt that is still on its way when its edge gives up. */
const MARGIN = 60_000;

export const RUN_GONE = new GatewayError({
  code: "run_log_lost",
  message: "The connection to the pool broke, and the run is no longer there. It was not started again.",
});

/** Another replica could not tell that such a run had been made, so the edge must know first. */
export const MAY_BE_VOLATILE = new GatewayError({
  code: "store_unavailable",
  message: "Redis is away, so this run would not outlive its replica.",
});

export class EdgeKey {
  private readonly names: string[];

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
    const { runs } = runtime.replica.store;
    const listing = await this.listing();
    const id = listing?.id ?? edge.run;
    if (id === undefined) return undefined;
    const stored =
      listing && !listing.made ? await awaitCreation(runtime, listing.name, id) : await runs.inspect(id);
    if (!stored && listing?.made) throw RUN_GONE;
    if (!stored || stored.delivery === WITHDRAWN) {
      await this.release(id);
      // A maker that stored its run just before the release has seen nothing amiss, and goes on.
      if (!stored && listing && (await runs.inspect(id))) await this.reserve(id);
      if (id !== edge.run) return this.rejoin();
      return stored && "withdrawn";
    }
    const handle = handleOf(runtime, id, stored);
    if (!(await handle.belongsTo(this.caller))) throw RUN_GONE;
    if (handle.header.spec.background) return { handle };
    if (handle.joiner !== undefined && handle.joiner !== edge.key) throw RUN_GONE;
    const attachment = attachmentTo(runtime, edge);
    // A successor withdraws a run that has not begun, unless someone has joined it first.
    const expected = stored.length === 0 && deliveryOf(stored).original ? stored.delivery : undefined;
    return (await handle.setDelivery(attachment, expected)) ? { handle, attachment } : this.rejoin();
  }

  private add(id: string, alone: boolean): Promise<boolean> {
    return this.runtime.replica.store.joins.add(
      this.names[0] as string,
      id,
      this.edge.patience + MARGIN,
      alone,
    );
  }
}

/** The edge will not come back, so the run is from now on like any that has lost its reader. */
export async function stopAwaiting(
  handle: RunHandle,
  { key, left = "client", begun }: EdgeRequest,
): Promise<void> {
  for (;;) {
    const stored = await handle.runtime.replica.store.runs.inspect(handle.id);
    if (stored) handle.joiner = deliveryOf(stored).joiner;
    if (stored?.ended && left === "served") return handle.served();
    if (!stored || left === "served" || deliveryOf(stored).edge?.key !== key) return;
    const closed = left === "client" ? (begun ? "for_good" : "for_now") : undefined;
    const delivery: Delivery = { state: "lost", by: left, closed };
    if (await handle.setDelivery(delivery, stored.delivery)) return handle.tellDriver(delivery);
  }
}
