/** A Redis that says no for good is not asked for ever, and one that is only away is waited for. */
import { expect, test } from "vitest";
import { LocalReplica } from "../../src/runtime/cluster/local-replica.ts";
import { redisStore } from "../../src/store/redis/store.ts";
import { StoreRefusal } from "../../src/store/store.ts";
import { createLogger } from "../../src/telemetry/log.ts";
import { ask, saidIn } from "../support/client.ts";
import { fleet, redis } from "../support/fleet.ts";
import { ACL, urlOf, user } from "../support/redis-secured.ts";
import { at } from "../support/stage.ts";

const ADDED_SINCE = ["+sismember", "+zcount", "+zremrangebyscore"];

async function redisWithout(rules) {
  const server = await redis([user(ACL.node.filter((rule) => !rules.includes(rule)))]);
  const denials = async () =>
    (await server.client.acl("LOG", 128)).reduce((sum, entry) => sum + entry[entry.indexOf("count") + 1], 0);
  return { ...server, url: urlOf("redis", "127.0.0.1", server.port), denials };
}

test("under the ACL of 0.1.0, runs work, the remedy is logged, and the tries to list them end", async () => {
  const store = await redisWithout(ADDED_SINCE);
  const env = { THROUGHLINE_DRAIN: "1h" };
  const { upstream, a } = await fleet({ store, env, size: 1, steps: 1 });
  const prompts = Array.from({ length: 20 }, (_, index) => `run ${index}`);
  for (const prompt of prompts)
    expect(saidIn((await a.post(ask(prompt))).items)).toEqual(upstream.whole(prompt));

  // A drain waits for all work in the background, so it only ends if the tries do.
  await a.stop();
  expect(await store.denials()).toBeLessThanOrEqual(8 * prompts.length);
  expect(a.logs).toContainEqual(expect.objectContaining({ remedy: expect.stringContaining("ACL") }));
  expect(await store.client.keys("*:list:*")).toEqual([]);
});

test("a live run goes on when the command that was refused is granted", async () => {
  const store = await redisWithout([]);
  const { upstream, a } = await fleet({ store, size: 1, steps: 1 });
  const hold = upstream.hold(at.toolResult(1));
  const answer = await a.start();
  await hold.reached;
  await store.client.acl("SETUSER", "throughline", "-hset");
  hold.release();
  await expect.poll(store.denials).toBeGreaterThan(1);
  await store.client.acl("SETUSER", "throughline", "+hset");
  expect(saidIn((await answer.ended).items)).toEqual(upstream.whole());
});

async function memberOn({ url }, onTestFinished) {
  const log = createLogger("silent");
  const store = await redisStore({ redisUrls: [new URL(url)], redisPrefix: "throughline" }, log);
  onTestFinished(() => store.close());
  return new LocalReplica(store, { lease: 1000 }, log, {});
}

test("a call to a key of the wrong type is made five times", async ({ onTestFinished }) => {
  const server = await redis();
  await server.client.set("throughline:{roster}:runs:a", "not a set");
  const replica = await memberOn(server, onTestFinished);
  let tries = 0;
  const call = () => {
    tries++;
    return replica.store.roster.runsOf("a");
  };
  await expect(replica.retry(call)).rejects.toBeInstanceOf(StoreRefusal);
  expect(tries).toBe(5);
});

test.for([
  ["full", ["CONFIG", "SET", "maxmemory", "1"], ["CONFIG", "SET", "maxmemory", "0"]],
  [
    "short of standbys",
    ["CONFIG", "SET", "min-replicas-to-write", "1"],
    ["CONFIG", "SET", "min-replicas-to-write", "0"],
  ],
])("a Redis that is %s is waited for, though it too says no", async ([, begin, end], { onTestFinished }) => {
  const server = await redis();
  const replica = await memberOn(server, onTestFinished);
  await server.client.call(...begin);
  let tries = 0;
  await replica.retry(async () => {
    if (++tries === 8) await server.client.call(...end);
    return replica.store.joins.add("key", "run", 60_000);
  });
  expect(tries).toBe(8);
});
