/**
 * The fixture is all that Redis held when a release with format 1 was killed: one conversation with a
 * finished turn, one in mid-message after a checkpoint, and one queued. It must never be recorded
 * again. A change that makes this test fail needs a new format, and a migration from this one.
 */
import { readFileSync } from "node:fs";
import { expect, onTestFinished, test, vi } from "vitest";
import { ask, saidIn, textOf } from "../support/client.ts";
import { ended, onRedis, redis } from "../support/fleet.ts";
import { gateway, simulator } from "../support/stage.ts";

const { recordedAt, finished, live, queued, keys } = JSON.parse(
  readFileSync("test/fixtures/format-1.json", "utf8"),
);

/** Scores are times on Redis's clock, and are moved on to now. */
async function restore({ client }) {
  for (const [key, { hash = {}, set = [], scores = {} }] of Object.entries(keys)) {
    for (const [field, value] of Object.entries(hash))
      await client.hset(key, field, value.base64 ? Buffer.from(value.base64, "base64") : value);
    for (const member of set) await client.sadd(key, member);
    for (const [member, score] of Object.entries(scores))
      await client.zadd(key, score - recordedAt + Date.now(), member);
  }
}

test("data of format 1 opens whole, and its runs go on", async () => {
  const [upstream, store] = [await simulator({ steps: 3 }), await redis()];
  await restore(store);
  // By today's date the live runs would have timed out.
  vi.useFakeTimers({ toFake: ["Date"], now: recordedAt, shouldAdvanceTime: true });
  onTestFinished(() => vi.useRealTimers());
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
