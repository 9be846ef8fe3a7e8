/**
 * `npm run chaos -- [--runs N] [--faults N] [--seed N] [--only PATTERN] [--brief]`. The seed fixes which faults
 * come, in what order and after how many runs, and what each client does. The machine's timing does the rest.
 * `--brief` shortens the faults, and has no client leave a background response, which after a crash is only
 * abandoned after 30 s.
 */
import { parseArgs } from "node:util";
import { check } from "./checker.js";
import { playConversation } from "./clients.js";
import { FAULTS, LEASE, POOL_KILLED } from "./faults.js";
import { playHolding } from "./holding.js";
import { playKeyed } from "./keyed.js";
import { report } from "./report.js";
import { playSamples } from "./samples.js";
import { settled } from "./settling.js";
import { seeded } from "./task.js";
import { playUnchanged } from "./unchanged.js";
import { startWorld } from "./world.js";

const CLIENTS = 60;
const SLOTS = [0, 1, 2];
const PLAYS = [
  playSamples,
  playKeyed,
  playConversation,
  playConversation,
  ...Array(6).fill(playUnchanged),
  ...Array(4).fill(playHolding),
];

const option = (fallback) => ({ type: "string", default: String(fallback) });
const { values } = parseArgs({
  options: {
    runs: option(10_000),
    faults: option(240),
    seed: option(Date.now() % 1e6),
    only: option(""),
    brief: { type: "boolean" },
  },
});
const [runs, faults, seed] = [values.runs, values.faults, values.seed].map(Number);
console.log(`Seed ${seed}: at least ${runs} runs, and ${faults} faults`);

// So that a run which meets a fault is past its commit and has heartbeats, as a real one would be.
const edgeEnv = { THROUGHLINE_COMMIT_AFTER: "1s", THROUGHLINE_HEARTBEAT: "500ms" };
const env = { ...edgeEnv, THROUGHLINE_LEASE: `${LEASE}ms`, THROUGHLINE_DRAIN: "200ms" };
const world = await startWorld({ size: SLOTS.length, env, edges: 2, edgeEnv, record: true, seed });
const random = seeded(seed);
// Dealt like cards, so that even a short campaign has every kind.
let deck = [];
const schedule = Array.from({ length: faults }, () => {
  if (deck.length === 0) deck = Object.keys(FAULTS).filter((kind) => kind.match(values.only));
  return {
    kind: deck.splice(random.below(deck.length), 1)[0],
    slot: random.pick(SLOTS),
    amount: random.below(values.brief ? 300 : 1000),
  };
});

/** Faults on different replicas overlap. Those on one replica wait their turn. */
const busy = SLOTS.map(() => Promise.resolve());
const conversations = [];
let [begun, finishedRuns, dealt] = [0, 0, 0];

function dealFaults() {
  for (; dealt < faults && finishedRuns >= ((dealt + 1) * runs) / (faults + 1); dealt++) {
    const { kind, slot, amount } = schedule[dealt];
    const slots = kind === POOL_KILLED ? SLOTS : [slot];
    const over = Promise.all(slots.map((each) => busy[each])).then(() => {
      world.faults.push({ at: Date.now(), kind, what: `${kind}, ${world.replicas[slot].name}` });
      return FAULTS[kind](world, slot, amount);
    });
    for (const each of slots) busy[each] = over;
  }
}

async function client() {
  while (finishedRuns < runs || world.faults.length < faults) {
    const number = begun++;
    const dice = seeded(seed + 7919 * (number + 1));
    // The last ones stay, so that the campaign need not wait long for their runs to be abandoned.
    const mayLeave = finishedRuns < runs / 2;
    const play = dice.pick(PLAYS);
    const conversation = await play(world, dice, number, { mayLeave, brief: values.brief });
    conversations.push(conversation);
    finishedRuns += conversation.turns.length;
    if (conversation.stuck) return;
    dealFaults();
  }
}

const startedAt = Date.now();
const seconds = () => Math.round((Date.now() - startedAt) / 1000);
await Promise.all(Array.from({ length: CLIENTS }, client));
await Promise.all(busy);
console.log(`${finishedRuns} runs in ${seconds()} s`);
await settled(conversations, world.gather);
console.log(`Settled after ${seconds()} s`);
process.exit(report(check(conversations, world), world, seed) ? 0 : 1);
