/**
 * Each fixture is all that Redis held when release 0.1.0 was killed. They must never be recorded
 * again. A change that makes these tests fail needs a new format, and a migration from this one.
 */
import { readFileSync } from "node:fs";
import { expect, onTestFinished, test, vi } from "vitest";
import { ask, clientOf, saidIn, textOf } from "../support/client.ts";
import { ended, onRedis, redis } from "../support/fleet.ts";
import { at, gateway, simulator } from "../support/stage.ts";

/** Scores are times on Redis's clock, and are moved on to now. */
async function restored(name) {
  const { recordedAt, keys, ...runs } = JSON.parse(readFileSync(`test/fixtures/${name}.json`, "utf8"));
  const store = await redis();
  const { client } = store;
  for (const [key, { hash = {}, set = [], scores = {} }] of Object.entries(keys)) {
    for (const [field, value] of Object.entries(hash))
      await client.hset(key, field, value.base64 ? Buffer.from(value.base64, "base64") : value);
    for (const member of set) await client.sadd(key, member);
    for (const [member, score] of Object.entries(scores))
      await client.zadd(key, score - recordedAt + Date.now(), member);
  }
  // By today's date the live runs would have timed out.
  vi.useFakeTimers({ toFake: ["Date"], now: recordedAt, shouldAdvanceTime: true });
  onTestFinished(() => vi.useRealTimers());
  return { store, ...runs };
}

/** One conversation with a finished turn, one in mid-message after a checkpoint, and one queued. */
test("data of format 1 opens whole, and its runs go on", async () => {
  const upstream = await simulator({ steps: 3 });
  const { store, finished, live, queued } = await restored("format-1");
  const client = (await gateway(upstream, onRedis(store, { THROUGHLINE_STEERING: "queue" }))).as("ada.2");

  for (const [id, prompt] of [
    [live, "live"],
    [queued, "queued"],
  ]) {
    expect(saidIn((await ended(client, id)).output)).toEqual(upstream.whole(prompt));
  }
  expect(upstream.stepsRun("live")).toEqual([3]);
  expect((await client.resume(finished.id)).text).toBe(finished.stream);
  expect((await client.retrieve(finished.id)).json).toMatchObject({
    ...JSON.parse(finished.response),
    throughline: {},
  });
  const again = await client.post(ask("finished 日本語", { conversation: "kept" }), {
    "idempotency-key": "key",
  });
  expect(again.id).toBe(finished.id);

  await client.post(ask("next", { conversation: "kept" }));
  const prompts = upstream.requests
    .at(-1)
    .history.filter((item) => item.role === "user")
    .map(textOf);
  expect(prompts).toEqual(["finished 日本語", "live", "queued", "next"]);
});

/** A finished turn by a caller with an API key, and a live run whose client has lost its connection. */
test("callers reach what was stored before API keys, upstreams and headers counted", async () => {
  const upstream = await simulator({ steps: 1 });
  const { store, keyed, waiting } = await restored("format-1-callers");
  const hold = upstream.hold(at.answerDelta, 2);
  const proxy = await gateway(upstream, onRedis(store));

  const retry = (cookie) => proxy.as("ada").start(ask("waiting"), { cookie });
  expect((await retry("session=2")).id).not.toBe(waiting);
  const joined = await retry("session=1");
  hold.release();
  expect([joined.id, saidIn((await joined.ended).items)]).toEqual([waiting, upstream.whole("waiting")]);

  const withKey = (key) => clientOf(proxy.url, { "api-key": key, "x-throughline-steering": "queue" });
  const turn = (prompt) => ask(prompt, { conversation: "kept" });
  expect(saidIn((await withKey("one").retrieve(keyed)).json.output)).toEqual(upstream.whole("keyed"));
  expect((await withKey("one").post(turn("keyed"), { "idempotency-key": "key" })).id).toBe(keyed);
  const next = await withKey("one").post({ ...turn("next"), store: false });
  expect(upstream.requests.at(-1).text).toMatch(/keyed.*next/);
  await store.client.del(await store.client.keys(`*:run:${next.id}`));
  await withKey("two").post(turn("other"));
  expect(upstream.requests.at(-1).history).toHaveLength(1);
  await withKey("one").post(turn("last"));
  expect(upstream.requests.at(-1).text).toMatch(/keyed.*next.*last/);
});
