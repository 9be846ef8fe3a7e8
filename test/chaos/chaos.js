/**
 * `npm run chaos -- [--runs N] [--faults N] [--seed N]`. The seed fixes which faults come, in what
 * order and after how many runs, and what each client does. The machine's timing does the rest.
 */
import { parseArgs } from "node:util";
import { check, timelineOf } from "./checker.js";
import { playConversation } from "./clients.js";
import { seeded } from "./task.js";
import { FAULTS, LEASE, startWorld } from "./world.js";

const CLIENTS = 40;

const option = (fallback) => ({ type: "string", default: String(fallback) });
const { values } = parseArgs({
  options: { runs: option(10_000), faults: option(240), seed: option(Date.now() % 1e6) },
});
const [runs, faults, seed] = [values.runs, values.faults, values.seed].map(Number);
console.log(`Seed ${seed}: at least ${runs} runs, and ${faults} faults`);

const env = { THROUGHLINE_LEASE: `${LEASE}ms`, THROUGHLINE_DRAIN: "200ms" };
const world = await startWorld({ size: 3, env, record: true });
const random = seeded(seed);
// Dealt like cards, so that even a short campaign has every kind.
let deck = [];
const schedule = Array.from({ length: faults }, () => {
  if (deck.length === 0) deck = Object.keys(FAULTS);
  return {
    kind: deck.splice(random.below(deck.length), 1)[0],
    slot: random.below(3),
    amount: random.below(1000),
  };
});

/** Faults on different replicas overlap. Those on one replica wait their turn. */
const busy = [0, 1, 2].map(() => Promise.resolve());
const conversations = [];
let [begun, finishedRuns, dealt] = [0, 0, 0];

function dealFaults() {
  for (; dealt < faults && finishedRuns >= ((dealt + 1) * runs) / (faults + 1); dealt++) {
    const { kind, slot, amount } = schedule[dealt];
    busy[slot] = busy[slot].then(() => {
      world.faults.push({ at: Date.now(), kind, what: `${kind}, ${world.replicas[slot].name}` });
      return FAULTS[kind](world, slot, amount);
    });
  }
}

async function client() {
  while (finishedRuns < runs || world.faults.length < faults) {
    const number = begun++;
    const conversation = await playConversation(world, seeded(seed + 7919 * (number + 1)), number);
    conversations.push(conversation);
    finishedRuns += conversation.turns.length;
    if (conversation.stuck) return;
    dealFaults();
  }
}

const startedAt = Date.now();
await Promise.all(Array.from({ length: CLIENTS }, client));
await Promise.all(busy);

const tally = (names) =>
  Object.entries(
    names.reduce((counts, name) => Object.assign(counts, { [name]: (counts[name] ?? 0) + 1 }), {}),
  )
    .map(([name, count]) => `${count} ${name}`)
    .join(", ");
const outcomeOf = ({ once, response, connections }) => {
  if (once) {
    return connections[0].whole && connections[0].status === 200
      ? "unchanged clients served"
      : "unchanged clients cut off";
  }
  return response?.error?.code ?? response?.status ?? "stuck";
};
const { broken, excused } = check(conversations, world);
const crashes = world.logs.filter(({ level }) => level === "error");
console.log(
  `${finishedRuns} runs in ${Math.round((Date.now() - startedAt) / 1000)} s: ${tally(conversations.flatMap(({ turns }) => turns.map(outcomeOf)))}`,
);
console.log(`${world.faults.length} faults: ${tally(world.faults.map(({ kind }) => kind))}`);
console.log(
  `The gateways logged: ${tally(world.logs.map(({ msg }) => msg).filter((msg) => /^(takeover|handover|interruption|retry|steer)$/.test(msg)))}`,
);
console.log(`Stale legs that left as a stopped replica woke: ${excused.length}`);
for (const { turn, what } of broken.slice(0, 3)) {
  console.log(`\nBROKEN, seed ${seed}, ${turn?.id}\nPromise ${what}\n${turn ? timelineOf(turn, world) : ""}`);
}
for (const crash of crashes.slice(0, 3)) console.log(`\nERROR, seed ${seed}: ${JSON.stringify(crash)}`);
console.log(`\n${broken.length} broken promises, ${crashes.length} internal errors`);
process.exit(broken.length + crashes.length > 0 ? 1 : 0);
