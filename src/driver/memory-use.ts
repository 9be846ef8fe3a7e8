/** One driver's share of the room: whether its leg may be read any further. */
import type { Room, Share } from "../cluster/room.ts";
import type { Config } from "../config/config.ts";
import type { Failure } from "../errors.ts";
import * as failures from "../run/failures.ts";

/** An event that has grown past this may be as large as any, and gets room for that before it is read on. */
const LARGE_EVENT = 1024 * 1024;
/** A leg that takes more than this part of the room may be why its replica dies. */
export const HEAVY = 1 / 8;

export class MemoryUse {
  heavy = false;
  private readonly share: Share;
  private reserved = 0;
  private waitingSince?: number;

  constructor(
    private readonly room: Room,
    private readonly config: Pick<Config, "maxEventBytes" | "idleTimeout">,
  ) {
    this.share = room.take();
  }

  /** The run `holds` some bytes for good and some `inPassing`, and has part of an event `arriving`. */
  weigh(holds: number, inPassing: number, arriving: number): "read" | "wait" | Failure {
    const { room, share } = this;
    if (holds + arriving > room.bytes) return failures.tooLargeToHold(room.bytes);
    this.heavy = holds + arriving > room.bytes * HEAVY;
    // One character past Latin-1 doubles what a text takes.
    const wanted = arriving > LARGE_EVENT ? Math.min(2 * this.config.maxEventBytes, room.bytes - holds) : 0;
    if (wanted === 0) this.reserved = 0;
    share.resize(holds + inPassing + Math.max(this.reserved, arriving));
    if (this.reserved === 0 && !share.mayGrow(wanted)) return this.wait();

    this.waitingSince = undefined;
    if (wanted > this.reserved) share.resize(holds + inPassing + wanted);
    this.reserved = wanted;
    return "read";
  }

  release(): void {
    this.share.release();
  }

  private wait(): "wait" | Failure {
    this.waitingSince ??= performance.now();
    return performance.now() - this.waitingSince > this.config.idleTimeout ? failures.NO_ROOM : "wait";
  }
}
