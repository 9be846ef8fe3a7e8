/** What an upstream was asked for in one play, and what that cost. The next turn is not counted. */
import { EventEmitter, once } from "node:events";

export class Meter {
  /** One for each request that asks the model to work. Polls, re-attaches and cancels cost nothing. */
  legs = [];
  #working = 0;
  #events = new EventEmitter();

  /** A leg's input is billed only once the model has begun. */
  open(counts) {
    const leg = { input: 0, output: 0, finished: false };
    if (counts) this.legs.push(leg);
    return leg;
  }

  async during(work) {
    this.#working++;
    try {
      return await work();
    } finally {
      if (--this.#working === 0) this.#events.emit("idle");
    }
  }

  /** The model may go on after its client has left, and that is billed too. */
  async idle() {
    if (this.#working > 0) await once(this.#events, "idle");
  }
}
