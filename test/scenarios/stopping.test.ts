/** Stop means stop. No run here would be given up within a test's time for merely having no reader. */
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { GatewayError } from "../../src/core/errors.ts";
import { AbandonTimer } from "../../src/runtime/driver/abandon-timer.ts";
import { ASKING, background, holding, KIND as OPENAI, openaiAt } from "../support/background.ts";
import {
  anthropicOf,
  asking,
  blocksOf,
  closing,
  framesOf,
  KIND,
  leg,
  MAY_PAUSE,
  saying,
  start,
  text,
  textIn,
  whole,
} from "../support/claude.ts";
import { ask, saidIn } from "../support/client.ts";
import { edgeTo } from "../support/edge.ts";
import { ended, logged, onRedis, PATIENT, redis, redisBehind, replicaProcess } from "../support/fleet.ts";
import { serving } from "../support/processes.ts";
import { at, gate, gateway, scripted, simulator, status, streaming } from "../support/stage.ts";

const SLOW_TO_GIVE_UP = { ...PATIENT, THROUGHLINE_ABANDON_AFTER: "1h", THROUGHLINE_STORE_PATIENCE: "1h" };

/** Each way in which a gateway may stand. `strike` is what happens just before the client leaves. */
const SETTINGS = {
  "with no Redis": async (upstream, env) => ({ front: await gateway(upstream, env) }),
  "through an edge": async (upstream, env) => ({
    front: await edgeTo(await gateway(upstream, onRedis(await redis(), env))),
  }),
  async "with Redis dead"(upstream, env) {
    const store = await redis();
    return { front: await gateway(upstream, onRedis(store, env)), strike: () => store.kill() };
  },
  async "through an edge, with Redis dead"(upstream, env) {
    const store = await redis();
    return { front: await edgeTo(await gateway(upstream, onRedis(store, env))), strike: () => store.kill() };
  },
  async "with Redis frozen"(upstream, env) {
    const store = await redis();
    return {
      front: await gateway(upstream, onRedis(store, env)),
      strike: () => process.kill(store.pid(), "SIGSTOP"),
    };
  },
};

/** An upstream that begins its answer, and says when its connection closes. */
async function endless() {
  const [begun, closed] = [gate(), gate()];
  const upstream = await scripted((response, { body }) => {
    if (body.stream) streaming(response).write(framesOf([start(), ...text("Half")]));
    response.on("close", closed.open);
    begun.open(response);
  });
  return { ...upstream, begun: begun.opened, closed: closed.opened };
}

describe.each(Object.keys(SETTINGS))("%s,", (setting) => {
  test("a client that closes a stream of Claude's closes the upstream's", async () => {
    const upstream = await endless();
    const { front, strike } = await SETTINGS[setting](upstream, { ...KIND, ...SLOW_TO_GIVE_UP });
    for await (const { delta } of await anthropicOf(front).messages.create({ ...asking(), stream: true })) {
      if (!delta) continue;
      await strike?.();
      break;
    }
    await upstream.closed;
    expect(upstream.requests).toHaveLength(1);
  });

  test("so does one that does not stream, once it has not retried", async () => {
    const upstream = await endless();
    const { front, strike } = await SETTINGS[setting](upstream, { ...KIND, ...SLOW_TO_GIVE_UP });
    const leaving = new AbortController();
    const outcome = anthropicOf(front)
      .messages.create(asking(), { signal: leaving.signal })
      .catch(() => "left");
    await upstream.begun;
    await strike?.();
    leaving.abort();
    await upstream.closed;
    expect([await outcome, upstream.requests.length]).toEqual(["left", 1]);
  });

  test("a client that closes a stream of OpenAI's cancels the background response", async () => {
    const upstream = await background(holding(19));
    const { front, strike } = await SETTINGS[setting](upstream, { ...OPENAI, ...SLOW_TO_GIVE_UP });
    for await (const { delta } of await openaiAt(front).responses.create({ ...ASKING, stream: true })) {
      if (!delta) continue;
      await strike?.();
      break;
    }
    await expect.poll(() => upstream.responses[0].status).toBe("cancelled");
  });
});

test("a client with a key finds its answer when it comes back", async () => {
  const upstream = await endless();
  const proxy = await gateway(upstream, { ...KIND, ...SLOW_TO_GIVE_UP });
  const keyed = anthropicOf(proxy, { defaultHeaders: { "idempotency-key": "key" } });
  for await (const { delta } of await keyed.messages.create({ ...asking(), stream: true })) if (delta) break;
  await expect.poll(() => proxy.runtimes[0].readers.size).toBe(0);
  (await upstream.begun).end(framesOf(closing("end_turn")));
  expect([textIn(await whole(keyed, true)), upstream.requests.length]).toEqual(["Half", 1]);
});

test("a client that times out and retries is given the answer that was under way", async () => {
  const upstream = await endless();
  const proxy = await gateway(upstream, { ...KIND, ...SLOW_TO_GIVE_UP });
  const leaving = new AbortController();
  const client = anthropicOf(proxy);
  const first = client.messages.create(asking(), { signal: leaving.signal }).catch(() => {});
  const response = await upstream.begun;
  leaving.abort();
  await first;
  await expect.poll(() => proxy.runtimes[0].readers.size).toBe(0);
  const retry = client.messages
    .create(asking(), { headers: { "x-stainless-retry-count": "1" } })
    .then(textIn);
  await expect.poll(() => proxy.runtimes[0].readers.size).toBe(1);
  status(200, { content: [{ type: "text", text: "Whole" }], stop_reason: "end_turn" })(response);
  expect([await retry, upstream.requests.length]).toEqual(["Whole", 1]);
});

test("a Stop that an edge reports before its own connection has closed does not wait", async () => {
  vi.useFakeTimers();
  onTestFinished(() => vi.useRealTimers());
  const stored = {
    delivery: JSON.stringify({ state: "lost", by: "client", closed: "for_good" }),
    unreadFor: 0,
  };
  const replica = { store: { runs: { inspect: async () => stored } }, inBackground() {} };
  const stop = vi.fn();
  const abandonTimer = new AbandonTimer(
    replica,
    "run",
    { stopsWithClient: true, streams: true },
    30_000,
    false,
    stop,
  );
  abandonTimer.setHasReader(true);
  abandonTimer.poked();
  abandonTimer.setHasReader(false);
  abandonTimer.readerLeft({ state: "lost", by: "client", edge: { key: "key", patience: 1 } });
  await vi.advanceTimersByTimeAsync(10);
  expect(stop).toHaveBeenCalled();
});

test("a successor starts no leg for a client whose connection the previous replica broke, until it retries", async () => {
  const states = [
    { state: "attached", replica: "a", original: true },
    { state: "lost", by: "gateway" },
    { state: "attached", replica: "c", joiner: "retry" },
  ];
  const inspect = async () => ({ delivery: JSON.stringify(states.shift()), unreadFor: 0 });
  const replica = { id: "b", store: { runs: { inspect } } };
  await new AbandonTimer(
    replica,
    "run",
    { stopsWithClient: true, streams: true },
    30_000,
    true,
  ).clientIsBack();
  expect(states).toEqual([]);
});

test("a pause is not continued for a client that has left", async () => {
  const upstream = await endless();
  const proxy = await gateway(upstream, { ...KIND, ...SLOW_TO_GIVE_UP });
  const leaving = new AbortController();
  const outcome = anthropicOf(proxy)
    .messages.create(asking(), { signal: leaving.signal })
    .catch(() => {});
  const response = await upstream.begun;
  leaving.abort();
  await outcome;
  await expect.poll(() => proxy.runtimes[0].readers.size).toBe(0);
  leg("pause_turn", [saying("a")])(response);
  await logged(proxy, "run ended");
  expect(upstream.requests).toHaveLength(1);
});

test("a successor does not do again what a replica with no Redis has finished and served", async () => {
  let isCutOff = false;
  const upstream = await scripted((response) => {
    isCutOff = true;
    leg("end_turn", [saying("Hi")])(response);
  });
  const store = await redis();
  const env = { ...KIND, THROUGHLINE_ABANDON_AFTER: "2s" };
  const a = await replicaProcess(upstream, await redisBehind(store, () => !isCutOff), env);
  const b = await replicaProcess(upstream, store, env);
  expect(textIn(await whole(anthropicOf(a), true, MAY_PAUSE))).toBe("Hi");
  await logged(b, "run ended");
  expect(upstream.requests).toHaveLength(1);
});

test("a client that leaves with the last event has had a run that completed", async () => {
  const all = [start(), ...blocksOf([saying("Hi")]), ...closing("end_turn")];
  const proxy = await gateway(await scripted((response) => streaming(response).write(framesOf(all))), KIND);
  for await (const { type } of await anthropicOf(proxy).messages.create({ ...asking(), stream: true }))
    if (type === "message_stop") break;
  await expect.poll(() => proxy.logs.find(({ msg }) => msg === "run ended")?.detail).toBe("completed");
});

test("with no Redis, SIGTERM cancels a background response", async () => {
  const hold = holding(19);
  const upstream = await background(hold);
  const proxy = await serving([], {
    ...OPENAI,
    UPSTREAM_URL: upstream.url,
    PORT: "0",
    THROUGHLINE_DRAIN: "0s",
  });
  const outcome = openaiAt(proxy)
    .responses.stream(ASKING)
    .finalResponse()
    .catch(() => "failed");
  await hold.reached;
  const { code } = await proxy.kill("SIGTERM");
  expect([code, await outcome, upstream.responses[0].status]).toEqual([0, "failed", "cancelled"]);
});

test.each(["before", "after"])(
  "a run that Redis has lost is cancelled, %s its driver has noticed",
  async (when) => {
    const [first, second] = [holding(15), holding(19)];
    const upstream = await background({
      beforeEvent: (event) => first.beforeEvent(event) ?? second.beforeEvent(event),
    });
    const store = await redis();
    const proxy = await gateway(upstream, onRedis(store, { ...OPENAI, ...PATIENT }));
    const client = openaiAt(proxy);
    const { data, response } = await client.responses.create({ ...ASKING, stream: true }).withResponse();
    const events = data[Symbol.asyncIterator]();
    while ((await events.next()).value.sequence_number < 14);
    await store.client.flushall();
    if (when === "after") {
      first.release();
      await logged(proxy, "the store no longer takes this run's writes");
    }
    const { status } = await client.responses.cancel(response.headers.get("x-throughline-response-id"));
    expect([status, upstream.responses[0].status]).toEqual(["cancelled", "cancelled"]);
  },
);

describe("a Supervisor's run starts no new leg for a client that has left", () => {
  async function leftAtCheckpoint(env = {}, request = ask(), strike = () => {}) {
    const [upstream, store] = [await simulator(), await redis()];
    const [a, b] = await Promise.all(
      [0, 1].map(() => gateway(upstream, onRedis(store, { ...SLOW_TO_GIVE_UP, ...env }))),
    );
    const hold = upstream.hold(at.delta(1));
    const answer = await a.start(request);
    await hold.reached;
    answer.leave();
    await expect.poll(() => a.runtimes[1].readers.size).toBe(0);
    strike(a.runtimes[1].replica.store);
    hold.release();
    await logged(a, "checkpoint");
    // A whole run of another client's passes meanwhile.
    await a.post(ask("Other?"));
    expect(upstream.requests.filter(({ prompt }) => prompt === "Q3?")).toHaveLength(1);
    return { upstream, b, id: answer.id };
  }

  test("until it resumes on any replica", async () => {
    const { upstream, b, id } = await leftAtCheckpoint();
    expect(saidIn((await b.resume(id)).items)).toEqual(upstream.whole());
  });

  test("even if Redis fails to say so when the leg is due", async () => {
    const away = new GatewayError({ code: "store_unavailable", message: "The store is unavailable." });
    const { upstream, b, id } = await leftAtCheckpoint({}, ask(), ({ runs }) => {
      vi.spyOn(runs, "inspect").mockRejectedValueOnce(away);
    });
    expect(saidIn((await b.resume(id)).items)).toEqual(upstream.whole());
  });

  test("or polls once", async () => {
    const { upstream, b, id } = await leftAtCheckpoint();
    await b.retrieve(id);
    await expect.poll(() => upstream.stepsRun().length).toBe(6);
    expect((await ended(b, id)).status).toBe("completed");
  });

  test("or a new turn steers it", async () => {
    const turn = (prompt) => ask(prompt, { conversation: "chat" });
    const { upstream, b, id } = await leftAtCheckpoint({ THROUGHLINE_STEERING: "steer" }, turn("Q3?"));
    expect(saidIn((await b.post(turn("Q4?"))).items)).toEqual(upstream.whole("Q4?"));
    expect((await ended(b, id)).incomplete_details.reason).toBe("steered");
  });
});
