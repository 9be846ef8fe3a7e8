/** Claims the runs of replicas that have died, and those that were handed over. */
import type { Config } from "../../config/config.ts";
import { hasCode, isUnreadable, unlessStoreIsAway } from "../../core/errors.ts";
import { type Fence, NOBODY, type StoredRun, StoreRefusal } from "../../store/store.ts";
import type { LocalReplica } from "./local-replica.ts";
import type { UnclaimableRuns } from "./unclaimable-runs.ts";

/** The runs that are driven here. */
export interface Driven {
  /** The runs that are being created or claimed, and have no driver yet. */
  readonly arriving: Set<string>;
  ids(): string[];
  fenceOf(id: string): Fence | undefined;
}

export interface Recovery {
  /** `full`: this replica can take no run at all. `no_room`: it cannot take this run. Throws if the run is unreadable. */
  assess(id: string, stored: StoredRun): "other_upstream" | "full" | "no_room" | Offer;
  /** Takes an ended or missing run off the list of the replica `listedUnder`, and updates the operator's lists. */
  retire(id: string, stored: StoredRun | undefined, listedUnder: string): Promise<void>;
}

export interface Offer {
  /** Called once the claim is won. */
  drive(fence: Fence): Promise<void>;
  /** Frees what was reserved for the run. Called whether the claim is won or not. */
  release(): void;
}

const AT_ONCE = 128;

/** Why a run stays on the list that it was found on. */
type WhyLeft = "unclaimable" | "postponed" | "store_away" | "owner_lives" | "full" | "no_room";

export class Takeovers {
  private sweeping = false;
  private reconcileAfter = 0;

  constructor(
    private readonly replica: LocalReplica,
    private readonly driven: Driven,
    private readonly recovery: Recovery,
    private readonly unclaimable: UnclaimableRuns,
    private readonly config: Pick<Config, "lease" | "retention">,
  ) {}

  async sweep(lapsed: string[]): Promise<void> {
    if (this.sweeping) return;
    this.sweeping = true;
    try {
      for (const owner of lapsed) {
        if (this.mayClaimFrom(owner)) await this.claimAll(owner).catch(unlessStoreIsAway);
      }
    } finally {
      this.sweeping = false;
    }
  }

  /**
   * Brings this replica's list of runs back in line with its drivers. Other replicas may have removed runs
   * from the list while this replica seemed dead, and a store that lost writes may have put ended runs back.
   */
  async reconcile(): Promise<void> {
    const { replica } = this;
    // Under load the two counts differ all the time, by the runs that are coming and going.
    if (performance.now() < this.reconcileAfter) return;
    this.reconcileAfter = performance.now() + this.config.lease;
    const listed = new Set(await replica.store.roster.runsOf(replica.id));
    await replica.enlist(this.driven.ids().filter((id) => !listed.has(id)));
    for (const id of listed) if (replica.lease.healthy) await this.adopt(id);
  }

  /** Starts driving a run that the store says is this replica's, if no driver here has it. */
  async adopt(id: string): Promise<void> {
    if (this.replica.status === "serving" && !this.driven.fenceOf(id))
      await this.consider(id, this.replica.id);
  }

  private mayClaimFrom(owner: string): boolean {
    const { status, lease } = this.replica;
    return status === "serving" && (owner === NOBODY || lease.steady);
  }

  private async claimAll(owner: string): Promise<void> {
    const { roster } = this.replica.store;
    const ids = (await roster.runsOf(owner)).filter((id) => this.unclaimable.isDue(id));
    // Every surviving replica works through the same list. Picking at random shares it out with few collisions.
    const pick = () => ids.splice(Math.floor(Math.random() * ids.length), 1)[0];
    const worker = async () => {
      for (let id = pick(); id && this.mayClaimFrom(owner); id = pick()) {
        const left = await this.consider(id, owner);
        // One node of a Cluster can be away while the others have runs to take.
        const outage = left === "store_away" && !this.replica.lease.healthy;
        if (outage || left === "owner_lives" || left === "full") ids.length = 0;
      }
    };
    await Promise.all(Array.from({ length: AT_ONCE }, worker));
    await roster.forget(owner);
  }

  /** Claims the run, if it is still without a driver and this replica can take it. Never throws, so that no run holds up another. */
  async consider(id: string, listedUnder: string): Promise<WhyLeft | undefined> {
    const { store, id: self } = this.replica;
    const { arriving } = this.driven;
    if (arriving.has(id)) return undefined;
    if (this.unclaimable.isPostponed(id)) return "postponed";
    arriving.add(id);
    try {
      const stored = await store.runs.inspect(id);
      const orphaned = stored && !stored.ended && [listedUnder, NOBODY].includes(stored.fence.replica);
      const left = orphaned ? await this.takeOver(id, stored) : undefined;
      if (left) return left;
      if (stored?.ended && stored.joinKey && listedUnder !== self) await this.expireKey(id, stored.joinKey);
      if (listedUnder === self && this.driven.fenceOf(id)) return undefined;
      if (!stored || stored.ended) await this.recovery.retire(id, stored, listedUnder);
      else await store.roster.delist(listedUnder, id);
      return undefined;
    } catch (error) {
      return this.setAside(id, error);
    } finally {
      arriving.delete(id);
    }
  }

  private setAside(id: string, error: unknown): WhyLeft {
    if (error instanceof StoreRefusal) {
      this.unclaimable.postpone(id);
      return "postponed";
    }
    if (hasCode(error, "store_unavailable")) return "store_away";
    if (isUnreadable(error)) this.unclaimable.add(id, error.code, error.message);
    else this.unclaimable.addBroken(id, error);
    return "unclaimable";
  }

  private async takeOver(id: string, stored: StoredRun): Promise<WhyLeft | undefined> {
    const { replica, unclaimable } = this;
    if (unclaimable.has(id))
      return (await unclaimable.clearIfOverdue(id, stored)) ? undefined : "unclaimable";
    const own = this.driven.fenceOf(id);
    if (own && own.epoch > stored.fence.epoch) return this.claimAgain(id, stored.fence.epoch, own.epoch);

    const offer = this.recovery.assess(id, stored);
    if (offer === "other_upstream") {
      unclaimable.add(id, offer, "It belongs to an upstream that this replica's settings do not name.");
      return "unclaimable";
    }
    if (typeof offer === "string") return offer;
    try {
      // The list of lapsed leases is as old as the sweep, and the owner may have come back since.
      const { replica: owner } = stored.fence;
      if (owner !== replica.id && (await replica.store.roster.leaseEnd(owner)) !== undefined)
        return "owner_lives";
      return await this.claim(id, stored.fence, offer);
    } finally {
      offer.release();
    }
  }

  /** Repeats a claim that the store has lost while the driver here went on, so that no second driver starts. */
  private async claimAgain(id: string, from: number, to: number): Promise<undefined> {
    const { replica } = this;
    await replica.enlist([id]);
    for (let epoch = from; epoch < to; epoch++) await replica.store.runs.claim(id, epoch, replica.id);
  }

  private async claim(id: string, { replica: previous, epoch }: Fence, offer: Offer): Promise<undefined> {
    const { replica } = this;
    const { runs, roster } = replica.store;
    await replica.enlist([id]);
    if (!(await replica.retry(() => runs.claim(id, epoch, replica.id)))) {
      if (!this.driven.fenceOf(id)) await roster.delist(replica.id, id);
      return;
    }
    const fence = { replica: replica.id, epoch: epoch + 1 };
    try {
      await offer.drive(fence);
    } catch (error) {
      await handOver(replica, id, fence);
      throw error;
    }
    // The previous owner may only be paused or cut off, with a leg still open. The poke makes it stop.
    if (previous !== NOBODY && previous !== replica.id) await roster.poke(previous, id);
  }

  /** For a run whose driver ended it, but died before giving its join key an expiry. */
  private async expireKey(id: string, key: string): Promise<void> {
    const { joins } = this.replica.store;
    if ((await joins.list(key)).includes(id)) await joins.add(key, id, this.config.retention);
  }
}

/** Gives the run to whoever claims it first. It stays on this replica's list, in case the process ends half-way. */
export async function handOver(replica: LocalReplica, id: string, { epoch }: Fence): Promise<void> {
  await replica.retry(() => replica.store.runs.claim(id, epoch, NOBODY));
  await replica.retry(() => replica.enlist([id], NOBODY));
}
