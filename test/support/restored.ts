/** A Redis that holds what a fixture has, at the time when that was recorded. */
import { readFileSync } from "node:fs";
import { gunzipSync } from "node:zlib";
import { onTestFinished, vi } from "vitest";
import { redis } from "./fleet.ts";

/** Scores are times on Redis's clock, and are moved on to now. */
export async function restored(name) {
  const file = readFileSync(`test/fixtures/${name}`);
  const { recordedAt, keys, ...runs } = JSON.parse(name.endsWith(".gz") ? gunzipSync(file) : file);
  const store = await redis();
  const writes = store.client.pipeline();
  for (const [key, { hash = {}, set = [], scores = {} }] of Object.entries(keys)) {
    for (const [field, value] of Object.entries(hash))
      writes.hset(key, field, value.base64 ? Buffer.from(value.base64, "base64") : value);
    for (const member of set) writes.sadd(key, member);
    for (const [member, score] of Object.entries(scores))
      writes.zadd(key, score - recordedAt + Date.now(), member);
  }
  for (const [error] of await writes.exec()) if (error) throw error;
  // By today's date the live runs would have timed out.
  vi.useFakeTimers({ toFake: ["Date"], now: recordedAt, shouldAdvanceTime: true });
  onTestFinished(() => vi.useRealTimers());
  return { store, ...runs };
}
