/** What a large request does to the streams beside it. */
import { setTimeout as sleep } from "node:timers/promises";
import { startGateway, startOwnRedis } from "../support/children.js";
import { prose } from "../support/prose.js";
import { median, percentile, read, send, start, startUpstream, table, times } from "./load.js";
import { namedUpstreams, STREAMS } from "./shapes.js";

const BYTES = 15e6;
const TRIALS = 5;
const TICKS = 1000;

const HISTORIES = {
  "One message": () => [BYTES],
  "7,500 messages": () => times(7500, () => 1950),
  "150,000 messages": () => times(150_000, () => 68),
};

const KINDS = { sparse: "databricks", messages: "anthropic", background: "openai" };

function bodyOf(shape, lengths) {
  const text = prose(2000).replace(/[^ -~]|["\\]/g, " ");
  const history = lengths.map((length) => ({ role: "user", content: "".padEnd(length, text) }));
  const plan = { mode: "deltas", shape, events: 1 };
  const list = shape === "messages" ? "messages" : "input";
  return Buffer.from(JSON.stringify({ [list]: history, stream: true, custom_inputs: plan }));
}

export async function request(upstream) {
  // An upstream that is busy with the request would send no events for the gateway to delay.
  const [redis, other] = await Promise.all([startOwnRedis(), startUpstream()]);
  const named = { ...namedUpstreams(other), THROUGHLINE_UPSTREAM_AGENT_URL: other.url };
  const gateway = await startGateway(upstream, redis, named);

  async function longestDelay(shape, body) {
    const delays = [];
    const ticking = read(await start(gateway, { mode: "deltas", events: TICKS, every: 2 }), TICKS, delays);
    await sleep(100);
    const { path, last } = STREAMS[shape];
    const mount = shape === "sparse" ? "/agent" : "";
    await read(await send(gateway.url + mount + path, "POST", body), 1, undefined, last);
    if (delays.length === TICKS) throw new Error("The request outlasted the stream beside it.");
    await ticking;
    return percentile(delays, 1);
  }

  const rows = [];
  for (const [name, lengths] of Object.entries(HISTORIES)) {
    for (const [shape, kind] of Object.entries(KINDS)) {
      const body = bodyOf(shape, lengths());
      const longest = [];
      while (longest.length < TRIALS) longest.push(await longestDelay(shape, body));
      rows.push([name, kind, body.length / 1e6, median(longest), Math.max(...longest)]);
    }
  }
  table(
    `The longest delay to a stream beside one large request, in ${TRIALS} trials (aim 100 ms)`,
    ["History", "Kind", "MB", "Median ms", "Most"],
    rows,
  );
  await Promise.all([redis.stop(), gateway.kill(), other.kill()]);
}
