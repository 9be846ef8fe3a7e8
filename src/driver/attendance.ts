import type { Member } from "../cluster/member.ts";
import { deliveryOf, timeToComeBack } from "../run/join.ts";

/** Stop means stop: notices when a foreground run has had no reader, on any replica, for too long. */
export class Attendance {
  private timer?: NodeJS.Timeout;

  constructor(
    private readonly member: Member,
    private readonly id: string,
    private readonly abandonAfter: number,
    private readonly onAbandoned: () => void,
  ) {}

  /** The last reader on this replica has left, or there never was one. */
  start(delay = this.abandonAfter): void {
    this.stop();
    const timer = setTimeout(() => this.member.inBackground(this.check(timer)), delay);
    this.timer = timer;
  }

  stop(): void {
    clearTimeout(this.timer);
    this.timer = undefined;
  }

  private async check(timer: NodeJS.Timeout): Promise<void> {
    const { store, lease } = this.member;
    const stored = await store.runs.inspect(this.id).catch(() => "unknown" as const);
    if (timer !== this.timer) return;
    // Readers elsewhere cannot show themselves while the store is away, nor in the moment it returns.
    if (stored === "unknown" || (store.shared && !lease.steady)) return this.start(lease.pause);
    const timeLeft = stored ? timeToComeBack(deliveryOf(stored), this.abandonAfter) - stored.unreadFor : 0;
    // An edge may say at any time that it will not come back.
    if (timeLeft > 0) this.start(Math.min(timeLeft, this.abandonAfter));
    else this.onAbandoned();
  }
}
