import { below, oneIn, scheduler } from "./scheduler.js";

/** One direction of a connection. What is sent arrives in order, each after a delay of its own. */
export class Pipe {
  #lastAt = 0;
  #losesTail;

  /** `route.latency` is the longest delay, and may change. */
  constructor(from, to, route) {
    this.from = from;
    this.to = to;
    this.route = route;
  }

  /** A process that is killed may not have flushed its last writes. */
  send(deliver) {
    this.sendSurely(() => {
      if (this.from.killed) this.#losesTail ||= oneIn(2);
      if (!this.#losesTail) deliver();
    });
  }

  /** For what the kernel sends. */
  sendSurely(deliver) {
    this.#lastAt = Math.max(this.#lastAt, scheduler.now + below(this.route.latency + 1));
    scheduler.at(this.#lastAt, this.to, deliver);
  }
}
