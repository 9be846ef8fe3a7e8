/**
 * `npm run simulation -- [--runs N] [--seed N] [--plant NAME] [--fault NAME] [--cast NAME]`. Plays worlds
 * with the seeds from `--seed` upwards, until they have had that many runs or too many have failed.
 */
import { register } from "node:module";
import { inspect, parseArgs } from "node:util";
import { replaceGlobals } from "./globals.js";
import { PLANTS } from "./plants.js";
import { Totals } from "./totals.js";

const MOST_FAILURES = 10;
const PROGRESS_EVERY = 20_000;

const option = (fallback) => ({ type: "string", default: String(fallback) });
const { values } = parseArgs({
  options: {
    runs: option(10_000),
    seed: option(Date.now() % 1e9),
    plant: { type: "string" },
    fault: { type: "string" },
    cast: { type: "string" },
  },
});
const [runs, firstSeed, plant] = [Number(values.runs), Number(values.seed), PLANTS[values.plant]];
if (!(runs > 0) || !Number.isInteger(firstSeed)) refuse("--runs and --seed take whole numbers");
requireAmong("plant", PLANTS);

function requireAmong(name, table) {
  if (values[name] && !Object.hasOwn(table, values[name]))
    refuse(`--${name} takes one of: ${Object.keys(table).join(", ")}`);
}

function refuse(why) {
  console.error(why);
  process.exit(2);
}

register("./hooks.js", import.meta.url, { data: { edit: plant?.edit } });
replaceGlobals();
const { check, timelineOf } = await import("../chaos/checker.js");
const { FAULTS } = await import("./faults.js");
const { CASTS, playWorld } = await import("./world.js");
requireAmong("cast", CASTS);
requireAmong("fault", { ...FAULTS, ...CASTS[values.cast]?.FAULTS });

function report(seed, world, [first], [crash]) {
  const same = ["plant", "fault", "cast"]
    .map((name) => (values[name] ? ` --${name} ${values[name]}` : ""))
    .join("");
  console.log(`\nFAILED. To replay: npm run simulation -- --runs 1 --seed ${seed}${same}`);
  if (first) console.log(`Promise ${first.what}\n${first.turn ? timelineOf(first.turn, world) : ""}`);
  if (crash) console.log(`Internal error: ${inspect(crash)}`);
}

function pace() {
  const { user, system } = process.cpuUsage();
  const cpu = (user + system) / 1e6;
  return `${Math.round(process.uptime())} s, ${Math.round(totals.runs / cpu)} runs for each second of CPU`;
}

console.log(`Seeds from ${firstSeed}: at least ${runs} runs`);
const totals = new Totals();
let [brokenPromises, errors, failures, progressAt] = [0, 0, 0, PROGRESS_EVERY];
for (let seed = firstSeed; totals.runs < runs && failures < (plant ? 1 : MOST_FAILURES); seed++) {
  const world = await playWorld(seed, { ...values, plant });
  const { broken, endings } = check(world.conversations, world);
  const crashes = world.logs.filter(({ level }) => level === "error");
  totals.add(world, endings);
  brokenPromises += broken.length;
  errors += crashes.length;
  if (broken.length + crashes.length > 0) {
    failures++;
    report(seed, world, broken, crashes);
  }
  if (totals.runs >= progressAt) {
    progressAt += PROGRESS_EVERY;
    console.log(`${totals.runs} runs, up to seed ${seed}, ${failures} worlds failed (${pace()})`);
  }
}
console.log(`\n${totals}\n${brokenPromises} broken promises, ${errors} internal errors (${pace()})`);
process.exitCode = failures > 0 ? 1 : 0;
