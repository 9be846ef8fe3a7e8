/** An edge beside a bare Node pipe, each in front of the same pool. The pool's CPU is counted for neither. */
import { setTimeout as sleep } from "node:timers/promises";
import { cpuOf, memoryOf, startGateway, startOwnRedis, startServer } from "../support/children.js";
import { EVENTS, inRounds, RIVAL, streaming } from "./compare.js";
import { read, start, table } from "./load.js";

const [PIPE, EDGE] = ["Bare Node pipe", "Edge"];
export const startEdge = (pool, env, ...rest) =>
  startGateway(pool, undefined, { UPSTREAM_KIND: "throughline", ...env }, ...rest);
const megabytes = ({ pid }) => memoryOf(pid) / 1e6;

async function idleMemory(server) {
  await read(await start(server, { mode: "deltas", events: 100 }), 100);
  await sleep(1000);
  return megabytes(server);
}

export async function edge(upstream) {
  const redis = await startOwnRedis();
  const pool = await startGateway(upstream, redis);
  const servers = {
    [PIPE]: await startServer([RIVAL, "pipe"], { UPSTREAM_URL: pool.url }),
    [EDGE]: await startEdge(pool),
  };
  const withMetrics = await startEdge(pool, { ADMIN_PORT: "0" });
  const idle = [
    [EDGE, await idleMemory(servers[EDGE]), "below 70"],
    ["Edge with ADMIN_PORT", await idleMemory(withMetrics), "below 70"],
  ];
  await withMetrics.kill();
  table("Idle, after one request", ["", "Resident MB", "Target"], idle);

  const contenders = Object.entries(servers).map(([name, { url, pid }]) => ({
    name,
    url,
    own: () => cpuOf(pid),
    redis: () => 0,
  }));
  const results = await inRounds(contenders, streaming(100, { events: EVENTS, every: 20 }));
  table(
    "100 streams at 50 events a second, in front of one replica on Redis",
    ["", "Own CPU µs per event", "Delay p50 ms", "p99 ms"],
    Object.entries(results).map(([name, { cpu, p50, p99 }]) => [name, cpu, p50, p99]),
  );
  console.log(`\nAfter that load the edge has ${megabytes(servers[EDGE]).toFixed(1)} MB resident.`);
  table(
    "The edge, as a multiple",
    ["Figure", "Of", "Ratio", "Target"],
    [["cpu", PIPE, results[EDGE].cpu / results[PIPE].cpu, "1.25"]],
  );
  await Promise.all([pool, ...Object.values(servers)].map(({ kill }) => kill()));
  await redis.stop();
}
