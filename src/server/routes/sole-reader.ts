/**
 * One answer goes to one request. While a replica is frozen or cut off it passes for dead, and an identical
 * request may join one of its runs. So after such a time, a connection asks whether the answer is still its own.
 */

import { deliveryOf } from "../../core/run/join.ts";
import { promptly } from "../../runtime/cluster/slow-store.ts";
import type { RunHandle } from "../../runtime/readers/run-handle.ts";

export class SoleReader {
  private checkedAt = performance.now();
  private check?: Promise<boolean>;
  private storeIsAway = false;
  private readonly joiner?: string;

  constructor(private readonly handle: RunHandle) {
    this.joiner = handle.joiner;
  }

  /** Nothing if there is no doubt. Otherwise it resolves to whether the connection may go on. */
  confirm(): Promise<boolean> | undefined {
    const { lease } = this.handle.runtime.replica;
    if (this.check) return this.check;
    if (lease.hasHeldSince(this.checkedAt) || (this.storeIsAway && !lease.healthy)) return undefined;
    this.check = this.ask();
    return this.check;
  }

  private async ask(): Promise<boolean> {
    const { runtime, id } = this.handle;
    this.checkedAt = performance.now();
    const stored = await promptly(runtime.replica.store.runs.inspect(id)).catch(() => "unknown" as const);
    if (stored && stored !== "unknown" && deliveryOf(stored).joiner !== this.joiner) return false;
    // Nobody can join a run while the store is away, and no client is kept waiting for it.
    this.storeIsAway = stored === "unknown";
    if (this.storeIsAway) this.checkedAt = -Infinity;
    this.check = undefined;
    return true;
  }
}
