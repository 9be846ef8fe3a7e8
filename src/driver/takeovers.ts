/** Claims the runs of replicas that have died, and those that were handed over. */
import { hasCode } from "../errors.ts";
import { deliveryOf, WITHDRAWN } from "../run/join.ts";
import type { Header } from "../store/records.ts";
import { NOBODY, type StoredRun } from "../store/store.ts";
import { tidyUpAfterDeath } from "./aftermath.ts";
import { isForUpstream } from "./callers.ts";
import { storedCredentials } from "./credentials.ts";
import type { Seat } from "./driver.ts";
import { replay } from "./replay.ts";
import type { Replica } from "./replica.ts";
import { Strays } from "./strays.ts";

const AT_ONCE = 128;

/** Why a run stays on the list that it was found on. */
type Left = "stray" | "owner_lives";

export class Takeovers {
  private sweeping = false;
  private reconcileAfter = 0;
  private readonly strays: Strays;

  constructor(private readonly replica: Replica) {
    this.strays = new Strays(replica);
  }

  async sweep(lapsed: string[]): Promise<void> {
    if (this.sweeping) return;
    this.sweeping = true;
    try {
      for (const owner of lapsed) if (this.mayClaimFrom(owner)) await this.claimAll(owner);
    } finally {
      this.sweeping = false;
    }
  }

  /**
   * Brings this replica's own list back in line with its drivers. Others may have struck runs off it
   * while it seemed dead, and a store that lost writes may have put ended ones back.
   */
  async reconcile(): Promise<void> {
    const { replica } = this;
    // Under load the two counts differ all the time, by the runs that are coming and going.
    if (performance.now() < this.reconcileAfter) return;
    this.reconcileAfter = performance.now() + replica.services.config.lease;
    const listed = new Set(await replica.store.roster.runsOf(replica.id));
    await replica.enlist([...replica.drivers.keys()].filter((id) => !listed.has(id)));
    for (const id of listed) await this.adopt(id);
  }

  /** Takes up a run that the store says is this replica's, if no driver here has it. */
  async adopt(id: string): Promise<void> {
    if (!this.replica.draining && !this.isHere(id)) await this.consider(id, this.replica.id);
  }

  private isHere(id: string): boolean {
    return this.replica.drivers.has(id) || this.replica.arriving.has(id);
  }

  private mayClaimFrom(owner: string): boolean {
    const { draining, lease } = this.replica;
    return !draining && (owner === NOBODY || lease.steady);
  }

  private async claimAll(owner: string): Promise<void> {
    const { roster } = this.replica.store;
    const ids = (await roster.runsOf(owner)).filter((id) => this.strays.isDue(id));
    // Every survivor is at the same list. Picking at random shares it out with few collisions.
    const pick = () => ids.splice(Math.floor(Math.random() * ids.length), 1)[0];
    const worker = async () => {
      for (let id = pick(); id && this.mayClaimFrom(owner); id = pick()) {
        if ((await this.consider(id, owner)) === "owner_lives") ids.length = 0;
      }
    };
    await Promise.all(Array.from({ length: AT_ONCE }, worker));
    await roster.forget(owner);
  }

  private async consider(id: string, listedUnder: string): Promise<Left | undefined> {
    const { store, arriving, drivers, id: self } = this.replica;
    if (arriving.has(id)) return undefined;
    arriving.add(id);
    try {
      const stored = await store.runs.inspect(id);
      const orphaned = stored && !stored.ended && [listedUnder, NOBODY].includes(stored.fence.replica);
      const left = orphaned ? await this.takeUp(id, stored) : undefined;
      if (left) return left;
      if (stored?.ended && stored.joinKey && listedUnder !== self) {
        await tidyUpAfterDeath(this.replica, id, stored.joinKey);
      }
      if (listedUnder !== self || !drivers.has(id)) await store.roster.delist(listedUnder, id);
      return undefined;
    } catch (error) {
      if (!hasCode(error, "secret_mismatch") && !hasCode(error, "stored_data_unreadable")) throw error;
      this.strays.add(id, error.code, error.message);
      return "stray";
    } finally {
      arriving.delete(id);
    }
  }

  private async takeUp(id: string, stored: StoredRun): Promise<Left | undefined> {
    const { replica, strays } = this;
    if (strays.has(id)) return (await strays.clearIfOverdue(id, stored)) ? undefined : "stray";
    const own = replica.drivers.get(id)?.seat.fence;
    if (own && own.epoch > stored.fence.epoch) {
      await this.claimAgain(id, stored.fence.epoch, own.epoch);
      return undefined;
    }
    const header = replica.recordsOf(id).open("header", stored.header);
    if (!isForUpstream(replica.services, header)) {
      strays.add(id, "other_upstream", "It belongs to another upstream than this replica's UPSTREAM_URL.");
      return "stray";
    }
    // The list of lapsed leases is as old as the sweep, and the owner may have come back since.
    const { replica: owner } = stored.fence;
    const lives = owner !== replica.id && (await replica.store.roster.leaseEnd(owner)) !== undefined;
    if (lives) return "owner_lives";
    await this.claim(id, header, stored);
    return undefined;
  }

  /** The store has lost this replica's claim. Its driver goes on, and nobody must start a second one. */
  private async claimAgain(id: string, from: number, to: number): Promise<void> {
    const { replica } = this;
    await replica.enlist([id]);
    for (let epoch = from; epoch < to; epoch++) await replica.store.runs.claim(id, epoch, replica.id);
  }

  private async claim(id: string, header: Header, stored: StoredRun): Promise<void> {
    const { replica } = this;
    const { runs, roster } = replica.store;
    const { replica: previous, epoch } = stored.fence;
    await replica.enlist([id]);
    if (!(await replica.persist(() => runs.claim(id, epoch, replica.id)))) {
      if (!replica.drivers.has(id)) await roster.delist(replica.id, id);
      return;
    }
    const fence = { replica: replica.id, epoch: epoch + 1 };
    try {
      const seat = await replica.persist(() => this.load(id));
      if (!seat) return;
      const withdrawn = seat.length === 0 && (await this.withdraws(header, stored));
      const arrival = withdrawn ? "withdrawn" : previous === NOBODY ? "handover" : "takeover";
      replica.drive({ ...seat, header, fence, arrival });
    } catch (error) {
      await replica.persist(() => runs.claim(id, fence.epoch, NOBODY));
      await replica.persist(() => replica.enlist([id], NOBODY));
      throw error;
    }
    // It may only be paused or cut off, with a leg still open.
    if (previous !== NOBODY && previous !== replica.id) await roster.poke(previous, id);
  }

  /**
   * A run that never began must not begin now if its client was never given its id, as is so of any
   * in the foreground: that client has been served in another way, or will try again.
   */
  private async withdraws({ spec }: Header, { delivery }: StoredRun): Promise<boolean> {
    const { replica } = this;
    if (spec.background || spec.queued || !deliveryOf({ delivery }).original) {
      return delivery === WITHDRAWN;
    }
    return replica.persist(() => replica.store.runs.swapDelivery(spec.id, delivery, WITHDRAWN));
  }

  private async load(id: string): Promise<Omit<Seat, "header" | "fence" | "arrival"> | undefined> {
    const { runs } = this.replica.store;
    const records = this.replica.recordsOf(id);
    const [stored, request, log] = await Promise.all([
      runs.inspect(id),
      runs.request(id),
      replay(runs, id, records),
    ]);
    if (!stored?.credential || !request) return undefined;
    return {
      ...log,
      request: records.open("request", request),
      credentials: storedCredentials(stored, records),
      queue: stored.queue,
      cancelled: stored.cancelled,
    };
  }
}
