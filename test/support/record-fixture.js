/**
 * `node test/support/record-fixture.js <a build's dist/main.js> <name>` has that build do a little of
 * everything, kills it, and saves all that Redis held beside all that its clients got. Run it once, when
 * a stored format is released. `test/store/fixtures.test.ts` then holds every later build to it.
 */
import { once } from "node:events";
import { resolve } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { startSimulator } from "../../dist/simulator/supervisor/simulator.js";
import { startOwnRedis, startServer } from "./children.js";
import { saveFixture } from "./fixture-file.js";
import { FIXTURE_SECRET, FIXTURE_UPSTREAMS } from "./fixture-upstreams.js";

const [main, name] = process.argv.slice(2);

/** A prompt names the moment at which its leg stops for good, or breaks once. */
const MOMENTS = {
  "in a message": (event) => event.delta === "checking ",
  "in a call": (event) => event.item?.type === "function_call_output",
  "at a checkpoint": (event) => event === "[DONE]",
  "in the answer": (event) => event.delta === "answer ",
};
let [held, broken] = [0, false];

async function beforeEvent(event, { prompt, response }) {
  if (prompt === "broken" && !broken && MOMENTS["in a call"](event)) {
    broken = true;
    response.destroy();
  }
  if (!MOMENTS[prompt]?.(event)) return;
  held++;
  await once(response, "close");
}

const redis = await startOwnRedis();
const upstreams = {};
for (const [shape, switches] of Object.entries(FIXTURE_UPSTREAMS)) {
  const simulator = await startSimulator({ ...switches, beforeEvent });
  const env = {
    REDIS_URL: redis.url,
    THROUGHLINE_SECRET: FIXTURE_SECRET,
    THROUGHLINE_REDIS_PREFIX: shape,
    PORT: "0",
  };
  const gateway = await startServer([resolve(main)], { ...env, UPSTREAM_URL: simulator.url });
  upstreams[shape] = { url: simulator.url, runs: await record(gateway.url, shape) };
  await gateway.kill();
}

await saveFixture(name, redis, upstreams);
process.exit(0);

async function record(url, shape) {
  const authorization = "Bearer ada.1";
  const get = (path, signal) => fetch(`${url}/v1/responses/${path}`, { headers: { authorization }, signal });
  const runs = [];
  async function post(prompt, fields, more) {
    const body = { input: [{ role: "user", content: prompt }], stream: true, ...fields };
    const headers = { "idempotency-key": String(runs.length), ...more };
    const options = { method: "POST", body: JSON.stringify(body), headers: { ...headers, authorization } };
    const reply = await fetch(`${url}/serving-endpoints/agent/invocations`, options);
    await reply.text();
    runs.push({
      id: reply.headers.get("x-throughline-response-id"),
      prompt,
      body,
      headers,
      live: fields.background,
    });
  }

  const turn = { "x-throughline-steering": "queue" };
  const live = { background: true, stream: false };
  for (const dialect of ["upstream", "openai"]) {
    const headers = { "x-throughline-dialect": dialect };
    await post("finished 日本語", { conversation: dialect }, { ...headers, ...turn });
    if (shape !== "sparse" && shape !== "lifecycle") continue;
    broken = false;
    if (shape === "sparse") await post("broken", {}, headers);
    for (const moment of Object.keys(MOMENTS)) {
      const before = held;
      const inConversation = moment === "in a message";
      await post(
        moment,
        { ...live, ...(inConversation && { conversation: dialect }) },
        { ...headers, ...(inConversation && turn) },
      );
      while (held === before) await sleep(10);
      if (inConversation) await post("queued", { ...live, conversation: dialect }, { ...headers, ...turn });
    }
  }
  // Long enough for the last deltas to be stored.
  await sleep(700);
  await Promise.all(
    runs.map(async (run) => {
      run.stream = "";
      const reply = await get(`${run.id}?stream=true`, AbortSignal.timeout(run.live ? 300 : 5000));
      try {
        for await (const text of reply.body.pipeThrough(new TextDecoderStream())) run.stream += text;
      } catch {}
      run.response = await (await get(run.id)).text();
    }),
  );
  return runs;
}
