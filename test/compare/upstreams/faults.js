/** The one fault of a play: when it falls, and what it does to a connection. */
import { setTimeout as sleep } from "node:timers/promises";

/** While a client is about to press Stop, the model writes at about the pace of a real one. */
export const TOKENS_A_SECOND = 20;

/** A slow call takes longer than the five minutes that clients wait, but no gap in it is that long. */
const SLOW = { deltas: 4, gapMs: 85_000 };

/** Each ends the model's work. An `abort` looks like a success, as it does when vLLM shuts down. */
export const ERRORS = ["overload", "server error", "rate limit", "expired key", "lack of context", "abort"];

export class Fault {
  #fallen = false;
  #slowDeltas = 0;

  /**
   * `thenOutage` makes every later request meet an overload. `onStop` presses the client's Stop. The fault
   * first waits `settleMs`, since a reader may drop the bytes that come together with a break.
   */
  constructor({ kind, at, lasting, thenOutage, ofBothModels, scale } = {}, settleMs = 0, onStop = undefined) {
    Object.assign(this, { kind, at, lasting, thenOutage, ofBothModels, scale, settleMs, onStop });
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
    if (this.kind === "slow") return this.#slowDown(at);
    if (this.kind !== "Stop") return;
    if (await this.#falls(at)) this.onStop();
    if (tokens || at === "headers") await sleep(1000 / TOKENS_A_SECOND);
  }

  async #slowDown(at) {
    if (await this.#falls(at)) this.#slowDeltas = SLOW.deltas;
    if (this.#slowDeltas-- > 0) await sleep(SLOW.gapMs / this.scale);
  }

  async #falls(at) {
    if (!at || at !== this.at || (this.#fallen && !this.lasting)) return false;
    this.#fallen = true;
    await sleep(this.settleMs);
    return true;
  }
}
