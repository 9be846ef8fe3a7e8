import type { Replica } from "./replica.ts";

/** Stop means stop: notices when a foreground run has had no reader, on any replica, for too long. */
export class Attendance {
  private timer?: NodeJS.Timeout;

  constructor(
    private readonly replica: Replica,
    private readonly id: string,
    private readonly onAbandoned: () => void,
  ) {}

  /** The last reader on this replica has left, or there never was one. */
  start(delay = this.replica.services.config.abandonAfter): void {
    this.stop();
    const timer = setTimeout(() => this.replica.chore(this.check(timer)), delay);
    this.timer = timer;
  }

  stop(): void {
    clearTimeout(this.timer);
    this.timer = undefined;
  }

  private async check(timer: NodeJS.Timeout): Promise<void> {
    const { store, lease, services } = this.replica;
    const { abandonAfter } = services.config;
    const stored = await store.runs.inspect(this.id).catch(() => "unknown" as const);
    if (timer !== this.timer) return;
    // Readers elsewhere cannot show themselves while the store is away, nor in the moment it returns.
    if (stored === "unknown" || (store.shared && !lease.steady)) this.start(lease.pause);
    else if (stored && stored.unreadFor < abandonAfter) this.start(abandonAfter - stored.unreadFor);
    else this.onAbandoned();
  }
}
