/** The one fault of a play: when it falls, and what it does to a connection. */
import { setTimeout as sleep } from "node:timers/promises";

/** While a client is about to press Stop, the model writes at about the pace of a real one. */
export const TOKENS_A_SECOND = 20;

export const ERRORS = ["overload", "server error", "rate limit", "expired key"];

export class Fault {
  #fallen = false;

  /**
   * `thenOutage` makes every later request meet an overload. `onStop` presses the client's Stop. The fault
   * first waits `settleMs`, since a reader may drop the bytes that come together with a break.
   */
  constructor({ kind, at, lasting, thenOutage } = {}, settleMs = 0, onStop = undefined) {
    Object.assign(this, { kind, at, lasting, thenOutage, settleMs, onStop });
  }

  get hasFallen() {
    return this.#fallen;
  }

  /** The next turn and an agent's side requests meet no fault. */
  onlyIf(counts) {
    return counts ? this : new Fault();
  }

  /** An error ends the model's work, whether or not a connection follows it. Returns the error's kind. */
  async errorAt(at) {
    if (this.thenOutage && this.#fallen && at === "headers") return "overload";
    return ERRORS.includes(this.kind) && (await this.#falls(at)) ? this.kind : undefined;
  }

  /** A break befalls one connection. Returns whether it did; `endEarly` ends the body as if it were whole. */
  async breaks(at, response, endEarly) {
    if (!["reset", "early end", "stall"].includes(this.kind) || !(await this.#falls(at))) return false;
    if (this.kind === "reset") response.destroy();
    if (this.kind === "early end") endEarly();
    return true;
  }

  /** Called before each step of the model's work. */
  async pace(at, tokens) {
    if (this.kind !== "Stop") return;
    if (await this.#falls(at)) this.onStop();
    if (tokens || at === "headers") await sleep(1000 / TOKENS_A_SECOND);
  }

  async #falls(at) {
    if (!at || at !== this.at || (this.#fallen && !this.lasting)) return false;
    this.#fallen = true;
    await sleep(this.settleMs);
    return true;
  }
}
