/**
 * `npm run bench [name…]`. `ROUNDS`, `EVENTS`, `STREAMS`, `SHAPES` and `ONLY`, a pattern of contenders, shorten the comparisons.
 * With `AFTER_IDLE`, `paced` does not warm a proxy up again after its wait. `ROUNDS` and `EVENTS`, the length of each stream, shorten `edge`.
 * `PROTOCOLS`, `SIZES`, `FORMS` and `ONLY` narrow `agent`, and `PROFILE=1` profiles it. docs/performance.md has the methods.
 */
import { cpus } from "node:os";
import { agent } from "./agent.js";
import { checkpoint, scaling, silent, steer, takeover, trips } from "./alone.js";
import { burst, first, paced } from "./compare.js";
import { crowd } from "./crowd.js";
import { edge } from "./edge.js";
import { startUpstream } from "./load.js";
import { request } from "./requests.js";
import { routes } from "./routes.js";
import { large, link, polls, stored } from "./size.js";

const BENCHMARKS = {
  agent,
  crowd,
  paced,
  burst,
  first,
  edge,
  request,
  routes,
  trips,
  checkpoint,
  steer,
  takeover,
  silent,
  scaling,
  stored,
  large,
  polls,
  link,
};

const chosen = process.argv.length > 2 ? process.argv.slice(2) : Object.keys(BENCHMARKS);
if (!chosen.every((name) => name in BENCHMARKS) || process.platform !== "linux") {
  console.error(`The benchmarks need Linux. They are: ${Object.keys(BENCHMARKS).join(", ")}`);
  process.exit(2);
}

console.log(`${cpus().length} × ${cpus()[0].model}, Node ${process.version}`);
const upstream = await startUpstream();
for (const name of chosen) await BENCHMARKS[name](upstream);
process.exit();
