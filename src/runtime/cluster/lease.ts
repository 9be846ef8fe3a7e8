/**
 * A replica's claim to be alive.
 *
 * One lease covers all of a replica's runs, so a silent run costs the store nothing. The lease only
 * decides when others may take over; safety rests on each run's fence. Two local checks prevent
 * needless takeovers and legs that are sent twice:
 *
 * - `confirmed`: the store has granted a lease that cannot have lapsed yet. It is counted from
 *   before the request left, so it runs out here before it does in the store. No leg starts without it.
 * - `steady`: renewals have gone through for a whole lease. After an outage every lease has lapsed,
 *   and the other replicas get that long to come back before their runs are claimed.
 */
import type { Renewal, ReplicaNote, Roster } from "../../store/store.ts";
import { Wakeup } from "./wakeup.ts";

const RENEWALS_PER_LEASE = 10;
const LONGEST_PAUSE = 500;

export class Lease {
  private readonly wakeup = new Wakeup();
  private confirmedUntil = 0;
  private confirmedSince = Infinity;
  private steadySince = Infinity;
  private nextLapse = Infinity;
  private stopped = false;
  private renewing?: Promise<void>;

  constructor(
    private readonly roster: Roster,
    private readonly replica: string,
    private readonly length: number,
    private readonly onRenewal: (renewal: Renewal) => void,
    private readonly note: () => ReplicaNote | undefined,
  ) {}

  get confirmed(): boolean {
    return performance.now() < this.confirmedUntil;
  }

  /** True if no other replica can have taken this replica for dead since `time`. */
  hasHeldSince(time: number): boolean {
    return this.confirmedSince <= time && this.confirmed;
  }

  /** Whether the store is answering, as far as renewals show. */
  get healthy(): boolean {
    return this.confirmed && this.steadySince !== Infinity;
  }

  get steady(): boolean {
    return this.confirmed && performance.now() - this.steadySince >= this.length;
  }

  /** The time between renewals. */
  get pause(): number {
    return Math.min(this.length / RENEWALS_PER_LEASE, LONGEST_PAUSE);
  }

  async start(): Promise<void> {
    await this.renew();
    this.renewing = this.keepRenewing();
  }

  renewNow(): void {
    this.wakeup.ring();
  }

  async stop(): Promise<void> {
    this.stopped = true;
    this.wakeup.ring();
    await this.renewing;
  }

  private async keepRenewing(): Promise<void> {
    for (;;) {
      // Renewing just as another replica's lease ends starts the takeover of its runs without delay.
      await this.wakeup.wait(Math.min(this.pause, this.nextLapse + 1));
      if (this.stopped) return;
      await this.renew();
    }
  }

  private async renew(): Promise<void> {
    const askedAt = performance.now();
    const renewal = await this.roster.renew(this.replica, this.length, this.note()).catch(() => undefined);
    this.nextLapse = renewal?.nextLapse ?? Infinity;
    if (!renewal) {
      this.steadySince = Infinity;
      return;
    }
    // A slow answer means that the store stalled, and so did everyone else's renewals.
    const stalled = performance.now() - askedAt > this.length / 2;
    if (stalled || !renewal.unbroken || this.steadySince === Infinity) this.steadySince = performance.now();
    if (!this.confirmed || !renewal.unbroken) this.confirmedSince = performance.now();
    this.confirmedUntil = askedAt + this.length;
    this.onRenewal(renewal);
  }
}
