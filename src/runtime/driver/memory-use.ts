/** One driver's share of the room: whether its leg may be read any further. */

import type { Config } from "../../config/config.ts";
import type { Failure } from "../../core/errors.ts";
import * as failures from "../../core/run/failures.ts";
import type { MemoryBudget, Share } from "../cluster/memory-budget.ts";

/** An event that has grown past this may be as large as any, and is promised that much before it is read on. */
const LARGE_EVENT = 1024 * 1024;
/** A leg that takes more than this part of the room may be why its replica dies. */
export const HEAVY = 1 / 8;

export class MemoryUse {
  heavy = false;
  private readonly share: Share;
  /** What the event that is arriving may come to. */
  private allowed = 0;
  private waitingSince?: number;

  constructor(
    private readonly memoryBudget: MemoryBudget,
    private readonly config: Pick<Config, "maxEventBytes" | "idleTimeout">,
  ) {
    this.share = memoryBudget.take();
  }

  /** The run `holds` some bytes for good and some `inPassing`. If it has a leg, part of an event is `arriving`. */
  weigh(holds: number, inPassing: number, arriving: number | undefined): "read" | "wait" | Failure {
    const { memoryBudget, share } = this;
    const own = holds + (arriving ?? 0);
    if (own > memoryBudget.bytes) return failures.tooLargeToHold(memoryBudget.bytes);
    this.heavy = own > memoryBudget.bytes * HEAVY;
    const isLarge = arriving !== undefined && arriving > LARGE_EVENT;
    if (!isLarge) this.allowed = 0;
    share.resize(own + inPassing, Math.max(0, this.allowed - (arriving ?? 0)));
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

  release(): void {
    this.share.release();
  }

  private wait(): "wait" | Failure {
    this.waitingSince ??= performance.now();
    return performance.now() - this.waitingSince > this.config.idleTimeout
      ? failures.MEMORY_WAIT_TOO_LONG
      : "wait";
  }
}
