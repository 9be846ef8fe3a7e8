/** The memory that many large requests take on one replica, while all of them are live. */
import { once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { memoryOf, startGateway, startOwnRedis } from "../support/children.js";
import { ANSWER } from "./agent.js";
import { STAGGER } from "./compare.js";
import { bodiesOf, PROTOCOLS } from "./histories.js";
import { chosen, idOf, read, send, table, times } from "./load.js";
import { namedUpstreams, STREAMS } from "./shapes.js";

const REQUESTS = 200;
const BYTES = 2e6;

async function measure(upstream, protocol) {
  const redis = await startOwnRedis();
  const gateway = await startGateway(upstream, redis, namedUpstreams(upstream));
  const { path, last } = STREAMS[PROTOCOLS[protocol].shape];
  const makeBody = bodiesOf(protocol, BYTES);

  // The upstream stops after each answer's first delta, until every request has got that far or has failed.
  async function begin(n) {
    await sleep((n * STAGGER) / REQUESTS);
    const response = await send(gateway.url + path, "POST", makeBody(true, { ...ANSWER, waits: true }));
    const isWhole = read(response, ANSWER.events, undefined, last).then(Boolean, () => false);
    await Promise.race([once(response, "data"), isWhole]);
    return { isRun: Boolean(idOf(response)), isWhole };
  }
  const begun = (await Promise.allSettled(times(REQUESTS, begin))).flatMap(({ value }) => value ?? []);
  const [live, inRedis] = [memoryOf(gateway.pid), memoryOf(redis.pid())];
  await fetch(`${upstream.url}/release`);
  const whole = (await Promise.all(begun.map(({ isWhole }) => isWhole))).filter(Boolean).length;
  const peak = memoryOf(gateway.pid, "VmHWM");
  await Promise.all([gateway.kill(), redis.stop()]);
  const runs = begun.filter(({ isRun }) => isRun).length;
  const counts = [runs, begun.length - runs, REQUESTS - begun.length, whole];
  return [protocol, ...counts, peak / 1e6, live / 1e6, inRedis / 1e6];
}

export async function crowd(upstream) {
  const rows = [];
  for (const protocol of chosen("PROTOCOLS", Object.keys(PROTOCOLS)))
    rows.push(await measure(upstream, protocol));
  table(
    `${REQUESTS} live requests of 2 MB (aim: all protected, with a peak below 700 MB)`,
    ["", "Protected", "Passed through", "Refused", "Ended whole", "Peak MB", "MB with all live", "Redis MB"],
    rows,
  );
}
