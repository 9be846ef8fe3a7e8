/**
 * `npm run compare -- [PATTERN] [--short | --agents] [--main FILE] [--verbose]`. Plays each cell directly and
 * through a gateway, and exits with 1 if any is worse. docs/comparison.md has the method.
 */
import { resolve } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { parseArgs } from "node:util";
import { agentCells, STALL_SCALE, sdkCells, shortCells } from "./cells.js";
import { AGENTS } from "./clients/agents.js";
import { installAgents, isIsolated, runIsolated } from "./clients/isolation.js";
import { startGateways } from "./gateways.js";
import { judge } from "./judge.js";
import { play } from "./play.js";
import { endingsOf, lineOf, summaryOf } from "./report.js";
import { startStandIns } from "./upstreams/stand-ins.js";

const flag = { type: "boolean" };
const main = { type: "string", default: fileURLToPath(new URL("../../dist/main.js", import.meta.url)) };
const { values, positionals } = parseArgs({
  options: { short: flag, agents: flag, verbose: flag, main },
  allowPositionals: true,
});

/** Cells overlap, since they mostly wait. They start this far apart, so that none waits for a core. */
const START_GAP_MS = values.short ? 20 : 70;
/** A coding agent keeps a core busy for seconds. One that has not ended by then is waiting. */
const AGENT_GAP_MS = 15_000;

const isSlow = ({ terms, fault }) =>
  Number(Boolean(terms.lasting) || ["stall", "slow", "Stop"].includes(fault?.kind));

async function compare(cells) {
  const standIns = await startStandIns();
  const behind = await Promise.all(cells.map(standIns.open));
  const gateways = await startGateways(
    resolve(values.main),
    cells,
    behind.map(({ url }) => url),
  );
  const playBoth = async (cell, at) => {
    const alone = await standIns.open(cell);
    const [direct, gateway] = await Promise.all([
      play(cell, alone.url, alone),
      play(cell, gateways.urls[at], behind[at]),
    ]);
    // Directly, a client that does not continue a pause never comes to a fault in the follow-up.
    if (cell.fault && cell.task !== "pause" && !direct.metFault) {
      throw new Error(`The fault never fell in "${cell.name}": ${direct.saw}`);
    }
    return { cell, direct, gateway, ...judge(direct, gateway, { ...cell.terms, timed: !values.short }) };
  };
  const results = [];
  for (const [at, cell] of [...cells.entries()].sort(([, a], [, b]) => isSlow(b) - isSlow(a))) {
    results[at] = playBoth(cell, at);
    await (values.agents ? Promise.race([results[at], sleep(AGENT_GAP_MS)]) : sleep(START_GAP_MS));
  }
  return Promise.all(results).finally(() => gateways.close().then(standIns.close));
}

const pattern = new RegExp(positionals[0] ?? "");
const all = values.agents ? agentCells(AGENTS) : values.short ? shortCells() : sdkCells();
const cells = all.filter(({ name }) => pattern.test(name));
if (cells.length === 0) {
  console.error(`No cell matches ${pattern}. A cell's name is like "${all[0].name}".`);
  process.exit(2);
}
if (values.agents && !isIsolated()) {
  installAgents();
  process.exit(await runIsolated(process.argv.slice(1)));
}

const startedAt = performance.now();
console.log(`Playing ${cells.length} cells, each directly and through the gateway.`);
if (cells.some(({ scale }) => scale > 1))
  console.log(`In stalls and slow calls, time passes ${STALL_SCALE} times faster.`);
const results = await compare(cells);
const worse = results.filter(({ verdict }) => verdict === "worse");
for (const result of [...results.filter((one) => !worse.includes(one)), ...worse]) {
  console.log(lineOf(result, values.verbose));
}
console.log(`\n${summaryOf(results, values.agents)}\n\n${endingsOf(results)}\n`);
const seconds = Math.round((performance.now() - startedAt) / 1000);
// Exits only once the report has left, which through a pipe takes time.
process.stdout.write(`${worse.length} of ${results.length} cells are worse (${seconds} s).\n`, () =>
  process.exit(worse.length > 0 ? 1 : 0),
);
