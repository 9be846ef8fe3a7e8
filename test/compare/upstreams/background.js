/** A response in background mode. An error ends its work, but a broken connection does not. */
import { EventEmitter, once } from "node:events";
import { openStream, sendEvent } from "./replies.js";

export class BackgroundWork {
  #log = [];
  #numbered = 0;
  #changes = new EventEmitter();

  constructor(reply, fault) {
    this.reply = reply;
    this.fault = fault;
    /** What a poll gets. */
    this.response = reply.snapshot("in_progress");
    this.ended = false;
  }

  async run(leg) {
    const { reply, fault } = this;
    leg.input = reply.input;
    for (const step of reply.steps) {
      await fault.pace(step.at, step.tokens);
      const error = await fault.errorAt(step.at);
      if (this.ended) return;
      if (error) {
        const events = reply.failure(error);
        for (const event of events) this.#add({ event });
        return this.#end(events.at(-1).response);
      }
      leg.output += step.tokens ?? 0;
      this.#add(step);
    }
    leg.finished = true;
    this.#end(reply.whole);
  }

  cancel() {
    if (!this.ended) this.#end(this.reply.snapshot("cancelled"));
  }

  /** Streams the events that follow the cursor. */
  async follow(response, cursor) {
    openStream(response);
    let next = cursor < 0 ? 0 : this.#log.findIndex(({ event }) => event?.sequence_number === cursor) + 1;
    while (!response.destroyed) {
      if (next < this.#log.length) {
        const { at, event } = this.#log[next++];
        if (await this.fault.breaks(at, response, () => response.end())) return;
        if (event) sendEvent(response, event);
      } else if (this.ended) return void response.end();
      else await once(this.#changes, "change");
    }
  }

  #add({ at, event }) {
    this.#log.push({ at, event: event && { sequence_number: this.#numbered++, ...event } });
    this.#changes.emit("change");
  }

  #end(response) {
    this.response = response;
    this.ended = true;
    this.#changes.emit("change");
  }
}
