/**
 * Simulated time. Every timer and delivery is an event that belongs to an actor, and one runs at a
 * time. All the promises that an event settles run before the next, so whatever they start belongs
 * to the same actor. That only holds while actors reach each other through events alone.
 */
import { seeded } from "../chaos/task.js";

const realImmediate = setImmediate;
/** Node empties its tick and promise queues between immediates, and runs a batch with no system call. */
const BATCH = 512;
const LONG_AGO = 1e9;

/** A process: a replica, the store, the upstream, or the clients. */
export class Actor {
  dead = false;
  /** Whether it died with no time to flush its sockets. */
  killed = false;
  /** The events that fell due while it was stalled. */
  held;

  constructor(name) {
    this.name = name;
  }
}

class Event {
  isTimer = false;

  constructor(at, order, actor, run) {
    this.at = at;
    this.order = order;
    this.actor = actor;
    this.run = run;
  }

  precedes(other) {
    return this.at < other.at || (this.at === other.at && this.order < other.order);
  }

  cancel() {
    this.run = undefined;
  }

  unref() {
    return this;
  }
}

class Scheduler {
  now = 0;
  actor = new Actor("nobody");
  random = seeded(0);
  #heap = [];
  #order = 0;

  at(time, actor, run) {
    const event = new Event(time, this.#order++, actor, run);
    this.#push(event);
    return event;
  }

  timer(delay, run) {
    const event = this.at(this.now + (delay >= 1 ? Math.trunc(delay) : 1), this.actor, run);
    event.isTimer = true;
    return event;
  }

  stall(actor) {
    actor.held = [];
  }

  /** A process that wakes may see its timers or its sockets first. */
  wake(actor) {
    const timersFirst = this.random.below(2) === 0;
    for (const event of actor.held) {
      if (event.isTimer === timersFirst) event.at -= LONG_AGO;
      this.#push(event);
    }
    actor.held = undefined;
  }

  /** Starts time afresh, and runs events until `main` has settled. */
  play(seed, main) {
    this.now = 0;
    this.random = seeded(seed);
    this.#heap = [];
    this.#order = 0;
    return new Promise((resolve, reject) => {
      let finish;
      const settleWith = (settle) => (outcome) => {
        finish = () => settle(outcome);
      };
      this.at(0, new Actor("clients"), () => main().then(settleWith(resolve), settleWith(reject)));
      const step = () => finish || this.#step();
      const batch = () => {
        if (finish) return finish();
        if (this.#heap.length === 0) return reject(new Error("Nothing is left to happen"));
        for (let count = 0; count < BATCH; count++) realImmediate(step);
        realImmediate(batch);
      };
      batch();
    });
  }

  #step() {
    while (this.#heap.length > 0) {
      const event = this.#pop();
      const { actor, run } = event;
      if (!run || actor.dead) continue;
      if (event.at > this.now) this.now = event.at;
      if (actor.held) actor.held.push(event);
      else {
        this.actor = actor;
        return run();
      }
    }
  }

  #push(event) {
    const heap = this.#heap;
    let place = heap.length;
    for (; place > 0 && event.precedes(heap[(place - 1) >> 1]); place = (place - 1) >> 1) {
      heap[place] = heap[(place - 1) >> 1];
    }
    heap[place] = event;
  }

  #pop() {
    const heap = this.#heap;
    const first = heap[0];
    const last = heap.pop();
    if (last === first) return first;
    let place = 0;
    for (let child = 1; child < heap.length; child = 2 * place + 1) {
      if (child + 1 < heap.length && heap[child + 1].precedes(heap[child])) child++;
      if (!heap[child].precedes(last)) break;
      heap[place] = heap[child];
      place = child;
    }
    heap[place] = last;
    return first;
  }
}

export const scheduler = new Scheduler();

export const sleep = (time, value) => new Promise((resolve) => scheduler.timer(time, () => resolve(value)));
export const below = (limit) => scheduler.random.below(limit);
export const pick = (options) => scheduler.random.pick(options);
export const oneIn = (odds) => below(odds) === 0;

/** Calls `work` in another actor, and gives its result to this one. */
export function within(actor, work) {
  const caller = scheduler.actor;
  return new Promise((resolve) => {
    scheduler.at(scheduler.now, actor, async () => {
      const result = await work();
      scheduler.at(scheduler.now, caller, () => resolve(result));
    });
  });
}
