/**
 * The memory that a process gives to runs, and who may take more of it.
 *
 * Each driver, reader and large request has a share. While the shares fit the budget, all may grow. Past
 * that, new work is refused and the large shares wait. One share may still overdraw, so that some run always
 * reaches its end and frees memory for the rest. No share may be larger than the budget, so all together take
 * 2.5 budgets at most. The rest of the heap is for the copies that handling one event needs.
 */
import { type Failure, GatewayError } from "../../core/errors.ts";
import { parsedSize } from "../../core/json/text.ts";
import { tooLargeToHold } from "../../core/run/failures.ts";

export const BUDGETS_IN_A_HEAP = 5;

/** The most that `parsedSize` counts for one character. */
const MOST_PER_CHARACTER = 64;
/** If the overdrawing share has not grown for this long, another may overdraw in its place. */
const IDLE_AFTER = 1000;
/** Another share may overdraw only while all shares together take no more than this many budgets. */
const MOST_FOR_ANOTHER = 1.5;

export const NO_ROOM: Failure = {
  code: "too_many_runs",
  message: "This replica's memory is taken by other runs. Try again shortly.",
};

export interface Share {
  readonly bytes: number;
  /** `promised` is reserved for the share and not yet used. It makes other shares wait, but refuses no new work. */
  resize(bytes: number, promised?: number): void;
  /** Throws if the share would be larger than the whole budget. */
  mayGrow(by: number): boolean;
  /** Throws if the share may not grow now. For work that a client can retry. */
  growOrRefuse(by: number): void;
  /** Safe to call twice. */
  release(): void;
}

export class MemoryBudget {
  private held = 0;
  private promised = 0;
  private shares = 0;
  /** The share that may overdraw, with its largest size since then and when it last grew. */
  private overdraft?: { share: Share; peak: number; grewAt: number };

  constructor(readonly bytes: number) {}

  fits(bytes: number): boolean {
    return this.held + bytes <= this.bytes;
  }

  /** Millions of tiny values take twenty times their text's size to parse. */
  canParse(json: string | Buffer): boolean {
    return json.length * MOST_PER_CHARACTER < this.bytes || parsedSize(json.toString("latin1")) <= this.bytes;
  }

  take(bytes = 0): Share {
    let ownPromise = 0;
    let released = false;
    const share = {
      bytes: 0,
      resize: (to: number, promised = 0) => {
        if (released) return;
        this.held += to - share.bytes;
        this.promised += promised - ownPromise;
        share.bytes = to;
        ownPromise = promised;
        if (this.overdraft?.share !== share) return;
        if (to > this.overdraft.peak) this.overdraft = { share, peak: to, grewAt: performance.now() };
        if (this.fits(this.promised)) this.overdraft = undefined;
      },
      mayGrow: (by: number): boolean => this.mayGrow(share, by),
      growOrRefuse: (by: number) => {
        if (!this.mayGrow(share, by)) throw new GatewayError(NO_ROOM);
        share.resize(share.bytes + by);
      },
      release: () => {
        share.resize(0);
        if (!released) this.shares--;
        released = true;
        if (this.overdraft?.share === share) this.overdraft = undefined;
      },
    };
    this.shares++;
    share.resize(bytes);
    return share;
  }

  private mayGrow(share: Share, by: number): boolean {
    const { overdraft } = this;
    if (this.fits(this.promised + by)) return true;
    if (by > 0 && share.bytes + by > this.bytes) throw new GatewayError(tooLargeToHold(this.bytes));
    // Small runs are not the cause, and the sooner they end the better.
    if (share.bytes + by < this.bytes / this.shares || overdraft?.share === share) return true;
    const isTooFull = this.held + this.promised > MOST_FOR_ANOTHER * this.bytes;
    if (overdraft && (isTooFull || performance.now() - overdraft.grewAt <= IDLE_AFTER)) return false;
    this.overdraft = { share, peak: share.bytes, grewAt: performance.now() };
    return true;
  }
}
