/**
 * A leg that does not stream shows no sign of life, so the gateway cannot tell a slow one from a stalled one.
 * With no gateway, the client's retry would mend a stall and lose a slow answer. A second request beside the
 * first serves in both cases.
 */
import type { RunState } from "../log/state.ts";
import type { Limits } from "./bounds.ts";
import type { Legs } from "./legs.ts";

export class OverdueLeg {
  /** When the leg in flight left, if it has. */
  leftAt?: number;
  private isSettled = false;

  constructor(
    private readonly state: RunState,
    private readonly legs: Legs,
    private readonly limits: Limits,
  ) {}

  legStarted(): void {
    this.leftAt = undefined;
    this.isSettled = false;
  }

  /** A client that has its status no longer times out and retries, so the gateway sets an alarm in its place. */
  get alarmAt(): number | undefined {
    const { phase, opened } = this.state;
    return phase === "leg" && opened && !this.isSettled && this.legs.mender?.maySendBeside
      ? this.overdueAt
      : undefined;
  }

  /** The run asks this at `alarmAt`, and when the client's retry joins the run. */
  callsForSecondRequest(now: number): boolean {
    const { overdueAt = Infinity, limits } = this;
    // The client's clock started a little before the leg left.
    if (now < overdueAt - limits.idleTimeout / 10) return false;
    this.isSettled = true;
    return this.legs.mender?.maySendBeside === true && limits.onInterrupt === "continue";
  }

  /** By default a leg is overdue after five minutes, when Node's own `fetch` gives up. */
  private get overdueAt(): number | undefined {
    return this.leftAt === undefined ? undefined : this.leftAt + this.limits.idleTimeout / 2;
  }
}
