/** Throughline beside the alternatives: CPU and delay for each event, and time to the first one. */
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { cpuOf, startGateway, startOwnRedis, startServer } from "../support/children.js";
import { chosen, clock, idOf, median, percentile, read, start, table, times } from "./load.js";
import { namedUpstreams, STREAMS } from "./shapes.js";

const ROUNDS = Number(process.env.ROUNDS ?? 3);
export const EVENTS = Number(process.env.EVENTS ?? 750);
const [PIPE, HONO, RESUMABLE, ON_REDIS] = [
  "Bare Node pipe",
  "Hono + fetch",
  "Hono + resumable-stream",
  "Throughline on Redis",
];
/** Streams begin one by one over this time, as they do when people start them. */
export const STAGGER = 2000;
/** With `WARM_UP=once`, a proxy's only warm-up for a load is the round that is not counted. */
const WARM_UP_RUNS = process.env.WARM_UP === "once" ? 0 : 3000;
export const RIVAL = fileURLToPath(new URL("rival.js", import.meta.url));

async function startContenders(upstream) {
  const redis = await startOwnRedis();
  const rival = (name) => startServer([RIVAL, name], { UPSTREAM_URL: upstream.url, REDIS_URL: redis.url });
  const servers = {
    [PIPE]: await rival("pipe"),
    [HONO]: await rival("hono"),
    [RESUMABLE]: await rival("resumable"),
    [ON_REDIS]: await startGateway(upstream, redis, namedUpstreams(upstream)),
  };
  const contenders = Object.entries(servers).map(([name, { url, pid }]) => ({
    name,
    url,
    makesRuns: name === ON_REDIS,
    own: () => cpuOf(pid),
    redis: () => (/Redis|resumable/.test(name) ? cpuOf(redis.pid()) : 0),
  }));
  const all = [{ name: "Direct", url: upstream.url, own: () => 0, redis: () => 0 }, ...contenders];
  const only = new RegExp(process.env.ONLY ?? "", "i");
  const stop = () => Promise.all([redis.stop(), ...Object.values(servers).map(({ kill }) => kill())]);
  return { contenders: all.filter(({ name }) => only.test(name)), stop };
}

/** The median of each figure over the rounds. Round 0 warms up and is not counted; the order alternates. */
export async function inRounds(contenders, measure) {
  const results = new Map(contenders.map(({ name }) => [name, []]));
  for (let round = 0; round <= ROUNDS; round++) {
    for (const contender of round % 2 ? contenders : contenders.toReversed()) {
      const result = await measure(contender, round).catch((cause) => {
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

export const streaming = (streams, plan) => async (contender, round) => {
  const delays = [];
  const [own, redis] = [contender.own(), contender.redis()];
  // The same events, only sooner, are enough to warm up.
  const haste = round === 0 ? 5 : 1;
  const { events, every = 0, shape = "sparse" } = plan;
  await Promise.all(
    times(streams, async (n) => {
      if (every) await sleep((n * STAGGER) / streams / haste);
      const response = await start(contender, { mode: "deltas", ...plan, every: every / haste });
      if (contender.makesRuns && !idOf(response)) throw new Error(`A ${shape} stream was passed through.`);
      await read(response, events, delays, STREAMS[shape].last);
    }),
  );
  const inRedis = (contender.redis() - redis) / delays.length;
  const cpu = (contender.own() - own) / delays.length + inRedis;
  return { cpu, inRedis, p50: percentile(delays, 0.5), p99: percentile(delays, 0.99) };
};

/** What a proxy does once for each stream is compiled only after thousands, as it is where it serves for days. */
async function warmUp(server, shapes, runs) {
  let left = runs;
  const client = async () => {
    while (left-- > 0) {
      const shape = shapes[left % shapes.length];
      const response = await start(server, { mode: "deltas", shape, events: 10, every: 1 });
      await read(response, 10, undefined, STREAMS[shape].last);
    }
  };
  await Promise.all(times(20, client));
}

/** V8 drops much of its compiled code in a process that idles, as each does while the others have their turn. */
const warmedAgain = (measure, shape) => async (proxy, round) => {
  if (round === 0) return undefined;
  await warmUp(proxy, [shape], WARM_UP_RUNS / 3);
  await measure(proxy, 0);
  return measure(proxy, round);
};

export async function paced(upstream) {
  const { contenders, stop } = await startContenders(upstream);
  const proxies = contenders.filter(({ name }) => name !== "Direct");
  const loads = (process.env.STREAMS ?? "100,30").split(",").map(Number);
  const shapes = chosen("SHAPES", Object.keys(STREAMS));
  for (const proxy of proxies) await warmUp(proxy, shapes, WARM_UP_RUNS);
  for (const [streams, shape] of loads.flatMap((load) => shapes.map((one) => [load, one]))) {
    const measure = streaming(streams, { shape, events: EVENTS, every: 20 });
    const results = await inRounds(
      proxies,
      process.env.AFTER_IDLE || !WARM_UP_RUNS ? measure : warmedAgain(measure, shape),
    );
    const ratio = (figure, other) => (results[ON_REDIS]?.[figure] / results[other]?.[figure]).toFixed(2);
    table(
      `${streams} ${shape} streams of ${EVENTS} events, at 50 a second`,
      ["", "CPU µs per event", "of it in Redis", "Delay p50 ms", "p99 ms"],
      Object.entries(results).map(([name, { cpu, inRedis, p50, p99 }]) => [name, cpu, inRedis, p50, p99]),
    );
    console.log(
      `\nCPU: ${ratio("cpu", HONO)} of Hono's (aim 1), ${ratio("cpu", PIPE)} of the pipe's (aim 1.25).`,
    );
    console.log(`Delay at p99: ${ratio("p99", HONO)} of Hono's (aim 2).`);
  }
  await stop();
}

export async function burst(upstream) {
  const results = await compare(upstream, streaming(10, { events: 20_000 }));
  const rows = Object.entries(results).map(([name, { cpu, inRedis }]) => [name, cpu, inRedis]);
  table("10 unpaced streams of 20,000 events", ["", "CPU µs per event", "of it in Redis"], rows);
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
