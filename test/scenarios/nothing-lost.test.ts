/** Work that must be neither lost nor done twice, when Redis, a replica or a client is slow or full. */
import { describe, expect, test } from "vitest";
import { redisStore } from "../../src/store/redis/store.ts";
import { createLogger } from "../../src/telemetry/log.ts";
import { ask, saidIn } from "../support/client.ts";
import { ended, fleet, logged, onRedis, PATIENT, redis, redisBehind } from "../support/fleet.ts";
import { at, DONE, done, gate, gateway, LAST_LEG, message, scripted, simulator } from "../support/stage.ts";

const BACKGROUND = { background: true, stream: false };
const KEY = { "idempotency-key": "k" };

test("a full Redis with a volatile policy can evict nothing of a live run", async () => {
  const { upstream, store, a, b } = await fleet({ store: await redis(["maxmemory-policy volatile-ttl"]) });
  const hold = upstream.hold(at.toolResult(1));
  const first = await (await a.start(ask(), KEY)).until("function_call");
  await store.client.set("canary", 1, "EX", 10_000_000);
  await store.client.config("SET", "maxmemory", "1");
  await expect.poll(() => store.client.exists("canary")).toBe(0);
  await store.client.config("SET", "maxmemory", "0");

  const retry = await b.start(ask(), KEY);
  hold.release();
  expect([retry.id, saidIn((await retry.ended).items), upstream.stepsRun().length]).toEqual([
    first.id,
    upstream.whole(),
    6,
  ]);
  const [key] = await store.client.keys("*:join:*");
  await expect.poll(() => store.client.pttl(key)).toBeGreaterThan(0);
});

describe("a run with store: false", () => {
  const env = { THROUGHLINE_ABANDON_AFTER: "3s" };

  test("can be fetched again for a short while after delivery, however often, and is then erased", async () => {
    const { upstream, a, b, store } = await fleet({ env });
    const streamed = await a.post(ask("Q3?", { store: false }), KEY);
    expect(saidIn((await b.retrieve(streamed.id)).json.output)).toEqual(upstream.whole());
    const { id } = await a.post(ask("Q3?", { store: false, ...BACKGROUND }));
    expect(saidIn((await ended(b, id)).output)).toEqual(upstream.whole());
    await expect.poll(async () => (await b.retrieve(id)).status).toBe(404);
    await expect
      .poll(async () => (await store.client.keys("*")).filter((key) => !/roster|:report:/.test(key)))
      .toEqual([]);
  });

  test("is kept for a slow reader, though a poll has had it", async () => {
    const note = { type: "response.note", text: "x".repeat(1_000_000) };
    const upstream = await scripted([...Array(30).fill(note), done(message("end")), DONE], LAST_LEG);
    const proxy = await gateway(upstream, onRedis(await redis(), { ...PATIENT, ...env }));
    const slow = await proxy.start(ask("Q3?", { store: false }));
    slow.response.pause();
    await ended(proxy, slow.id);
    // Two runs that are delivered later have been erased, one after the other.
    for (const prompt of ["a", "b"]) {
      const { id } = await proxy.post(ask(prompt, { store: false, stream: false }));
      await expect.poll(async () => (await proxy.retrieve(id)).status).toBe(404);
    }
    slow.response.resume();
    expect([(await slow.ended).error, saidIn(slow.items)]).toEqual([undefined, ["end"]]);
  });

  test("can be cancelled while it has a reader", async () => {
    const { upstream, a, b } = await fleet();
    upstream.hold(at.toolResult(1));
    const answer = await a.start(ask("Q3?", { store: false }));
    expect([(await b.cancel(answer.id)).json.status, (await answer.ended).error.code]).toEqual([
      "cancelled",
      "run_cancelled",
    ]);
  });
});

test.each(["ada.1", "ada.2"])(
  "a cancel by %s on the driver's replica stops the agent while Redis is away",
  async (token) => {
    const { upstream, store, a, b } = await fleet({
      store: await redis(["appendonly yes", "appendfsync always"]),
    });
    const hold = upstream.hold(at.toolResult(1));
    const answer = await (await a.as("ada.1").start()).until("function_call");
    await store.kill();
    const { status, json } = await a.as(token).cancel(answer.id);
    await (await hold.reached).closed;
    expect([status, json.status]).toEqual([200, "cancelled"]);
    await store.restart();
    expect((await answer.ended).terminal.response.status).toBe("cancelled");
    expect([(await ended(b.as(token), answer.id)).status, upstream.stepsRun()]).toEqual(["cancelled", [1]]);
  },
);

test("a driver that freezes as its first leg leaves is not said to have refused the run", async () => {
  const freeze = (_, count) => void (count === 1 && a.child.kill("SIGSTOP"));
  const { upstream, a, b } = await fleet({ processes: true, onInvocation: freeze });
  const answer = a.post(ask("Q3?", { stream: false }));
  await logged(b, "run ended");
  a.child.kill("SIGCONT");
  const { status, json } = await answer;
  expect([status, saidIn(json.output), json.throughline.interruptions]).toEqual([200, upstream.whole(), 1]);
});

test("a sweep stops when the owner has renewed its lease", async () => {
  const [upstream, server] = [await simulator({ steps: 1 }), await redis()];
  let cut = false;
  const link = await redisBehind(server, (_, __, socket) => !(cut && socket.destroy()));
  const owner = await gateway(upstream, onRedis(link, { THROUGHLINE_LEASE: "3s" }));
  const hold = upstream.hold(at.toolResult(1), 5);
  const answers = await Promise.all([1, 2, 3, 4, 5].map((n) => owner.start(ask(`run ${n}`))));
  await hold.reached;

  const store = await redisStore(
    { redisUrls: [new URL(server.url)], redisPrefix: "throughline" },
    createLogger("silent"),
  );
  const { roster } = store;
  const [runsOf, forget, swept] = [roster.runsOf.bind(roster), roster.forget.bind(roster), gate()];
  const { id } = owner.runtimes[1];
  // The owner comes back just after the sweep has read its list.
  roster.runsOf = async (replica) => {
    const runs = await runsOf(replica);
    if (replica !== id) return runs;
    cut = false;
    await expect.poll(() => roster.leaseEnd(id)).toBeDefined();
    return runs;
  };
  roster.forget = (replica) => forget(replica).then(swept.open);
  const other = await gateway(upstream, onRedis(server), { store });
  cut = true;
  await swept.opened;
  hold.release();
  for (const answer of answers) expect((await answer.ended).error).toBeUndefined();
  expect([other.logs.filter((line) => line.run), upstream.calls.length]).toEqual([[], 5]);
});
