/**
 * One answer goes to one request. A replica that is frozen or cut off is taken for dead, and an identical
 * request may then join one of its runs. So after a lapse of the lease, a connection checks with the store
 * that no other request has joined, before it sends anything more.
 */

import { deliveryOf } from "../../core/run/delivery.ts";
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

  /** Returns nothing if no check is needed. Otherwise it resolves to whether the connection may go on. */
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
