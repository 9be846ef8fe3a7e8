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

interface Account {
  bytes: number;
  promised: number;
  peak: number;
  grewAt: number;
}

export class MemoryBudget {
  private held = 0;
  private promised = 0;
  private readonly accounts = new Set<Account>();
  private overdrawer?: Account;

  constructor(readonly bytes: number) {}

  fits(bytes: number): boolean {
    return this.held + bytes <= this.bytes;
  }

  /** Millions of tiny values take twenty times their text's size to parse. */
  canParse(json: string | Buffer): boolean {
    return json.length * MOST_PER_CHARACTER < this.bytes || parsedSize(json.toString("latin1")) <= this.bytes;
  }

  take(bytes = 0): Share {
    const account = { bytes: 0, promised: 0, peak: 0, grewAt: 0 };
    this.accounts.add(account);
    this.resize(account, bytes, 0);
    return {
      get bytes() {
        return account.bytes;
      },
      resize: (to, promised = 0) => this.resize(account, to, promised),
      mayGrow: (by) => this.mayGrow(account, by),
      growOrRefuse: (by) => {
        if (!this.mayGrow(account, by)) throw new GatewayError(NO_ROOM);
        this.resize(account, account.bytes + by, 0);
      },
      release: () => {
        this.resize(account, 0, 0);
        this.accounts.delete(account);
        if (this.overdrawer === account) this.overdrawer = undefined;
      },
    };
  }

  private resize(account: Account, bytes: number, promised: number): void {
    if (!this.accounts.has(account)) return;
    this.held += bytes - account.bytes;
    this.promised += promised - account.promised;
    account.bytes = bytes;
    account.promised = promised;
    if (this.overdrawer !== account) return;
    if (bytes > account.peak) Object.assign(account, { peak: bytes, grewAt: performance.now() });
    if (this.fits(this.promised)) this.overdrawer = undefined;
  }

  private mayGrow(account: Account, by: number): boolean {
    if (this.fits(this.promised + by)) return true;
    if (by > 0 && account.bytes + by > this.bytes) throw new GatewayError(tooLargeToHold(this.bytes));
    // Small runs are not the cause, and the sooner they end the better.
    if (account.bytes + by < this.bytes / this.accounts.size || this.overdrawer === account) return true;
    const { grewAt = -Infinity } = this.overdrawer ?? {};
    const mayFollow =
      performance.now() - grewAt > IDLE_AFTER && this.held + this.promised <= MOST_FOR_ANOTHER * this.bytes;
    if (this.overdrawer && !mayFollow) return false;
    this.overdrawer = Object.assign(account, { peak: account.bytes, grewAt: performance.now() });
    return true;
  }
}
