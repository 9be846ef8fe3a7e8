/** The gateway's troubles with memory and with Redis are not a model's client's. */
import { createServer, request as httpRequest } from "node:http";
import { gzipSync } from "node:zlib";
import { describe, expect, onTestFinished, test } from "vitest";
import { MemoryBudget } from "../../src/runtime/cluster/memory-budget.ts";
import { ANSWER } from "../../src/simulator/messages/simulator.ts";
import { ANSWER as RESPONSE } from "../../src/simulator/responses/simulator.ts";
import { ASKING, background, holding, KIND as OPENAI, openaiAt } from "../support/background.ts";
import { anthropicOf, asking, claude, KIND, post, textIn, whole } from "../support/claude.ts";
import { ask, saidIn } from "../support/client.ts";
import { edgeTo } from "../support/edge.ts";
import { fleet, logged, onRedis, PATIENT, redis, redisBehind, replicaProcess } from "../support/fleet.ts";
import { serving } from "../support/processes.ts";
import { at, gate, gateway, listen, scripted, status } from "../support/stage.ts";

const MB = 1_000_000;
const HI = status(200, { content: [{ type: "text", text: "Hi" }], stop_reason: "end_turn" });
const isRun = ({ headers }) => headers.has("x-throughline-response-id");
const plain = JSON.stringify(asking("x".repeat(MB)));

describe.each([
  ["at a gateway", (proxy) => proxy],
  ["through an edge", edgeTo],
])("%s, a request is passed through as it came if", (_, frontOf) => {
  test.each([
    ["it is too large", plain, {}, { THROUGHLINE_MAX_BODY_SIZE: "100KB" }],
    [
      "it is too large once unpacked",
      gzipSync(plain),
      { "content-encoding": "gzip" },
      { THROUGHLINE_MAX_BODY_SIZE: "100KB" },
    ],
    ["it is too deep", plain, {}, { THROUGHLINE_MAX_JSON_DEPTH: "2" }],
    ["its encoding is unknown", "packed", { "content-encoding": "zstd" }, {}],
    ["there is no memory to read it in", plain, {}, {}, 0.2 * MB],
    ["there is no memory to hold its run in", plain, {}, {}, 1.1 * MB],
    [
      "the in-process store is full",
      plain,
      { "idempotency-key": "key" },
      { THROUGHLINE_MEMORY_STORE_SIZE: "100KB" },
    ],
  ])("%s", async (_, body, headers, env, memoryBudget = 100 * MB) => {
    const upstream = await scripted(HI);
    const { url } = await frontOf(
      await gateway(upstream, { ...KIND, ...env }, { memoryBudget: new MemoryBudget(memoryBudget) }),
    );
    // With no length declared, the gateway only finds out in mid-upload.
    const reply = await fetch(`${url}/v1/messages`, {
      method: "POST",
      headers,
      body: new Blob([body]).stream(),
      duplex: "half",
    });
    expect([isRun(reply), textIn(await reply.json())]).toEqual([false, "Hi"]);
    expect(upstream.requests.map(({ bytes }) => bytes.equals(Buffer.from(body)))).toEqual([true]);
  });

  test("there is no slot for its run", async () => {
    const released = gate();
    const upstream = await scripted((response) => released.opened.then(() => HI(response)), HI);
    const front = await frontOf(await gateway(upstream, { ...KIND, THROUGHLINE_MAX_RUNS: "1" }));
    const first = post(front, asking());
    await expect.poll(() => upstream.requests.length).toBe(1);
    const second = await post(front, asking());
    released.open();
    expect([await first, second].map((reply) => [reply.status, isRun(reply)])).toEqual([
      [200, true],
      [200, false],
    ]);
  });
});

/** An upstream that keeps no body, and answers all requests together once it has had `count` of them. */
async function answeringTogether(count) {
  const [waiting, lengths] = [[], []];
  const server = createServer(async (request, response) => {
    let length = 0;
    for await (const chunk of request) length += chunk.length;
    lengths.push(length);
    if (waiting.push(response) === count) waiting.forEach(HI);
  });
  return { ...(await listen(server)), lengths };
}

const smallReplica = (upstream) =>
  serving([], {
    ...KIND,
    UPSTREAM_URL: upstream.url,
    PORT: "0",
    ADMIN_PORT: "0",
    NODE_OPTIONS: "--max-old-space-size=512",
  });

test("a replica with a heap of 512 MB serves 200 requests of 2 MB at once, and protects those that it has room for", async () => {
  const upstream = await answeringTogether(200);
  const proxy = await smallReplica(upstream);
  const body = Buffer.from(JSON.stringify(asking(`→${"x".repeat(2 * MB)}`)));
  const answers = await Promise.all(
    Array.from({ length: 200 }, () => proxy.call("POST", "/v1/messages", body)),
  );
  expect(new Set(answers.map(({ json }) => textIn(json)))).toEqual(new Set(["Hi"]));
  expect(new Set(upstream.lengths)).toEqual(new Set([body.length]));
  expect(answers.filter(({ id }) => id).length).toBeGreaterThan(0);
});

test("stalled uploads are held within the budget, and the rest of them goes upstream", async () => {
  let received = 0;
  const server = createServer((request, response) => {
    request
      .on("data", ({ length }) => {
        received += length;
      })
      .on("end", () => HI(response))
      .on("error", () => {});
  });
  const proxy = await gateway(await listen(server), KIND, { memoryBudget: new MemoryBudget(10 * MB) });
  const part = Buffer.alloc(3 * MB, " ");
  for (let upload = 0; upload < 20; upload++) {
    const stalled = httpRequest(`${proxy.url}/v1/messages`, {
      method: "POST",
      headers: { "content-length": 4 * MB },
    });
    stalled.on("error", () => {}).write(part);
    onTestFinished(() => stalled.destroy());
  }
  await expect.poll(() => received).toBeGreaterThanOrEqual(50 * MB);
  expect(isRun(await post(proxy, asking()))).toBe(true);
});

test("a retry joins its run on a replica that has no room for another", async () => {
  const { upstream, a } = await fleet({ size: 1 });
  const hold = upstream.hold(at.answerDelta);
  const request = [ask("x".repeat(MB)), { "idempotency-key": "key" }];
  const first = await a.start(...request);
  await hold.reached;
  const [{ memoryBudget }] = a.runtimes;
  const others = [0, 1, 2].map(() => memoryBudget.take(memoryBudget.bytes));
  const [retry, fresh] = [await a.start(...request), await a.post(ask("y".repeat(MB)))];
  for (const share of others) share.release();
  hold.release();
  expect([retry.id, fresh.status]).toEqual([first.id, 503]);
  expect(saidIn((await retry.ended).items).at(-1)).toBe(saidIn((await first.ended).items).at(-1));
});

describe.each([
  ["frozen", (store) => process.kill(store.pid(), "SIGSTOP")],
  ["dead", (store) => store.kill()],
])("with Redis %s, and a gateway that would wait for it for an hour,", (_, strike) => {
  const WAITING = { ...PATIENT, THROUGHLINE_STORE_PATIENCE: "1h" };

  test.each([true, false])(
    "Claude's run goes on over its pauses, and so does a new one, with stream: %s",
    async (streams) => {
      const [store, released] = [await redis(), gate()];
      const upstream = await claude({
        fault: (_, index) => (index === 0 ? { holdAfter: 4, until: released.opened } : undefined),
      });
      const client = anthropicOf(await gateway(upstream, onRedis(store, { ...KIND, ...WAITING })));
      const answer = whole(client, streams).then(textIn);
      await expect.poll(() => upstream.requests[0]?.held).toBe(true);
      await strike(store);
      released.open();
      expect([await answer, textIn(await whole(client, streams))]).toEqual([ANSWER, ANSWER]);
    },
  );

  test("so does OpenAI's stream, over a re-attach", async () => {
    const [store, hold] = [await redis(), holding(10)];
    const upstream = await background({
      ...hold,
      fault: (_, index) => (index === 0 ? { cutAfter: 15, how: "reset" } : undefined),
    });
    const { responses } = openaiAt(await gateway(upstream, onRedis(store, { ...OPENAI, ...WAITING })));
    const answer = () =>
      responses
        .stream(ASKING)
        .finalResponse()
        .then(({ output }) => output.at(-1).content[0].text);
    const first = answer();
    await hold.reached;
    await strike(store);
    hold.release();
    expect([await first, await answer(), upstream.responses.length]).toEqual([RESPONSE, RESPONSE, 2]);
  });
});

test("a stream that has gone ahead of Redis is stored whole once Redis is back", async () => {
  const [store, hold] = [await redis(), holding(10)];
  const upstream = await background(hold);
  const [a, b] = await Promise.all(
    [0, 1].map(() => gateway(upstream, onRedis(store, { ...OPENAI, ...PATIENT }))),
  );
  const live = await fetch(`${a.url}/v1/responses`, {
    method: "POST",
    headers: { authorization: "Bearer ada" },
    body: JSON.stringify({ ...ASKING, stream: true }),
  });
  await hold.reached;
  process.kill(store.pid(), "SIGSTOP");
  hold.release();
  const frames = await live.text();
  process.kill(store.pid(), "SIGCONT");
  const again = () => b.as("ada").resume(live.headers.get("x-throughline-response-id"));
  await expect.poll(async () => (await again()).text).toBe(frames);
  expect(frames).toContain("response.completed");
});

test("a stream that went ahead of Redis is broken if its run is taken over, and does not go on from another's log", async () => {
  const [first, second] = [holding(15), holding(19)];
  const upstream = await background({
    beforeEvent: (event) => first.beforeEvent(event) ?? second.beforeEvent(event),
  });
  const store = await redis();
  let isCutOff = false;
  const way = await redisBehind(store, (_, __, socket) => !isCutOff || !socket.destroy());
  const [a, b] = await Promise.all([way, store].map((one) => replicaProcess(upstream, one, OPENAI)));
  const events = (await openaiAt(a).responses.create({ ...ASKING, stream: true }))[Symbol.asyncIterator]();
  while ((await events.next()).value.sequence_number < 14);
  isCutOff = true;
  first.release();
  while ((await events.next()).value.sequence_number < 18);
  await logged(b, "takeover");
  isCutOff = false;
  await logged(a, "the store no longer takes this run's writes");
  second.release();
  await expect(events.next()).rejects.toThrow(/terminated/);
});

test("an edge holds bodies within its budget, and serves those that do not fit", async () => {
  const upstream = await answeringTogether(8);
  const edge = await edgeTo(await gateway(upstream, { ...KIND, THROUGHLINE_MAX_RUNS: "6" }), {
    THROUGHLINE_MAX_BODY_SIZE: "1100KB",
  });
  const replies = await Promise.all(Array.from({ length: 8 }, () => post(edge, plain)));
  expect(replies.map((reply) => reply.status)).toEqual(Array(8).fill(200));
  expect(upstream.lengths).toEqual(Array(8).fill(plain.length));
});
