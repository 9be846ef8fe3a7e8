/** Keeps one run within its size limit and its share of the memory budget. */

import type { Config } from "../../config/config.ts";
import type { Failure } from "../../core/errors.ts";
import * as failures from "../../core/run/failures.ts";
import type { MemoryBudget, Share } from "../cluster/memory-budget.ts";
import type { LogWriter } from "./log-writer.ts";
import type { LegOwner } from "./open-leg.ts";

/** Once an event is larger than this, memory for the largest possible event is reserved before reading goes on. */
const LARGE_EVENT = 1024 * 1024;
/** A run that takes more than this fraction of the budget is "heavy": if its replica dies, it may be the cause. */
export const HEAVY = 1 / 8;
const CHECK_AGAIN_AFTER = 50;

export class MemoryUse {
  private heavy = false;
  private readonly share: Share;
  /** How large the event that is arriving may grow on what has been reserved for it. */
  private allowed = 0;
  private waitingSince?: number;
  private timer?: NodeJS.Timeout;

  constructor(
    private readonly memoryBudget: MemoryBudget,
    private readonly config: Pick<Config, "maxEventBytes" | "idleTimeout" | "maxLogBytes">,
    private readonly owner: Pick<LegOwner, "note" | "carryOut">,
  ) {
    this.share = memoryBudget.take();
  }

  /**
   * Fails a run that has grown too large, and returns whether its leg may be read any further just now.
   * `arriving` is the size of the event that has partly come, if a leg is open.
   */
  check(held: number, writer: Pick<LogWriter, "bytes" | "backlog">, arriving: number | undefined): boolean {
    const { maxLogBytes } = this.config;
    const verdict =
      writer.bytes > maxLogBytes
        ? failures.logTooLarge(maxLogBytes)
        : this.resizeShare(held, writer.backlog, arriving);
    if (typeof verdict !== "string") this.owner.note({ is: "failed", failure: verdict });
    else if (this.heavy) this.owner.note({ is: "heavy" });
    if (verdict === "wait") {
      this.clearTimer();
      this.timer = setTimeout(() => this.owner.carryOut(), CHECK_AGAIN_AFTER);
    }
    return verdict === "read";
  }

  /** Whether the replica has the memory for a run of this size, besides its other runs. */
  fits(bytes: number): boolean {
    return this.memoryBudget.fits(bytes - this.share.bytes);
  }

  clearTimer(): void {
    clearTimeout(this.timer);
  }

  release(): void {
    this.share.release();
  }

  private resizeShare(
    held: number,
    unwritten: number,
    arriving: number | undefined,
  ): "read" | "wait" | Failure {
    const { memoryBudget, share } = this;
    const own = held + (arriving ?? 0);
    if (own > memoryBudget.bytes) return failures.tooLargeToHold(memoryBudget.bytes);
    this.heavy = own > memoryBudget.bytes * HEAVY;
    const isLarge = arriving !== undefined && arriving > LARGE_EVENT;
    if (!isLarge) this.allowed = 0;
    share.resize(own + unwritten, Math.max(0, this.allowed - (arriving ?? 0)));
    if (arriving !== undefined && this.allowed === 0) {
      // One character past Latin-1 doubles what a text takes.
      const more = isLarge
        ? Math.max(0, Math.min(2 * this.config.maxEventBytes, memoryBudget.bytes - share.bytes))
        : 0;
      if (!share.mayGrow(more)) return this.wait();
      if (isLarge) this.allowed = arriving + more;
      if (isLarge) share.resize(share.bytes, more);
    }
    this.waitingSince = undefined;
    return "read";
  }

  private wait(): "wait" | Failure {
    this.waitingSince ??= performance.now();
    return performance.now() - this.waitingSince > this.config.idleTimeout
      ? failures.MEMORY_WAIT_TOO_LONG
      : "wait";
  }
}
