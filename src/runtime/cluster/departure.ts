/**
 * Where a draining replica's runs can go. It cannot tell which others would take a run: they may be
 * draining too, or full, or set up for another upstream. So it hands over while there is any other,
 * and takes back what its own readers wait for if nobody comes. Those others are not tried again.
 */
import { NOBODY } from "../../store/store.ts";
import type { LocalReplica } from "./local-replica.ts";

/** Several renewals, at each of which a replica looks for runs to claim. */
const UNCLAIMED_FOR = 2000;

export interface Stayers {
  /** Whether a client here waits for the run. */
  isRead(id: string): boolean;
  takeBack(id: string, listedUnder: string): Promise<unknown>;
}

export class Departure {
  /** The other live replicas, once they are known. */
  private others?: string[];
  private readonly unwilling = new Set<string>();
  private unclaimedSince = new Map<string, number>();

  constructor(
    private readonly replica: LocalReplica,
    private readonly stayers: Stayers,
  ) {}

  get mayHaveSuccessor(): boolean {
    return this.candidates?.length !== 0;
  }

  /** Spares a run that was just handed over the wait for the others' next renewal. */
  async announce(): Promise<void> {
    await Promise.all((this.candidates ?? []).map((other) => this.replica.rouse(other)));
  }

  /** For each renewal during the drain. */
  async look(lapsed: string[]): Promise<void> {
    const { store, lease, id: self } = this.replica;
    this.others = (await store.roster.replicas()).filter((id) => ![self, NOBODY, ...lapsed].includes(id));
    const owners = lapsed.filter((owner) => owner === NOBODY || lease.steady);
    const lists = await Promise.all(owners.map((owner) => store.roster.runsOf(owner)));
    const unclaimed = owners.flatMap((owner, at) =>
      (lists[at] ?? []).filter((id) => this.stayers.isRead(id)).map((id) => ({ id, owner })),
    );
    const now = performance.now();
    const since = new Map(unclaimed.map(({ id }) => [id, this.unclaimedSince.get(id) ?? now]));
    this.unclaimedSince = since;
    if ([...since.values()].some((time) => now - time >= UNCLAIMED_FOR)) {
      for (const other of this.others) this.unwilling.add(other);
    }
    if (!this.mayHaveSuccessor)
      await Promise.all(unclaimed.map(({ id, owner }) => this.stayers.takeBack(id, owner)));
  }

  private get candidates(): string[] | undefined {
    return this.others?.filter((other) => !this.unwilling.has(other));
  }
}
