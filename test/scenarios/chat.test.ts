/** Chat Completions on sockets. `test/protocols/chat-cuts.test.ts` tries every cut. */
import { once } from "node:events";
import { expect, test, vi } from "vitest";
import { Streak } from "../../src/core/log/streak.ts";
import { CALL_ARGUMENTS, TEXT_BEFORE_CALLS } from "../../src/simulator/chat/simulator.ts";
import { ASKING, backgroundStage, eventsOf } from "../support/background.ts";
import { answerIn, CLIENTS, chatAt, chatSimulator, saidIn, TEXT_ONLY, WITH_CALLS } from "../support/chat.ts";
import { balancer, edgeTo } from "../support/edge.ts";
import { onRedis, PATIENT, redis, replicaProcess } from "../support/fleet.ts";
import { DONE, gate, gateway, scripted, sse, streaming } from "../support/stage.ts";
import { fetchOf } from "../support/whole-run.ts";

const KIND = { UPSTREAM_KIND: "vllm" };
const WHOLE = { text: TEXT_BEFORE_CALLS, calls: CALL_ARGUMENTS };
const RUN_ID = "x-throughline-response-id";
const PATH = "/v1/chat/completions";

async function chatStage(faults = [], env = {}) {
  const upstream = await chatSimulator({ fault: (_, index) => faults[index] });
  return { upstream, proxy: await gateway(upstream, { ...KIND, ...env }) };
}

const post = ({ url }, body, { path = PATH, headers } = {}) =>
  fetch(url + path, {
    method: "POST",
    headers: { authorization: "Bearer ada", "content-type": "application/json", ...headers },
    body: typeof body === "string" ? body : JSON.stringify(body),
  });

const answerOf = async (reply) => answerIn({ text: await (await reply).text() });

/** Reads a reply in the background. `text` grows until `ended` resolves. */
function reading(reply) {
  const seen = { text: "" };
  seen.ended = reply.then(async ({ body }) => {
    for await (const text of body.pipeThrough(new TextDecoderStream())) seen.text += text;
  });
  return seen;
}

const chunk = (delta, finish_reason = null, id = "one") => ({
  id,
  choices: [{ index: 0, delta, finish_reason }],
});

test("an abort, an overload, a reset and an early end in one run are all mended", async () => {
  const faults = [
    { abortAfter: 4 },
    { errorAfter: 2 },
    { cutAfter: 2, how: "reset" },
    { cutAfter: 4, how: "end" },
  ];
  const { proxy, upstream } = await chatStage(faults);
  expect(await answerOf(post(proxy, WITH_CALLS))).toMatchObject({ ...WHOLE, usages: 1 });
  expect(upstream.requests).toHaveLength(5);
});

test.each([
  ["databricks", "/serving-endpoints/chat/completions"],
  ["openai", "/openai/deployments/gpt/chat/completions?api-version=2024-10-21"],
  ["openai", "/openai/v1/chat/completions"],
])("the kind %s is mended by asking at %s", async (kind, path) => {
  const { proxy, upstream } = await chatStage([{ cutAfter: 5, how: "end" }], { UPSTREAM_KIND: kind });
  const model = path.includes("deployments") ? undefined : "gpt";
  expect(await answerOf(post(proxy, { ...WITH_CALLS, model }, { path }))).toMatchObject(WHOLE);
  const sent = upstream.requests.filter(({ method }) => method === "POST");
  expect(sent.map((one) => [one.path, one.text.includes("<end>")])).toEqual([
    [path, false],
    [path, true],
  ]);
});

test.each([
  ["an unknown path", TEXT_ONLY, false, "/v1/chat/completions/one/rerank"],
  ["n above 1", { ...TEXT_ONLY, n: 2 }, false],
  ["audio", { ...TEXT_ONLY, modalities: ["text", "audio"], audio: { voice: "a" } }, false],
  ["a stored completion", { ...TEXT_ONLY, store: true }, false],
  ["no stream", { ...WITH_CALLS, stream: false }, false],
  ["a body that is not JSON", "{", false],
  [
    "an unknown field",
    JSON.stringify(TEXT_ONLY).replace("{", '{ "seed": 12345678901234567890, "new": 1.0,'),
    true,
  ],
])("a request with %s behaves as it does directly", async (_, body, isRun, path) => {
  const { proxy, upstream } = await chatStage();
  const reply = await post(proxy, body, { path });
  const got = [reply.status, await reply.text(), reply.headers.has(RUN_ID)];
  const [{ status, sent, text }, ...others] = upstream.requests;
  expect([got, others]).toEqual([[status, sent.toString(), isRun], []]);
  expect(text).toBe(typeof body === "string" ? body : JSON.stringify(body));
});

test("a request that the upstream refuses gets that refusal", async () => {
  const { proxy, upstream } = await chatStage();
  const reply = await post(proxy, { ...TEXT_ONLY, messages: [] });
  expect([[reply.status, await reply.text()]]).toEqual(upstream.requests.map(({ sent }) => [400, `${sent}`]));
});

test("a request of 30 MB arrives as it was, and is mended", async () => {
  const { proxy, upstream } = await chatStage([{ cutAfter: 5, how: "reset" }]);
  const image = {
    type: "image_url",
    image_url: { url: `data:image/png;base64,${"A".repeat(30 * 2 ** 20)}` },
  };
  const body = JSON.stringify({ ...WITH_CALLS, messages: [{ role: "user", content: [image] }] });
  expect(await answerOf(post(proxy, body))).toMatchObject(WHOLE);
  expect(upstream.requests.map(({ text }) => text === body)).toEqual([true, false]);
});

test("a request that does not stream, but has a key, is sent again after a reset or an abort", async () => {
  const { proxy, upstream } = await chatStage([{ cutAt: 30, how: "reset" }, { abortAfter: 4 }]);
  const headers = { "idempotency-key": "one" };
  const { choices } = await (await post(proxy, { ...WITH_CALLS, stream: false }, { headers })).json();
  expect([choices[0].message.content, upstream.requests.length]).toEqual([TEXT_BEFORE_CALLS, 3]);
});

test("Responses on the kind vllm never use background mode", async () => {
  const { client, upstream } = await backgroundStage({}, KIND);
  expect((await eventsOf(client, ASKING)).at(-1).type).toBe("response.completed");
  expect(upstream.requests.map(({ body }) => body)).toEqual([{ ...ASKING, stream: true }]);
});

test("a client that stops reading stops the upstream", async () => {
  const closed = gate();
  const upstream = await scripted((response) => {
    streaming(response).write(sse(chunk({ role: "assistant", content: "One " })));
    closed.open(once(response, "close"));
  });
  const proxy = await gateway(upstream, KIND);
  for await (const _ of await chatAt(proxy).create(TEXT_ONLY)) break;
  await closed.opened;
  await proxy.stop();
  expect(upstream.requests).toHaveLength(1);
});

test.each([
  ["after a text", [chunk({ role: "assistant", content: "One." })], "One."],
  ["as the first chunk", [], ""],
])("while a call is held, a heartbeat %s harms no client", async (_, before, text) => {
  const leg = gate();
  const upstream = await scripted((response) => leg.open(streaming(response)));
  const seen = reading(post(await gateway(upstream, { ...KIND, THROUGHLINE_HEARTBEAT: "50ms" }), WITH_CALLS));
  const piece = (call) => chunk({ tool_calls: [{ index: 0, ...call }] });
  const opening = piece({ id: "c", type: "function", function: { name: "weather", arguments: "{" } });
  if (before.length === 0) opening.choices[0].delta.role = "assistant";
  const response = await leg.opened;
  response.write(sse(...before, opening));
  await expect
    .poll(() => {
      response.write(sse(piece({ function: { arguments: "" } })));
      return seen.text;
    })
    .toMatch(/"delta":\{("role":"assistant")?\}/);
  expect(seen.text).not.toContain("weather");
  response.end(sse(piece({ function: { arguments: "}" } }), chunk({}, "tool_calls"), DONE));
  await seen.ended;
  for (const [name, read] of Object.entries(CLIENTS)) {
    const got = await read(fetchOf({ status: 200, text: seen.text }));
    expect([got.text ?? "", got.calls], name).toEqual([text, ["{}"]]);
  }
});

test("a run with a key is erased after delivery", async () => {
  const [store, released] = [await redis(), gate()];
  const env = onRedis(store, { ...PATIENT, THROUGHLINE_ABANDON_AFTER: "300ms" });
  const { proxy } = await chatStage([{ holdAfter: 5, until: released.opened }], env);
  const keys = async () => (await store.client.keys("*")).filter((key) => key.includes(":run:"));
  const reply = await chatAt(proxy)
    .create(WITH_CALLS, { headers: { "idempotency-key": "k" } })
    .asResponse();
  await expect.poll(keys).not.toEqual([]);
  released.open();
  await reply.text();
  await expect.poll(keys).toEqual([]);
});

test("behind an edge, a killed replica's runs are whole, in their reasoning, their text and their calls", async () => {
  const moments = { 2: "Look ", 5: "cities", 9: "Bern.", 13: "Bern." };
  let isKilled = false;
  const fault = ({ body }) => (isKilled ? undefined : { holdAfter: Number(body.model) });
  const [upstream, store] = await Promise.all([chatSimulator({ fault }), redis()]);
  const [doomed, other] = await Promise.all([
    replicaProcess(upstream, store, KIND),
    gateway(upstream, onRedis(store, KIND)),
  ]);
  const reachable = [doomed];
  const edge = await edgeTo(await balancer(reachable));
  const streams = Object.keys(moments).map((model) => reading(post(edge, { ...WITH_CALLS, model })));
  await expect.poll(() => upstream.requests.filter(({ held }) => held).length).toBe(4);
  for (const [at, words] of Object.values(moments).entries())
    await expect.poll(() => streams[at].text).toContain(words);
  isKilled = true;
  reachable[0] = other;
  await doomed.kill();
  await Promise.all(streams.map(({ ended }) => ended));
  expect(streams.map(answerIn)).toMatchObject(Array(4).fill({ ...WHOLE, usages: 1 }));
});

test("deltas that come one to a read go as a streak, before a seam and after it", async () => {
  const take = vi.spyOn(Streak.prototype, "take");
  const legs = [gate(), gate()];
  const upstream = await scripted(...legs.map((leg) => (response) => leg.open(streaming(response))));
  const opening = chatAt(await gateway(upstream, KIND)).create(TEXT_ONLY);
  const words = Array.from({ length: 24 }, (_, at) => `w${at} `);
  const chunks = [];
  let stream;
  /** Each word is sent once the client has had the one before. */
  async function sayEach(response, id, some) {
    for (const content of some) {
      response.write(sse(chunk({ content }, null, id)));
      stream ??= (await opening)[Symbol.asyncIterator]();
      chunks.push((await stream.next()).value);
    }
    return response;
  }
  (await sayEach(await legs[0].opened, "one", words.slice(0, 12))).destroy();
  (await sayEach(await legs[1].opened, "two", words.slice(12))).end(sse(DONE));
  expect((await stream.next()).done).toBe(true);

  expect(upstream.requests[1].body.messages[1].content).toBe(words.slice(0, 12).join(""));
  expect([saidIn(chunks).text, ...new Set(chunks.map(({ id }) => id))]).toEqual([words.join(""), "one"]);
  expect(take.mock.results.flatMap(({ value }) => value ?? []).join("")).toMatch(/"w\d ".*"w2\d "/s);
});
