/** Finds a run by its id, and acts on the run, whichever replica drives it. */
import { setTimeout as sleep } from "node:timers/promises";
import { type Canceller, GatewayError, hasCode } from "../../core/errors.ts";
import { wasRefused } from "../../core/log/account.ts";
import type { Ending, Header, Json } from "../../core/log/format.ts";
import type { Playback } from "../../core/log/playback.ts";
import type { InputList } from "../../core/log/view.ts";
import { expiringWith, placeOf } from "../../core/run/conversation.ts";
import {
  type Delivery,
  type DeliveryEvent,
  deliveryOf,
  hasClientLeft,
  type Loss,
  lostDelivery,
} from "../../core/run/delivery.ts";
import { tagOf } from "../../core/run/id.ts";
import { protocolOf, viewOf } from "../../protocols/protocols.ts";
import { eraseRun } from "../../store/closing.ts";
import { changeDelivery, type DeliveryChange } from "../../store/delivery.ts";
import { readUpstreamIds } from "../../store/outlines.ts";
import { Records } from "../../store/records.ts";
import type { Store, StoredRun } from "../../store/store.ts";
import type { Caller } from "../../upstream/auth.ts";
import type { Driver } from "../driver/driver.ts";
import type { StoreRuntime } from "./store-runtime.ts";

export interface RunSnapshot {
  response: Json;
  ending?: Ending;
}

const LONGEST_CANCEL_POLL = 250;

export const NOT_FOUND = new GatewayError({
  code: "response_not_found",
  message: "No such response. It may have expired.",
});

export function alreadyEnded(status: string | undefined): GatewayError {
  return new GatewayError({ code: "run_already_ended", message: `The run has already ended as ${status}.` });
}

export class RunHandle {
  constructor(
    readonly runtime: StoreRuntime,
    readonly header: Header,
    /** The `joiner` of the delivery state, as this handle last saw it. */
    public joiner?: string,
  ) {}

  get id(): string {
    return this.header.spec.id;
  }

  belongsTo(caller: Caller): Promise<boolean> {
    return this.runtime.callers.owns(caller, this.header);
  }

  /** Also counts as reading the run, so that polling keeps it from being abandoned. */
  snapshot(): Promise<RunSnapshot> {
    return this.read(snapshotOf);
  }

  /** `use` gets the run as far as any client may have seen it, and how many turns wait behind it. */
  async read<T>(use: (playback: Playback, waiting?: number) => T): Promise<T> {
    const { replica, drivers, replays } = this.runtime;
    const storeless = this.driverWithoutStore();
    if (storeless) return use(storeless.playback);

    const stored = await this.inspect();
    const { waiting } = placeOf(this.id, stored.conversation);
    const driver = drivers.get(this.id);
    // A driver on this replica that has stored everything has the same state, which spares replaying the log.
    if (driver?.writer.caughtUp && stored.fence.replica === replica.id) return use(driver.playback, waiting);
    return replays.read(this.header.spec, stored, (playback) => {
      if (stored.ended && !playback.state.ending) throw NOT_FOUND;
      return use(playback, waiting);
    });
  }

  /** The store is asked each time which turns it has, so a turn that has been deleted is never listed. */
  async inputList(): Promise<InputList | undefined> {
    const { id } = this;
    const { spec } = this.header;
    const { slot, ended } = await this.inspect();
    const turns = await this.ask(({ runs }) =>
      runs.lineageSizes(tagOf(id), slot, spec.suppliesHistory ? undefined : 1),
    );
    return this.runtime.inputLists.of(JSON.stringify([id, ended, turns]), async () => {
      const input = await this.input(slot);
      return input && viewOf(spec).inputList?.(input, id);
    });
  }

  /** The items that the upstream was given to begin with, the conversation's earlier turns included. */
  private async input(slot: number): Promise<Json[] | undefined> {
    const { earlierTurns, keyring } = this.runtime;
    const { spec } = this.header;
    const request = await this.ask(({ runs }) => runs.request(this.id));
    const { earlier, own } = await earlierTurns.of(spec, slot, 0);
    return protocolOf(spec).inputOf?.(
      spec,
      request ? new Records(keyring, this.id).open("request", request).body : own(),
      earlier,
    );
  }

  /** The run's slot in its conversation, unless the conversation has dropped the run. */
  async slot(): Promise<number | undefined> {
    const { slot } = await this.inspect();
    const [stored] = await this.ask(({ runs }) => runs.lineage(tagOf(this.id), slot, 1));
    return stored?.id === this.id ? slot : undefined;
  }

  keepFor(time: number): Promise<void> {
    return this.ask(({ runs }) => runs.keep(this.id, "at_least", time));
  }

  /** Returns once the run has ended, which waits for a takeover if its driver is dead. */
  async cancel(by: Canceller = "caller"): Promise<RunSnapshot> {
    const driver = this.runtime.drivers.get(this.id);
    const stored = this.driverWithoutStore() ? undefined : this.cancelThroughStore(by);
    // A driver here need not wait for the store to stop the agent.
    driver?.cancel(by);
    const snapshot = await (stored
      ? stored.then(() => this.snapshot()).catch((error) => this.cancelWithoutStore(driver, by, error))
      : this.endOf(driver as Driver));
    if (snapshot.ending?.status === "cancelled") return snapshot;
    throw alreadyEnded(snapshot.ending?.status);
  }

  async delete(): Promise<void> {
    const stored = this.driverWithoutStore() ? undefined : await this.inspect();
    if (!stored?.ended) {
      throw new GatewayError({ code: "run_in_progress", message: "The run has not ended. Cancel it first." });
    }
    const { keyring, lists } = this.runtime;
    const upstreamIds = await this.ask(({ runs }) => readUpstreamIds(runs, keyring, this.id, stored));
    await this.ask(({ runs }) => eraseRun(runs, this.id, stored.slot));
    const { id, upstream, model: endpoint } = this.header.spec;
    const removal = lists.removalOf({ id, upstream, endpoint }, upstreamIds);
    await Promise.all([this.unlist(), this.ask(({ catalog }) => catalog.refile(removal))]);
  }

  /** The ending has been written to a client, which does not prove that it arrived. */
  delivered(ending: Ending): Promise<void> {
    // A refused run is only unlisted, since a request that has joined it must still read the ending.
    return wasRefused(ending) ? this.unlist() : this.served();
  }

  /** The client has had an ending that was no refusal. A run with `store: false` now expires soon. */
  async served(): Promise<void> {
    const { id } = this;
    const { ephemeral, named, join, spec } = this.header;
    await this.markDelivered();
    if (!ephemeral) return;
    const time = this.runtime.config.abandonAfter;
    await this.ask(async ({ runs }) => {
      await runs.keep(id, "at_most", time);
      const revision =
        named || spec.forks ? undefined : expiringWith(await runs.conversation(tagOf(id)), id, time);
      if (revision) await runs.revise(tagOf(id), revision);
    });
    await (join.keyed ? this.ask(({ joins }) => joins.add(join.key, id, time, true)) : this.unlist());
  }

  markDelivered(): Promise<DeliveryChange> {
    return this.changeDelivery(undefined, { type: "delivered", joiner: this.joiner });
  }

  changeDelivery(seen: Delivery | undefined, event: DeliveryEvent): Promise<DeliveryChange> {
    return this.ask(({ runs }) => changeDelivery(runs, this.id, seen, event));
  }

  /** Tells the run's driver at once that a reader has gone, because a client's Stop must not wait. */
  tellDriver(loss: Loss): void {
    const delivery = lostDelivery(loss);
    const { drivers, replica } = this.runtime;
    const driver = drivers.get(this.id);
    if (driver) driver.abandonTimer?.readerLeft(delivery);
    else if (hasClientLeft(delivery)) replica.inBackground(replica.poke(this.id));
  }

  /** A client that polls has not left, so its run may start another leg. */
  async notePoll(): Promise<void> {
    const stored = await this.inspect();
    if (!stored.ended) await this.changeDelivery(deliveryOf(stored), { type: "polled" });
  }

  private async cancelThroughStore(by: Canceller): Promise<void> {
    const { replica, config } = this.runtime;
    const deadline = Date.now() + 3 * config.lease;
    await this.ask(({ runs }) => runs.amend(this.id, { cancelled: by }));
    for (let pause = 1; !(await this.inspect()).ended; pause = Math.min(pause * 2, LONGEST_CANCEL_POLL)) {
      if (Date.now() > deadline) {
        const message = "The cancellation is stored, but no replica has acted on it yet.";
        throw new GatewayError({ code: "store_unavailable", message });
      }
      await replica.poke(this.id);
      await sleep(pause);
    }
  }

  /** For a store that is away or has lost the run. The store is told later, in case the run was taken over. */
  private async cancelWithoutStore(
    driver: Driver | undefined,
    by: Canceller,
    error: unknown,
  ): Promise<RunSnapshot> {
    if (!driver || !(hasCode(error, "store_unavailable") || error === NOT_FOUND)) throw error;
    const { replica } = this.runtime;
    const snapshot = await this.endOf(driver);
    if (snapshot.ending?.status === "cancelled") {
      const tell = () =>
        replica.store.runs.amend(this.id, { cancelled: by }).then(() => replica.poke(this.id));
      replica.inBackground(replica.retry(tell));
    }
    return snapshot;
  }

  /** A run whose upstream keeps the work only ends once that upstream has been told. */
  private async endOf(driver: Driver): Promise<RunSnapshot> {
    const deadline = Date.now() + 3 * this.runtime.config.lease;
    for (let pause = 1; !driver.run.state.ending; pause = Math.min(pause * 2, LONGEST_CANCEL_POLL)) {
      if (Date.now() > deadline) {
        const message = "The run is being cancelled, but its upstream has not confirmed that yet.";
        throw new GatewayError({ code: "upstream_unreachable", message });
      }
      await sleep(pause);
    }
    return snapshotOf(driver.playback);
  }

  private unlist(): Promise<void> {
    return this.ask(({ joins }) => joins.remove(this.header.join.key, this.id));
  }

  private async inspect(): Promise<StoredRun> {
    const stored = await this.ask(({ runs }) => runs.inspect(this.id, true));
    if (!stored) throw NOT_FOUND;
    this.joiner = deliveryOf(stored).joiner;
    return stored;
  }

  private ask<T>(call: (store: Store) => Promise<T>): Promise<T> {
    const { replica } = this.runtime;
    return replica.retryBriefly(() => call(replica.store));
  }

  private driverWithoutStore(): Driver | undefined {
    const driver = this.runtime.drivers.get(this.id);
    return driver?.ownership === "without_store" ? driver : undefined;
  }
}

/** Any run, whoever made it. */
export async function locate(runtimes: StoreRuntime[], id: string): Promise<RunHandle | undefined> {
  for (const runtime of runtimes) {
    const { drivers, replica } = runtime;
    const driven = drivers.get(id)?.assignment.header;
    if (driven) return new RunHandle(runtime, driven);
    const stored = await replica.retryBriefly(() => replica.store.runs.inspect(id));
    if (stored) return handleOf(runtime, id, stored);
  }
  return undefined;
}

/** To anyone but its caller, a run does not exist. */
export async function findRun(
  runtimes: StoreRuntime[],
  id: string,
  caller: Caller,
): Promise<RunHandle | undefined> {
  const handle = await locate(runtimes, id);
  return handle && (await handle.belongsTo(caller)) ? handle : undefined;
}

export function handleOf(runtime: StoreRuntime, id: string, stored: StoredRun): RunHandle {
  const header = new Records(runtime.keyring, id).open("header", stored.header);
  return new RunHandle(runtime, header, deliveryOf(stored).joiner);
}

function snapshotOf(playback: Playback, waiting?: number): RunSnapshot {
  return { response: playback.response(waiting), ending: playback.state.ending };
}
