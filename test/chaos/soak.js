/** `npm run soak -- [minutes]`: the campaign's clients without its faults, watching for anything that only grows. */
import { setTimeout as sleep } from "node:timers/promises";
import { handlesOf, memoryOf, redisStat } from "../support/children.js";
import { playConversation } from "./clients.js";
import { agent } from "./send.js";
import { seeded } from "./task.js";
import { playUnchanged } from "./unchanged.js";
import { startWorld } from "./world.js";

const minutes = Number(process.argv[2] ?? 20);
const CLIENTS = 20;
/** Longer than the retention, the time for joins, and an idle connection to the upstream. */
const SETTLE = 75_000;
const FLAT = 1.1;

const world = await startWorld({ size: 2, env: { THROUGHLINE_RETENTION: "30s" }, record: false });
let [begun, runs, stuck] = [0, 0, 0];

async function sample(when) {
  const megabytes = world.replicas.map(({ pid }) => Math.round(memoryOf(pid) / 1e6));
  const handles = world.replicas.map(({ pid }) => handlesOf(pid));
  const [keys, used] = [await world.redis.client.dbsize(), await redisStat(world.redis, "used_memory")];
  console.log(
    `${when}: ${runs} runs, ${megabytes.join(" and ")} MB, ${handles.join(" and ")} handles, ${keys} keys, ${Math.round(used / 1e6)} MB in Redis`,
  );
  return { megabytes: megabytes[0] + megabytes[1], handles: handles[0] + handles[1], keys };
}

await sleep(1000);
const baseline = await sample("Before");
const endsAt = Date.now() + minutes * 60_000;
const clients = Array.from({ length: CLIENTS }, async () => {
  while (Date.now() < endsAt) {
    const number = begun++;
    const play = number % 2 === 0 ? playConversation : playUnchanged;
    const conversation = await play(world, seeded(number), number);
    runs += conversation.turns.length;
    if (conversation.stuck) stuck++;
  }
});
const samples = [];
while (samples.length < minutes) {
  samples.push(await sleep(60_000).then(() => sample(`Minute ${samples.length + 1}`)));
}
await Promise.all(clients);
agent.destroy();
await sleep(SETTLE);
const after = await sample("After");

// The first quarter is left out: the heap is still finding its size.
const quarter = (number) =>
  samples.slice(Math.floor((number * minutes) / 4), Math.ceil(((number + 1) * minutes) / 4));
const mean = (some) => some.reduce((sum, { megabytes }) => sum + megabytes, 0) / some.length;
const growth = mean(quarter(3)) / mean(quarter(1));
console.log(
  `Memory in the last quarter is ${growth.toFixed(3)} times that in the second. ${stuck} stuck, ${world.logs.length} errors.`,
);
const clean =
  growth < FLAT &&
  after.handles <= baseline.handles &&
  after.keys <= baseline.keys &&
  stuck + world.logs.length === 0;
process.exit(clean ? 0 : 1);
