/**
 * The memory that a process gives to runs, and who may take more of it.
 *
 * Each driver, reader and large request has a share. While the shares fit, all may grow. Past that,
 * new work is refused and the large shares wait, but for one: it may overdraw, so that something
 * always gets to its end and frees the rest. No share may be larger than the room, so all together
 * take two rooms at most. The rest of the heap is for the copies that handling one event makes.
 */
import { type Failure, GatewayError } from "../errors.ts";
import { parsedSize } from "../json/text.ts";

export const ROOMS_IN_A_HEAP = 5;

/** The most that `parsedSize` counts for one character. */
const MOST_PER_CHARACTER = 64;

export const NO_ROOM: Failure = {
  code: "too_many_runs",
  message: "This replica's memory is taken by other runs. Try again shortly.",
};

export interface Share {
  readonly bytes: number;
  resize(bytes: number): void;
  mayGrow(by: number): boolean;
  overdraws(): boolean;
  /** Can be repeated. */
  release(): void;
}

export class Room {
  private held = 0;
  private readonly shares = new Set<Share>();
  private overdrawer?: Share;

  constructor(readonly bytes: number) {}

  fits(bytes: number): boolean {
    return this.held + bytes <= this.bytes;
  }

  /** Millions of tiny values take twenty times their text's size to parse. */
  canParse(json: string | Buffer): boolean {
    return json.length * MOST_PER_CHARACTER < this.bytes || parsedSize(json.toString("latin1")) <= this.bytes;
  }

  /** For work that a client can bring again. */
  takeOrRefuse(bytes: number): Share {
    const share = this.take();
    if (share.mayGrow(bytes)) share.resize(bytes);
    else {
      share.release();
      throw new GatewayError(NO_ROOM);
    }
    return share;
  }

  take(bytes = 0): Share {
    const share = {
      bytes: 0,
      resize: (to: number) => {
        if (!this.shares.has(share)) return;
        this.held += to - share.bytes;
        share.bytes = to;
        if (this.overdrawer === share && this.fits(0)) this.overdrawer = undefined;
      },
      mayGrow: (by: number) => this.mayGrow(share, by),
      overdraws: () => this.overdrawer === share,
      release: () => {
        share.resize(0);
        this.shares.delete(share);
        if (this.overdrawer === share) this.overdrawer = undefined;
      },
    };
    this.shares.add(share);
    share.resize(bytes);
    return share;
  }

  private mayGrow(share: Share, by: number): boolean {
    // Small runs are not the cause, and the sooner they end the better.
    if (this.fits(by) || share.bytes + by < this.bytes / this.shares.size) return true;
    this.overdrawer ??= share;
    return this.overdrawer === share;
  }
}
