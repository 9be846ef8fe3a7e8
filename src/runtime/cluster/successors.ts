/**
 * The replicas that might take a draining replica's runs.
 *
 * This replica cannot tell which of them really would: they may be draining too, or full, or set up for
 * another upstream. So it hands runs over while any other replica is alive. If a run that a client here is
 * reading stays unclaimed, this replica takes the run back, and stops counting on those replicas.
 */
import { NOBODY } from "../../store/store.ts";
import type { LocalReplica } from "./local-replica.ts";

/** Long enough for several lease renewals, at each of which a replica looks for runs to claim. */
const UNCLAIMED_FOR = 2000;

export interface LocalReaders {
  /** Whether a client here waits for the run. */
  isRead(id: string): boolean;
  takeBack(id: string, listedUnder: string): Promise<unknown>;
}

export class Successors {
  /** The other live replicas, once they are known. */
  private others?: string[];
  private readonly unwilling = new Set<string>();
  private unclaimedSince = new Map<string, number>();

  constructor(
    private readonly replica: LocalReplica,
    private readonly readers: LocalReaders,
  ) {}

  get mayExist(): boolean {
    return this.candidates?.length !== 0;
  }

  /** Has the other replicas look for runs to claim now, and not only at their next renewal. */
  async announce(): Promise<void> {
    await Promise.all((this.candidates ?? []).map((other) => this.replica.askToRenew(other)));
  }

  /** Call at each lease renewal during the drain. Takes back the runs that no live replica has claimed. */
  async refresh(lapsed: string[]): Promise<void> {
    const { store, lease, id: self } = this.replica;
    this.others = (await store.roster.replicas()).filter((id) => ![self, NOBODY, ...lapsed].includes(id));
    const owners = lapsed.filter((owner) => owner === NOBODY || lease.steady);
    const lists = await Promise.all(owners.map((owner) => store.roster.runsOf(owner)));
    const unclaimed = owners.flatMap((owner, at) =>
      (lists[at] ?? []).filter((id) => this.readers.isRead(id)).map((id) => ({ id, owner })),
    );
    const now = performance.now();
    const since = new Map(unclaimed.map(({ id }) => [id, this.unclaimedSince.get(id) ?? now]));
    this.unclaimedSince = since;
    if ([...since.values()].some((time) => now - time >= UNCLAIMED_FOR)) {
      for (const other of this.others) this.unwilling.add(other);
    }
    if (!this.mayExist) await Promise.all(unclaimed.map(({ id, owner }) => this.readers.takeBack(id, owner)));
  }

  private get candidates(): string[] | undefined {
    return this.others?.filter((other) => !this.unwilling.has(other));
  }
}
