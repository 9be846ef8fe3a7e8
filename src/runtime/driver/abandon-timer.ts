/**
 * Stop means stop: notices when a foreground run's client has left, and when it has had no reader for too
 * long.
 */
import { setTimeout as sleep } from "node:timers/promises";
import { type Delivery, deliveryOf, hasClientLeft } from "../../core/run/delivery.ts";
import { type Stopping, TIME_TO_RETRY, timeToComeBack } from "../../core/run/join.ts";
import type { StoredRun } from "../../store/store.ts";
import type { LocalReplica } from "../cluster/local-replica.ts";
import { promptly } from "../cluster/slow-store.ts";

/** How often a run that waits for its client looks for it on the other replicas. */
const LOOK_EVERY = 250;

export class AbandonTimer {
  /** Whether it has a reader on this replica. */
  attended = false;
  private timer?: NodeJS.Timeout;
  private over = false;
  /**
   * Whether the last reader here was a client that closed. That is all there is to go by while the store is
   * away.
   */
  private sawClientLeave = false;
  /**
   * A model's run does not wait for the store. So a replica that passed for dead may have finished it, and
   * served its client. Only a reader shows that another leg is wanted.
   */
  private mayBeServed: boolean;

  constructor(
    private readonly replica: LocalReplica,
    private readonly id: string,
    private readonly stopping: Stopping,
    private readonly abandonAfter: number,
    wasTakenOver: boolean,
    private readonly onAbandoned: () => void,
  ) {
    this.mayBeServed = wasTakenOver && stopping.stopsWithClient;
  }

  setAttended(attended: boolean): void {
    this.attended = attended;
    this.sawClientLeave = false;
    this.checkIn(this.interval);
  }

  /** A reader on this replica has left the run in this state. */
  readerLeft(delivery: Delivery): void {
    // The edge's word that its client has left may have come by another replica, while its reader was still
    // here.
    if (delivery.edge) this.poked();
    // An edge repeats that word until the store has it, which must not put the stop off.
    if (!hasClientLeft(delivery) || this.sawClientLeave) return;
    this.sawClientLeave = true;
    if (this.isStopped) this.checkIn(timeToComeBack(delivery, this.stopping, this.abandonAfter));
  }

  /** A reader on another replica may have left. */
  poked(): void {
    if (this.stopping.stopsWithClient && !this.sawClientLeave) this.checkIn(0);
  }

  /** Resolves once anyone reads or polls the run, or at once if its client is not known to have left. */
  async clientIsBack(): Promise<void> {
    for (let before: StoredRun | undefined; !this.attended && !this.over; await sleep(LOOK_EVERY)) {
      const stored = await this.inspect();
      if (!stored || stored === "unknown") {
        // A store that is away may bring news of the client. One that has lost the run never will.
        if (stored ? this.sawClientLeave || this.mayBeServed || before : this.isStopped) continue;
        return;
      }
      const delivery = deliveryOf(stored);
      // How its reader here has left is still on its way to the store.
      const isLeaving = delivery.state === "attached" && delivery.replica === this.replica.id;
      const wasRead = stored.delivery === before?.delivery && stored.unreadFor < before.unreadFor;
      const isUnclaimed = delivery.state === "delivered" || (delivery.original === true && !delivery.edge);
      this.mayBeServed &&= isUnclaimed && !wasRead;
      if (wasRead || !(isLeaving || hasClientLeft(delivery) || this.mayBeServed)) return;
      before = stored;
    }
  }

  stop(): void {
    this.over = true;
    clearTimeout(this.timer);
  }

  /** Whether the client that left here was one that does not come back. */
  private get isStopped(): boolean {
    return this.sawClientLeave && this.stopping.stopsWithClient;
  }

  /** An edge may say at any time that it will not come back, and so may a reader elsewhere. */
  private get interval(): number {
    return this.stopping.stopsWithClient ? Math.min(TIME_TO_RETRY, this.abandonAfter) : this.abandonAfter;
  }

  private checkIn(delay: number): void {
    clearTimeout(this.timer);
    const timer: NodeJS.Timeout | undefined =
      this.attended || this.over
        ? undefined
        : setTimeout(() => this.replica.inBackground(this.check(timer)), delay);
    this.timer = timer;
  }

  private async check(timer: NodeJS.Timeout | undefined): Promise<void> {
    const stored = await this.inspect();
    if (timer !== this.timer || this.over) return;
    const timeLeft = this.timeLeft(stored);
    if (timeLeft > 0) this.checkIn(Math.min(timeLeft, this.interval));
    else this.onAbandoned();
  }

  private timeLeft(stored: StoredRun | "unknown" | undefined): number {
    const { store, lease } = this.replica;
    // Readers elsewhere cannot show themselves while the store is away, nor in the moment it returns.
    if (stored === "unknown") return this.isStopped ? 0 : lease.pause;
    const delivery = stored && deliveryOf(stored);
    const isUntold = !delivery || (delivery.state === "attached" && delivery.replica === this.replica.id);
    if (isUntold && this.isStopped) return 0;
    const hasStopped = this.stopping.stopsWithClient && delivery && hasClientLeft(delivery);
    if (store.shared && !lease.steady && !hasStopped) return lease.pause;
    return stored && delivery
      ? timeToComeBack(delivery, this.stopping, this.abandonAfter) - stored.unreadFor
      : 0;
  }

  private inspect(): Promise<StoredRun | "unknown" | undefined> {
    const stored = this.replica.store.runs.inspect(this.id);
    return (this.isStopped ? promptly(stored) : stored).catch(() => "unknown" as const);
  }
}
