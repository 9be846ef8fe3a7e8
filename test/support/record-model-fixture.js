/**
 * `node test/support/record-model-fixture.js <a build's dist/main.js> <name>` is `record-fixture.js` for
 * Claude's and OpenAI's runs. It uses that build's own simulators. `test/store/model-fixtures.test.ts`
 * holds every later build to what it saves.
 */
import { fail } from "node:assert";
import { resolve } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { pathToFileURL } from "node:url";
import { startOwnRedis, startServer } from "./children.js";
import { saveFixture } from "./fixture-file.js";
import { FIXTURE_SECRET } from "./fixture-upstreams.js";

const [main, name] = process.argv.slice(2);
const ofThatBuild = (path) => import(new URL(path, pathToFileURL(main)));

let release;
const released = new Promise((resolve) => {
  release = resolve;
});

/** Each story is told four times: streaming and not, with a key and without. */
function runsOf(stories, path, headers, bodyOf) {
  return Object.entries(stories).flatMap(([story, { live = false, fields }]) =>
    [true, false].flatMap((stream) =>
      [true, false].map((keyed) => {
        const prompt = `${story}, ${stream ? "streamed" : "whole"}, ${keyed ? "with" : "without"} a key`;
        return {
          ...{ story, prompt, live, keyed, path },
          headers: {
            ...headers,
            "content-type": "application/json",
            ...(keyed && { "idempotency-key": prompt }),
          },
          body: { ...bodyOf(prompt), ...fields, stream },
        };
      }),
    ),
  );
}

async function claude() {
  const hold = (holdAfter) => ({ holdAfter, until: released });
  const broken = (errorAfter) => ({ errorAfter });
  const thinks = { thinking: { type: "adaptive" } };
  // `legs` has the fault for each request in turn. The numbers count the simulator's events.
  const stories = {
    finished: {},
    "use my tool": { fields: { tools: [{ name: "mine", input_schema: { type: "object" } }] } },
    mended: { legs: [broken(8)], fields: thinks },
    "turned away at a follow-up": { legs: [undefined, { status: 400, type: "invalid_request_error" }] },
    "before any event": { live: true, legs: [hold(0)] },
    "in the first text": { live: true, legs: [hold(8)] },
    "at a pause": { live: true, legs: [undefined, hold(0)] },
    "in the last text": { live: true, legs: [undefined, undefined, hold(4)] },
    "as a mend begins": { live: true, legs: [broken(8), hold(0)] },
    "in the text of a mend": { live: true, legs: [broken(8), hold(8)], fields: thinks },
    "at a pause after a mend": { live: true, legs: [broken(10), undefined, hold(0)], fields: thinks },
  };
  const headers = { "x-api-key": "ada", "anthropic-version": "2023-06-01" };
  const runs = runsOf(stories, "/v1/messages", headers, (content) => ({
    model: "claude",
    max_tokens: 1000,
    messages: [{ role: "user", content }],
  }));
  const { startMessagesSimulator } = await ofThatBuild("simulator/messages/simulator.js");
  const simulator = await startMessagesSimulator({
    bindsThinking: false,
    fault({ body }) {
      const run = runs.find(({ prompt }) => prompt === body.messages[0].content);
      run.sent = [...(run.sent ?? []), body];
      const fault = stories[run.story].legs?.[run.sent.length - 1];
      run.held ||= fault?.until !== undefined;
      return fault;
    },
  });
  return { simulator, runs };
}

async function openai() {
  const inText = ({ delta }) => delta === " in all.";
  const tools = [{ type: "function", name: "weather", parameters: {} }];
  const stories = {
    finished: {},
    "a call": { fields: { tools } },
    "re-attached": { cutAfter: 6 },
    failed: {},
    "too long": {},
    queued: { live: true, before: ({ type }) => type === "response.in_progress" },
    "in reasoning": { live: true, before: ({ delta }) => delta === "it up." },
    "in text": { live: true, before: inText },
    "in a call": { live: true, before: ({ delta }) => delta === 'ich"}', fields: { tools } },
    "in text after a re-attach": { live: true, cutAfter: 6, before: inText },
    "about to fail": { live: true, before: ({ type }) => type === "response.failed" },
  };
  const runs = runsOf(stories, "/v1/responses", { authorization: "Bearer ada" }, (input) => ({
    model: "gpt",
    input,
  }));
  const { startBackgroundSimulator } = await ofThatBuild("simulator/background/simulator.js");
  let newest;
  const simulator = await startBackgroundSimulator({
    fault({ body }) {
      if (!body?.input) return undefined;
      newest = runs.find(({ prompt }) => prompt === body.input);
      const { cutAfter } = stories[newest.story];
      return cutAfter && { cutAfter, how: "reset" };
    },
    beforeEvent(event, { id }) {
      // Runs are started one at a time, so a new response is that of the newest create.
      newest.upstreamId ??= id;
      const run = runs.find(({ upstreamId }) => upstreamId === id);
      if (!stories[run.story].before?.(event)) return undefined;
      run.held = true;
      return released;
    },
  });

  /** The vendor goes on with a response after the gateway has died. A test serves these in its place. */
  async function afterDeath() {
    release();
    for (const run of runs.filter(({ live }) => live)) {
      const get = (query) =>
        fetch(`${simulator.url}/v1/responses/${run.upstreamId}${query}`, { headers: run.headers });
      await (await get("?stream=true")).text();
      const { events } = simulator.responses.find(({ id }) => id === run.upstreamId);
      run.kept = { events, response: await (await get("")).json() };
    }
  }
  return { simulator, runs, afterDeath };
}

async function ask(url, run) {
  run.text = "";
  const reply = await fetch(url + run.path, {
    method: "POST",
    headers: run.headers,
    body: JSON.stringify(run.body),
  });
  Object.assign(run, { status: reply.status, id: reply.headers.get("x-throughline-response-id") });
  for await (const text of reply.body.pipeThrough(new TextDecoderStream())) run.text += text;
}

const redis = await startOwnRedis();
const upstreams = {};
for (const [kind, stage] of Object.entries({ anthropic: claude, openai })) {
  const { simulator, runs, afterDeath } = await stage();
  const gateway = await startServer([resolve(main)], {
    UPSTREAM_URL: simulator.url,
    UPSTREAM_KIND: kind,
    REDIS_URL: redis.url,
    THROUGHLINE_SECRET: FIXTURE_SECRET,
    THROUGHLINE_REDIS_PREFIX: kind,
    // So that no client is sent a heartbeat, which is no frame of its run.
    THROUGHLINE_HEARTBEAT: "60s",
    PORT: "0",
  });
  const known = new Set();
  for (const run of runs) {
    const asked = ask(gateway.url, run);
    // Only the kill may end a live run's reply, and that breaks it.
    if (run.live)
      asked.then(
        () => fail(`"${run.prompt}" was not held`),
        () => {},
      );
    else await asked;
    while (run.live && !run.held) await sleep(10);
    // A client that is still waiting for its status has not been told the id.
    const ids = (await redis.client.keys(`${kind}:*:run:*`)).map((key) => key.split(":").at(-1));
    run.id ??= ids.find((id) => !known.has(id));
    known.add(run.id);
  }
  // Long enough for the last deltas to be stored.
  await sleep(3000);
  await gateway.kill();
  await afterDeath?.();
  upstreams[kind] = { url: simulator.url, runs };
}
await saveFixture(name, redis, upstreams);
process.exit(0);
