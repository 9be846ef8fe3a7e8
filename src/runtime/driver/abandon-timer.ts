/** Notices when a foreground run's client has left, or when the run has had no reader for too long. */
import { setTimeout as sleep } from "node:timers/promises";
import { type Delivery, deliveryOf, hasClientLeft } from "../../core/run/delivery.ts";
import { type Stopping, TIME_TO_RETRY, timeToComeBack } from "../../core/run/join.ts";
import type { StoredRun } from "../../store/store.ts";
import type { LocalReplica } from "../cluster/local-replica.ts";
import { promptly } from "../cluster/slow-store.ts";

/** How often a waiting run checks the store for a client on another replica. */
const LOOK_EVERY = 250;

export class AbandonTimer {
  private hasLocalReader = false;
  private timer?: NodeJS.Timeout;
  private finished = false;
  /** Whether the last local reader was a client that closed. While the store is away, nothing else is known. */
  private sawClientLeave = false;
  /**
   * After a takeover, the previous replica may be alive, and may have finished a model's run without the
   * store and served the client. So no further leg starts until a reader shows that one is wanted.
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

  setHasReader(hasReader: boolean): void {
    this.hasLocalReader = hasReader;
    this.sawClientLeave = false;
    this.checkIn(this.interval);
  }

  /** Call when a local reader leaves, with the delivery state that results. */
  readerLeft(delivery: Delivery): void {
    // The edge may have told another replica that its client left, while the edge's reader was still here.
    if (delivery.edge) this.poked();
    // An edge repeats that message until it is stored. The repeats must not delay the stop.
    if (!hasClientLeft(delivery) || this.sawClientLeave) return;
    this.sawClientLeave = true;
    if (this.clientStoppedHere) this.checkIn(timeToComeBack(delivery, this.stopping, this.abandonAfter));
  }

  /** A reader on another replica may have left. */
  poked(): void {
    if (this.stopping.stopsWithClient && !this.sawClientLeave) this.checkIn(0);
  }

  /** Resolves once anyone reads or polls the run, or at once if its client is not known to have left. */
  async clientIsBack(): Promise<void> {
    for (let before: StoredRun | undefined; !this.hasLocalReader && !this.finished; await sleep(LOOK_EVERY)) {
      const stored = await this.inspect();
      if (!stored || stored === "unknown") {
        // A store that is away may bring news of the client. A store that has lost the run never will.
        if (stored ? this.sawClientLeave || this.mayBeServed || before : this.clientStoppedHere) continue;
        return;
      }
      const delivery = deliveryOf(stored);
      // The local reader has left, but the store has not recorded how yet.
      const isLeaving = delivery.state === "attached" && delivery.replica === this.replica.id;
      const wasRead = stored.delivery === before?.delivery && stored.unreadFor < before.unreadFor;
      this.mayBeServed &&= showsNoClient(delivery) && !wasRead;
      if (wasRead || !(isLeaving || hasClientLeft(delivery) || this.mayBeServed)) return;
      before = stored;
    }
  }

  stop(): void {
    this.finished = true;
    clearTimeout(this.timer);
  }

  /** Whether a local client has left, and is of a kind that stops its run by leaving. */
  private get clientStoppedHere(): boolean {
    return this.sawClientLeave && this.stopping.stopsWithClient;
  }

  /** The time between checks. An edge, or a reader elsewhere, may report at any time that its client has left. */
  private get interval(): number {
    return this.stopping.stopsWithClient ? Math.min(TIME_TO_RETRY, this.abandonAfter) : this.abandonAfter;
  }

  private checkIn(delay: number): void {
    clearTimeout(this.timer);
    this.timer = undefined;
    if (this.hasLocalReader || this.finished) return;
    const timer = setTimeout(() => this.replica.inBackground(this.check(timer)), delay);
    this.timer = timer;
  }

  private async check(timer: NodeJS.Timeout): Promise<void> {
    const stored = await this.inspect();
    if (timer !== this.timer || this.finished) return;
    const timeLeft = this.timeLeft(stored);
    if (timeLeft > 0) this.checkIn(Math.min(timeLeft, this.interval));
    else this.onAbandoned();
  }

  private timeLeft(stored: StoredRun | "unknown" | undefined): number {
    const { store, lease } = this.replica;
    // Readers on other replicas cannot be seen while the store is away, or just after it returns.
    if (stored === "unknown") return this.clientStoppedHere ? 0 : lease.pause;
    const delivery = stored && deliveryOf(stored);
    const storeLacksNews =
      !delivery || (delivery.state === "attached" && delivery.replica === this.replica.id);
    if (storeLacksNews && this.clientStoppedHere) return 0;
    const clientStopped = this.stopping.stopsWithClient && delivery && hasClientLeft(delivery);
    if (store.shared && !lease.steady && !clientStopped) return lease.pause;
    if (!stored || !delivery) return 0;
    return timeToComeBack(delivery, this.stopping, this.abandonAfter) - stored.unreadFor;
  }

  private inspect(): Promise<StoredRun | "unknown" | undefined> {
    const stored = this.replica.store.runs.inspect(this.id);
    return (this.clientStoppedHere ? promptly(stored) : stored).catch(() => "unknown" as const);
  }
}

/** After a takeover: the previous replica still has the first connection, or has served it or broken it. */
function showsNoClient(delivery: Delivery): boolean {
  if (delivery.state === "delivered") return true;
  const wasBroken = delivery.state === "lost" && delivery.by === "gateway";
  return !delivery.edge && (delivery.original === true || wasBroken);
}
