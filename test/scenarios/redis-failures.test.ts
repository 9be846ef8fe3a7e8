import { describe, expect, test } from "vitest";
import { ask, heartbeats, itemsIn, rises, saidIn, sequenceOf } from "../support/client.ts";
import {
  cluster,
  ended,
  fleet,
  logged,
  onRedis,
  redis,
  redisBehind,
  resumeToEnd,
  sentinelSet,
} from "../support/fleet.ts";
import { at, gateway } from "../support/stage.ts";

const BACKGROUND = { background: true, stream: false };
const PERSISTENT = ["appendonly yes", "appendfsync always"];
const takeovers = (replicas) =>
  replicas.flatMap(({ logs }) => logs).filter((line) => line.msg === "takeover");

/** Starts runs on each replica, and waits until the store has all that they have done so far. */
async function liveRuns({ upstream, replicas }, count = 6) {
  const hold = upstream.hold(at.toolResult(2), count);
  const start = async (_, index) =>
    (await replicas[index % replicas.length].start(ask(`run ${index}`))).until('{\\"step\\":2}');
  const answers = await Promise.all(Array.from({ length: count }, start));
  const expectWhole = async () => {
    for (const [index, answer] of answers.entries()) {
      expect(saidIn((await answer.ended).items)).toEqual(upstream.whole(`run ${index}`));
      expect([rises(sequenceOf(answer.events)), upstream.stepsRun(`run ${index}`)]).toEqual([
        true,
        [1, 2, 3, 4, 5, 6],
      ]);
    }
  };
  return { answers, release: hold.release, expectWhole };
}

test("through a Redis restart, live runs wait and go on, new plain runs work, and nobody is taken for dead", async () => {
  const set = await fleet({
    store: await redis(PERSISTENT),
    env: { THROUGHLINE_HEARTBEAT: "200ms", THROUGHLINE_LEASE: "3s" },
  });
  const { upstream, store, a, b } = set;
  const { answers, release, expectWhole } = await liveRuns(set);
  await store.kill();
  release();

  const plain = await a.post(ask("plain"));
  expect([saidIn(plain.items), plain.headers["x-throughline-durable"]]).toEqual([
    upstream.whole("plain"),
    "false",
  ]);
  expect((await a.retrieve(plain.id)).json.status).toBe("completed");
  for (const refused of [await a.post(ask("later", BACKGROUND)), await b.retrieve(answers[0].id)]) {
    expect([refused.status, refused.json.error.code]).toEqual([503, "store_unavailable"]);
  }
  expect((await a.call("GET", "/readyz")).status).toBe(200);
  // Longer than the lease. Until Redis is back, no finished item may be shown.
  await answers[0].until(heartbeats(16));
  expect(saidIn(answers[0].items)).toHaveLength(3);

  await store.restart();
  await expectWhole();
  expect((await b.resume(answers[0].id)).events).toEqual(answers[0].events);
  expect(takeovers(set.replicas)).toEqual([]);
});

test("a gateway that starts while Redis is down serves, and uses Redis once it is up", async () => {
  const store = await redis();
  await store.kill();
  const { a } = await fleet({ store, size: 1, steps: 1 });
  expect((await a.post()).headers["x-throughline-durable"]).toBe("false");
  await store.restart();
  await expect.poll(async () => (await a.post()).headers["x-throughline-durable"]).toBeUndefined();
});

test("a run whose Redis stays away fails visibly, and is closed there when it returns", async () => {
  const set = await fleet({ store: await redis(PERSISTENT), env: { THROUGHLINE_STORE_PATIENCE: "300ms" } });
  const { answers, release } = await liveRuns(set, 1);
  await set.store.kill();
  release();
  expect([(await answers[0].ended).terminal.type, answers[0].error.code]).toEqual([
    "response.failed",
    "store_unavailable",
  ]);
  await set.store.restart();
  await expect.poll(async () => (await set.b.retrieve(answers[0].id)).json.status).toBe("failed");
});

test("when Redis is full, live runs wait for room, new plain runs work, and old ones can be read", async () => {
  const set = await fleet();
  const { client } = set.store;
  const old = await set.a.post(ask("old"));
  const { release, expectWhole } = await liveRuns(set, 2);
  await client.config("SET", "maxmemory", "1");
  release();
  expect((await set.a.post(ask("plain"))).headers["x-throughline-durable"]).toBe("false");
  expect((await set.b.resume(old.id)).events).toEqual(old.events);
  await client.config("SET", "maxmemory", "0");
  await expectWhole();
});

test("when Redis comes back empty, runs finish in their process and are not written back", async () => {
  const set = await fleet();
  const { answers, release, expectWhole } = await liveRuns(set, 2);
  await set.store.client.flushall();
  release();
  await expectWhole();
  expect(saidIn((await ended(set.a, answers[0].id)).output)).toEqual(set.upstream.whole("run 0"));
  expect(await set.store.client.keys("*:run:*")).toEqual([]);
});

test("when Redis is rolled back, a run finishes in its process, and the stale copy gets the ending", async () => {
  const { upstream, store, a, b } = await fleet();
  const [early, late] = [upstream.hold(at.toolResult(1)), upstream.hold(at.toolResult(4))];
  const answer = await (await a.start()).until("function_call");
  await store.client.save();
  early.release();
  await answer.until('{\\"step\\":4}');
  await store.kill();
  await store.restart();
  late.release();

  expect([saidIn((await answer.ended).items), upstream.stepsRun()]).toEqual([
    upstream.whole(),
    [1, 2, 3, 4, 5, 6],
  ]);
  await expect.poll(async () => (await b.retrieve(answer.id)).json.status).toBe("completed");
  expect(saidIn((await b.retrieve(answer.id)).json.output)).toEqual(upstream.whole());
  expect((await b.resume(answer.id)).error.code).toBe("run_log_lost");
});

test("a run whose ending Redis has lost is taken up again, and does not stay in progress for ever", async () => {
  const { upstream, store, a, b } = await fleet({ env: { THROUGHLINE_LEASE: "2s" } });
  const hold = upstream.hold(at.toolResult(1));
  const answer = await (await a.start()).until("function_call");
  await store.client.save();
  hold.release();
  await answer.ended;
  await expect.poll(() => a.runtimes[1].idle).toBe(true);
  await store.kill();
  await store.restart();
  expect(saidIn((await ended(b, answer.id)).output)).toEqual(upstream.whole());
});

test("a write whose reply is lost takes effect once", async () => {
  const server = await redis();
  const doomed = new Set();
  let [armed, writes] = [false, 0];
  const loseEveryThirdReply = (chunk, direction, socket) => {
    if (armed && direction === "up" && chunk.includes(":run:") && writes++ % 3 === 0) doomed.add(socket);
    return !(direction === "down" && doomed.has(socket) && socket.destroy());
  };
  const { upstream, a } = await fleet({ size: 1, store: await redisBehind(server, loseEveryThirdReply) });
  armed = true;
  const answer = await a.post();
  armed = false;
  expect([saidIn(answer.items), upstream.stepsRun(), doomed.size > 2]).toEqual([
    upstream.whole(),
    [1, 2, 3, 4, 5, 6],
    true,
  ]);
  await expect.poll(async () => (await a.resume(answer.id)).events).toEqual(answer.events);
});

describe("Sentinel", () => {
  test("carries live runs through a failover, and keeps them durable", async () => {
    const set = await fleet({ store: await sentinelSet() });
    const { master, standby } = set.store;
    const { answers, release, expectWhole } = await liveRuns(set);
    const offset = async ({ client }) =>
      Number(/master_repl_offset:(\d+)/.exec(await client.info("replication"))[1]);
    const written = await offset(master);
    await expect.poll(() => offset(standby)).toBeGreaterThanOrEqual(written);
    await master.kill();
    release();
    await expectWhole();
    await expect.poll(async () => (await set.b.resume(answers[0].id)).events).toEqual(answers[0].events);
  });
});

test("a driver that dies as Redis loses its last writes leaves a successor that reuses no sequence number", async () => {
  const { upstream, store, a, b } = await fleet({ processes: true });
  const early = upstream.hold(at.toolResult(1));
  upstream.hold(at.toolResult(2));
  const answer = await (await a.start()).until("function_call");
  await store.client.save();
  early.release();
  await answer.until('{\\"step\\":2}');
  await Promise.all([a.kill(), store.kill()]);
  await store.restart();
  await logged(b, "takeover");
  const replayed = await b.resume(answer.id);
  expect(saidIn(replayed.items)).toEqual(upstream.whole());
  const old = replayed.events.filter((event) => event.sequence_number <= answer.cursor);
  expect(old).toEqual(answer.events.slice(0, old.length));
});

test("a three-shard Cluster carries live runs through a moved slot and a takeover", async () => {
  const set = await fleet({ processes: true, store: await cluster() });
  const { shards } = set.store;
  const { answers, release } = await liveRuns(set, 40);
  const keys = await Promise.all(shards.map(({ client }) => client.keys("*:run:*")));
  expect(keys.map((held) => held.length > 0)).toEqual([true, true, true]);

  const [from, to] = shards.map(({ client }) => client);
  const [slot, fromId, toId] = await Promise.all([
    from.cluster("KEYSLOT", keys[0][0]),
    from.cluster("MYID"),
    to.cluster("MYID"),
  ]);
  await to.cluster("SETSLOT", slot, "IMPORTING", fromId);
  await from.cluster("SETSLOT", slot, "MIGRATING", toId);
  await from.call(
    "MIGRATE",
    "127.0.0.1",
    shards[1].port,
    "",
    0,
    5000,
    "KEYS",
    ...(await from.cluster("GETKEYSINSLOT", slot, 100)),
  );
  for (const client of [to, from]) await client.cluster("SETSLOT", slot, "NODE", toId);
  await set.a.kill();
  release();

  for (const [index, answer] of answers.entries()) {
    const events = await resumeToEnd(answer, set.b);
    expect([saidIn(itemsIn(events)), rises(sequenceOf(events))]).toEqual([
      set.upstream.whole(`run ${index}`),
      true,
    ]);
  }
});

test("an eviction policy that can drop live runs is warned of at start", async () => {
  const { a } = await fleet({ size: 1, store: await redis(["maxmemory-policy allkeys-lru"]) });
  await expect
    .poll(() => a.logs.find((line) => line.policy))
    .toMatchObject({ level: "warn", policy: "allkeys-lru" });
});

test("a rollback that undoes a takeover does not make the successor start again", async () => {
  const { upstream, store, a, b } = await fleet({ processes: true });
  upstream.hold(at.delta(1));
  const late = upstream.hold(at.toolResult(4));
  const first = await (await a.start()).until("am ");
  await store.client.save();
  await a.kill();
  const answer = await (await b.startResume(first.id, first.cursor)).until('{\\"step\\":4}');
  await store.kill();
  await store.restart();
  const [key] = await store.client.keys("*:run:*");
  await expect.poll(() => store.client.hget(key, "replica")).toBe(b.replica);
  late.release();
  expect([saidIn((await answer.ended).items), upstream.stepsRun()]).toEqual([
    upstream.whole(),
    [1, 2, 3, 4, 5, 6],
  ]);
});

test("a queued turn does not wait for ever on a Redis that stays away", async () => {
  const env = { THROUGHLINE_STORE_PATIENCE: "300ms", THROUGHLINE_STEERING: "queue" };
  const { upstream, store, a } = await fleet({ size: 1, env });
  upstream.hold(at.toolResult(1));
  await a.start(ask("first", { conversation: "c" }));
  const queued = await a.start(ask("second", { conversation: "c" }));
  await store.kill();
  expect((await queued.ended).error.code).toBe("store_unavailable");
});

test("a request whose replica is cut off as Redis accepts it is served in the process, and only there", async () => {
  const { upstream, store, b } = await fleet({ env: { THROUGHLINE_LEASE: "2s" } });
  let cut = false;
  const cutAtCreation = (chunk, direction, socket) => {
    cut ||= direction === "down" && chunk.includes("created");
    return !(cut && socket.destroy());
  };
  const lonely = await gateway(upstream, onRedis(await redisBehind(store, cutAtCreation)));
  const answer = await lonely.post();
  expect([saidIn(answer.items), answer.headers["x-throughline-durable"]]).toEqual([
    upstream.whole(),
    "false",
  ]);
  await expect.poll(() => store.client.keys("*:conversation")).toEqual([]);
  expect([upstream.stepsRun(), takeovers([b])]).toEqual([[1, 2, 3, 4, 5, 6], []]);
});

test("a client gets no early 200 for a run that has yet to begin, since a successor may withdraw it", async () => {
  const { upstream, store, b } = await fleet({ env: { THROUGHLINE_LEASE: "2s" } });
  let link = "whole";
  const cutAfterCreation = (chunk, direction, socket) => {
    if (link === "cut") return !socket.destroy();
    if (link === "whole" && direction === "down" && chunk.includes("created")) link = "cut";
  };
  const env = { THROUGHLINE_COMMIT_AFTER: "100ms", THROUGHLINE_HEARTBEAT: "100ms" };
  const lonely = await gateway(upstream, onRedis(await redisBehind(store, cutAfterCreation), env));
  const answer = lonely.post(ask(), { "idempotency-key": "k" });
  await expect.poll(() => store.client.keys("*:report:*")).toHaveLength(1);
  link = "mended";
  expect((await answer).status).toBe(503);
  expect(saidIn((await b.post(ask(), { "idempotency-key": "k" })).items)).toEqual(upstream.whole());
  expect(upstream.stepsRun()).toEqual([1, 2, 3, 4, 5, 6]);
});
