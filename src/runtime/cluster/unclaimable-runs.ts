/**
 * Live runs that this replica cannot take over: they belong to another upstream, are sealed with a secret
 * that this replica lacks, or are too broken even to end. They are left untouched for a replica that can take
 * them. If none does, they are removed once they would have timed out and expired. An expiry in Redis would
 * remove them too, but would also let Redis evict them early.
 */
import { LRUCache } from "lru-cache";
import type { Config } from "../../config/config.ts";
import { type ClosePlan, closeRun, eraseRun } from "../../store/closing.ts";
import type { Store, StoredRun } from "../../store/store.ts";
import type { Logger } from "../../telemetry/log.ts";

/** A turn that is stored and then erased is missing, so that later turns fail rather than go on without it. */
const PLACEHOLDER = Buffer.alloc(1);
const CLOSE_PLAN: ClosePlan = {
  keepRunFor: 60_000,
  turnResult: { history: "append", record: PLACEHOLDER, keepFor: 1 },
};

const POSTPONED_FOR = 10_000;
/** Unlike `max`, `maxSize` allocates nothing in advance. */
const BOUNDED = { maxSize: 100_000, sizeCalculation: () => 1 };

export class UnclaimableRuns {
  /** For each unclaimable run, when to check it again. */
  private readonly due = new LRUCache<string, number>(BOUNDED);
  /** For any run whose last check failed, unclaimable or not, when the next check is allowed. */
  private readonly postponed = new LRUCache<string, number>(BOUNDED);

  constructor(
    private readonly store: Store,
    private readonly config: Pick<Config, "runTimeout" | "retention">,
    private readonly log: Logger,
  ) {}

  has(id: string): boolean {
    return this.due.has(id);
  }

  isDue(id: string): boolean {
    return (this.due.get(id) ?? 0) <= performance.now() && !this.isPostponed(id);
  }

  isPostponed(id: string): boolean {
    return (this.postponed.get(id) ?? 0) > performance.now();
  }

  postpone(id: string): void {
    this.postponed.set(id, performance.now() + POSTPONED_FOR);
  }

  addBroken(id: string, err: unknown): void {
    this.postpone(id);
    if (this.has(id)) return;
    this.log.error({ run: id, err }, "internal error");
    this.add(id, "internal_error", "This replica can neither carry it on nor end it.");
  }

  add(id: string, code: string, reason: string): void {
    this.due.set(id, 0);
    this.log.warn({ run: id, code }, `cannot take the run over: ${reason}`);
  }

  /** True if the run is gone. */
  async clearIfOverdue(id: string, stored: StoredRun): Promise<boolean> {
    const { runs, joins } = this.store;
    const { runTimeout, retention } = this.config;
    // Release 0.1.0 stored no such time. A run is at least as old as its last reading.
    const timeLeft = stored.usefulFor ?? runTimeout + retention - stored.unreadFor;
    this.due.set(id, performance.now() + timeLeft);
    if (timeLeft > 0) return false;

    if (stored.joinKey) await joins.remove(stored.joinKey, id);
    // Under the run's current fence, so that this fails if a replica has claimed the run after all.
    const write = { index: stored.length, entry: PLACEHOLDER };
    if ((await closeRun(runs, id, stored, write, CLOSE_PLAN)) !== "stored") return false;
    await eraseRun(runs, id, stored.slot);
    this.due.delete(id);
    this.log.warn({ run: id }, "removed a run that no replica took up");
    return true;
  }
}
