import { createHash } from "node:crypto";

const LOGGED = /^(takeover|handover|interruption|retry|steer)$/;

function outcomeOf({ turn: { kind, once, plan, keyed, connections }, ending }) {
  if (keyed) return `keyed ${ending}`;
  if (plan === "samples") return `samples ${ending}`;
  if (kind) return `${kind} ${ending}`;
  return once
    ? `unchanged ${connections[0].whole && connections[0].status === 200 ? "served" : "cut off"}`
    : ending;
}

const count = (counts, name) => counts.set(name, (counts.get(name) ?? 0) + 1);
const sum = (counts) => [...counts.values()].reduce((total, one) => total + one, 0);
const list = (counts) =>
  [...counts]
    .sort(([, a], [, b]) => b - a)
    .map(([name, times]) => `${times} ${name}`)
    .join(", ");

/** What the worlds add up to, and a digest of all that was observed in them, with its times. */
export class Totals {
  worlds = 0;
  runs = 0;
  #outcomes = new Map();
  #faults = new Map();
  #logged = new Map();
  #digest = createHash("sha1");

  add({ conversations, faults, logs, legs }, endings) {
    const turns = conversations.flatMap(({ turns }) => turns);
    this.worlds++;
    this.runs += turns.length;
    for (const ending of endings) count(this.#outcomes, outcomeOf(ending));
    for (const { kind } of faults) count(this.#faults, kind);
    for (const { msg } of logs) if (LOGGED.test(msg)) count(this.#logged, msg);
    let seen = JSON.stringify([faults, logs, legs]);
    for (const { connections, replay = [], response, reply } of turns) {
      seen += JSON.stringify(response) + reply?.text;
      for (const { events } of [...connections, { events: replay }]) {
        for (const { at, data } of events) seen += at + data;
      }
    }
    this.#digest.update(seen);
  }

  toString() {
    return [
      `${this.runs} runs in ${this.worlds} worlds: ${list(this.#outcomes)}`,
      `${sum(this.#faults)} faults: ${list(this.#faults)}`,
      `The gateways logged: ${list(this.#logged)}`,
      `Digest: ${this.#digest.copy().digest("hex")}`,
    ].join("\n");
  }
}
