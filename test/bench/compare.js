/** Throughline beside the alternatives: CPU and delay for each event, and time to the first one. */
import { mkdtempSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { cpuOf, startGateway, startOwnRedis, startServer } from "../support/children.js";
import { startNginx } from "../support/nginx.js";
import { chart } from "./chart.js";
import { clock, median, percentile, read, start, table, times } from "./load.js";

const ROUNDS = Number(process.env.ROUNDS ?? 3);
const ON_REDIS = "Throughline on Redis";
export const RIVAL = fileURLToPath(new URL("rival.js", import.meta.url));

async function startContenders(upstream) {
  const redis = await startOwnRedis();
  const rival = (name) => startServer([RIVAL, name], { UPSTREAM_URL: upstream.url, REDIS_URL: redis.url });
  const nginx = (port) => `upstream agent { server ${new URL(upstream.url).host}; keepalive 128; }
    server { listen 127.0.0.1:${port}; keepalive_timeout 600s; location / {
      proxy_pass http://agent; proxy_buffering off; proxy_http_version 1.1; proxy_set_header Connection ""; } }`;
  const servers = {
    nginx: await startNginx(nginx),
    "Bare Node pipe": await rival("pipe"),
    "Hono + fetch": await rival("hono"),
    "Hono + resumable-stream": await rival("resumable"),
    "Throughline in-process": await startGateway(upstream),
    [ON_REDIS]: await startGateway(upstream, redis),
  };
  const contenders = Object.entries(servers).map(([name, { url, pid }]) => ({
    name,
    url,
    own: () => cpuOf(pid),
    redis: () => (/Redis|resumable/.test(name) ? cpuOf(redis.pid()) : 0),
  }));
  const all = [{ name: "Direct", url: upstream.url, own: () => 0, redis: () => 0 }, ...contenders];
  const only = new RegExp(process.env.ONLY ?? "", "i");
  const stop = () => Promise.all([redis.stop(), ...Object.values(servers).map(({ kill }) => kill())]);
  return { contenders: all.filter(({ name }) => only.test(name)), stop };
}

/** The median of each figure over the rounds. A first round warms up and is not counted; the order alternates. */
export async function inRounds(contenders, measure) {
  const results = new Map(contenders.map(({ name }) => [name, []]));
  for (let round = 0; round <= ROUNDS; round++) {
    for (const contender of round % 2 ? contenders : contenders.toReversed()) {
      const result = await measure(contender).catch((cause) => {
        throw new Error(`${contender.name} failed`, { cause });
      });
      if (round > 0) results.get(contender.name).push(result);
    }
  }
  const medians = (rounds) =>
    Object.fromEntries(Object.keys(rounds[0]).map((key) => [key, median(rounds.map((one) => one[key]))]));
  return Object.fromEntries([...results].map(([name, rounds]) => [name, medians(rounds)]));
}

async function compare(upstream, measure) {
  const { contenders, stop } = await startContenders(upstream);
  return inRounds(contenders, measure).finally(stop);
}

export const streaming = (streams, plan) => async (contender) => {
  const delays = [];
  const [own, redis] = [contender.own(), contender.redis()];
  await Promise.all(
    times(streams, async () =>
      read(await start(contender, { mode: "deltas", ...plan }), plan.events, delays),
    ),
  );
  const inRedis = (contender.redis() - redis) / delays.length;
  const cpu = (contender.own() - own) / delays.length + inRedis;
  return { cpu, inRedis, p50: percentile(delays, 0.5), p99: percentile(delays, 0.99) };
};

function ratios(results, targets) {
  const ratio = (figure, other) => results[ON_REDIS]?.[figure] / results[other]?.[figure];
  table(
    `${ON_REDIS}, as a multiple`,
    ["Figure", "Of", "Ratio", "Target"],
    targets.map(([figure, other, target]) => [figure, other, ratio(figure, other), target]),
  );
}

export async function paced(upstream) {
  const results = await compare(upstream, streaming(100, { events: 750, every: 20 }));
  const rows = Object.entries(results).map(([name, { cpu, inRedis, p50, p99 }]) => [
    name,
    cpu,
    inRedis,
    p50,
    p99,
  ]);
  table(
    "100 streams at 50 events a second",
    ["", "CPU µs per event", "of it in Redis", "Delay p50 ms", "p99 ms"],
    rows,
  );
  ratios(results, [
    ["cpu", "Hono + fetch", "1.0"],
    ["cpu", "Hono + resumable-stream", "0.6"],
    ["cpu", "Bare Node pipe", "toward 1.1"],
    ["p50", "Bare Node pipe", "1.2"],
    ["p99", "Hono + resumable-stream", "below 1"],
  ]);
  const file = join(mkdtempSync(join(tmpdir(), "throughline-")), "cpu-per-event.svg");
  writeFileSync(file, chart(rows.filter(([, cpu]) => cpu > 0)));
  console.log(`\nThe chart is in ${file}`);
}

export async function burst(upstream) {
  const results = await compare(upstream, streaming(10, { events: 20_000 }));
  const rows = Object.entries(results).map(([name, { cpu, inRedis }]) => [name, cpu, inRedis]);
  table("10 unpaced streams of 20,000 events", ["", "CPU µs per event", "of it in Redis"], rows);
  ratios(results, [["cpu", "Hono + resumable-stream", "1.0"]]);
}

export async function timeToFirstEvent(server, requests, headers) {
  const waits = [];
  while (waits.length < requests) {
    // What a proxy does after one reply must not be counted against the next.
    await sleep(2);
    const sentAt = clock();
    waits.push(
      (await read(await start(server, { mode: "deltas", events: 1 }, {}, headers), 1)).firstAt - sentAt,
    );
  }
  return median(waits);
}

export async function first(upstream) {
  const results = await compare(upstream, async (contender) => {
    const cpu = contender.own() + contender.redis();
    const wait = await timeToFirstEvent(contender, 1000);
    return { wait, cpu: (contender.own() + contender.redis() - cpu) / 1e6 };
  });
  const rows = Object.entries(results).map(([name, { wait, cpu }]) => [
    name,
    wait,
    wait - results.Direct?.wait,
    cpu,
  ]);
  table("One short run at a time", ["", "First event p50 ms", "Added ms", "CPU ms per run"], rows);
}
