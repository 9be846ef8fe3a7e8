/** Responses with `store: false`, on sockets. `test/protocols/stateless-cuts.test.ts` tries every cut. */
import { expect, test, vi } from "vitest";
import { Streak } from "../../src/core/log/streak.ts";
import { CALL_ARGUMENTS, TEXT_BEFORE_CALLS } from "../../src/simulator/responses/simulator.ts";
import {
  background,
  backgroundStage,
  eventsOf,
  holding,
  KIND,
  openaiAt,
  wire,
} from "../support/background.ts";
import { DELTA, sequenceOf } from "../support/client.ts";
import { balancer, edgeTo } from "../support/edge.ts";
import { onRedis, PATIENT, redis, replicaProcess } from "../support/fleet.ts";
import { gate, gateway, scripted, sse, streaming } from "../support/stage.ts";
import { answerIn, STATELESS, WITH_CALLS } from "../support/stateless.ts";

const WHOLE = { text: TEXT_BEFORE_CALLS, calls: CALL_ARGUMENTS };
const RUN_ID = "x-throughline-response-id";

test("a reset, an early end and an overload in one run are all mended", async () => {
  const faults = [{ errorAfter: 3 }, { cutAfter: 9, how: "end" }, { cutAfter: 20, how: "reset" }];
  const { client, upstream } = await backgroundStage({ fault: (_, index) => faults[index] });
  expect(answerIn(await eventsOf(client, WITH_CALLS))).toEqual(WHOLE);
  expect(upstream.requests.map(({ body }) => [body.store, body.background])).toEqual(
    Array(4).fill([false, undefined]),
  );
});

test("a request that does not stream is a run only if it has a key or an edge", async () => {
  const fault = (_, index) => (index % 2 === 1 ? { cutAt: 30, how: "reset" } : undefined);
  const { client, proxy, upstream } = await backgroundStage({ fault });
  const create = async ({ responses }, headers) => {
    const reply = await responses.create({ ...WITH_CALLS, stream: false }, { headers }).asResponse();
    expect(await reply.text()).toBe(upstream.requests.at(-1).sent.toString());
    return [reply.headers.has(RUN_ID), upstream.requests.length];
  };
  expect(await create(client)).toEqual([false, 1]);
  expect(await create(client, { "idempotency-key": "one" })).toEqual([true, 3]);
  expect(await create(openaiAt(await edgeTo(proxy)))).toEqual([true, 5]);
});

test("a run with a key is erased after delivery", async () => {
  const store = await redis();
  const { beforeEvent, release } = holding(3);
  const { client } = await backgroundStage(
    { beforeEvent },
    onRedis(store, { ...PATIENT, THROUGHLINE_ABANDON_AFTER: "300ms" }),
  );
  const keys = async () => (await store.client.keys("*")).filter((key) => key.includes(":run:"));
  const reply = await client.responses
    .create(WITH_CALLS, { headers: { "idempotency-key": "k" } })
    .asResponse();
  await expect.poll(keys).not.toEqual([]);
  release();
  await reply.text();
  await expect.poll(keys).toEqual([]);
});

test("behind an edge, a killed replica's runs are whole, in their reasoning, their text and their calls", async () => {
  const moments = {
    reasoning: ({ item }) => item?.type === "reasoning",
    text: ({ delta }) => delta === "Bern.",
    call: ({ delta }) => delta === ':"Bern"}',
    ending: ({ type }) => type === "response.completed",
  };
  const waiting = Object.values(moments);
  const reached = new Set();
  const beforeEvent = (event, response) => {
    if (!waiting[upstream.responses.indexOf(response)]?.(event)) return undefined;
    reached.add(response);
    return new Promise(() => {});
  };
  const [upstream, store] = await Promise.all([background({ beforeEvent }), redis()]);
  const [doomed, other] = await Promise.all([
    replicaProcess(upstream, store, KIND),
    gateway(upstream, onRedis(store, KIND)),
  ]);
  const reachable = [doomed];
  const client = openaiAt(await edgeTo(await balancer(reachable)));
  const seen = waiting.map(() => []);
  const streams = seen.map(async (events, at) => {
    for await (const event of await client.responses.create({ ...WITH_CALLS, model: `gpt-${at}` }))
      events.push(event);
  });
  await expect
    .poll(() => [reached.size, seen.filter((events) => events.some(({ type }) => type === DELTA)).length])
    .toEqual([4, 3]);
  reachable[0] = other;
  await doomed.kill();
  await Promise.all(streams);
  expect(seen.map(answerIn)).toEqual(Array(4).fill(WHOLE));
});

test("a cut of the edge's connection loses and repeats nothing", async () => {
  const { proxy, upstream } = await backgroundStage();
  const network = await balancer([proxy]);
  const client = openaiAt(await edgeTo(network));
  const read = async () => (await client.responses.create(WITH_CALLS).asResponse()).text();
  const { length } = await read();
  const shares = [0.1, 0.25, 0.4, 0.6, 0.8, 0.99];
  for (const share of shares) {
    network.cutAfter = Math.floor(length * share);
    expect(await read()).toBe(upstream.requests.at(-1).sent.toString());
  }
  expect([network.cuts, upstream.requests.length]).toEqual([shares.length, shares.length + 1]);
});

test("deltas that come one to a read keep their numbers, before a seam and after it", async () => {
  const take = vi.spyOn(Streak.prototype, "take");
  const legs = [gate(), gate()];
  const upstream = await scripted(...legs.map((leg) => (response) => leg.open(streaming(response))));
  const proxy = await gateway(upstream, KIND);
  const words = Array.from({ length: 24 }, (_, at) => `w${at} `);
  const said = words.slice(0, 12).join("");
  const legOf = (id, text, from) =>
    wire
      .lifecycle([wire.message(id, text)], { id })
      .map((event, at) => ({ ...event, sequence_number: from + at }));
  // The first leg skips a number in the middle of its words.
  const first = [
    ...legOf("one", words.join(""), 5).slice(0, 12),
    ...legOf("one", words.join(""), 6).slice(12),
  ];
  const second = legOf("two", words.join(""), 0);
  const streakFrames = () => take.mock.results.flatMap(({ value }) => value ?? []).join("");

  const reading = openaiAt(proxy).responses.create(STATELESS);
  const events = [];
  let stream;
  /** Each word is sent once the client has had the one before. */
  async function sayEach(response, deltas) {
    for (const event of deltas) {
      response.write(sse(event));
      stream ??= (await reading)[Symbol.asyncIterator]();
      while (events.at(-1)?.delta !== event.delta) events.push((await stream.next()).value);
    }
  }
  const one = await legs[0].opened;
  one.write(sse(...first.slice(0, 4)));
  await sayEach(one, first.slice(4, 16));
  expect(events).toEqual(first.slice(0, 16));
  one.destroy();
  const two = await legs[1].opened;
  two.write(sse(...second.slice(0, 16)));
  await sayEach(two, second.slice(16, 28));
  two.end(sse(...second.slice(28)));
  for await (const event of { [Symbol.asyncIterator]: () => stream }) events.push(event);

  expect(upstream.requests[1].body.input[1].content[0].text).toBe(said);
  expect(answerIn(events).text).toBe(words.join(""));
  expect(sequenceOf(events)).toEqual(sequenceOf(first));
  expect(streakFrames()).toMatch(/"w\d ".*"w2\d "/s);
});
