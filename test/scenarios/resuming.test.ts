import { once } from "node:events";
import { connect } from "node:net";
import { describe, expect, onTestFinished, test } from "vitest";
import { redisStore } from "../../src/store/redis/store.ts";
import { createLogger } from "../../src/telemetry/log.ts";
import {
  ask,
  clientOf,
  collect,
  DELTA,
  heartbeats,
  INVOCATIONS,
  itemsIn,
  open,
  saidIn,
} from "../support/client.ts";
import { ended, fleet, onRedis, PATIENT, portOf, redis, relay, resumeToEnd } from "../support/fleet.ts";
import {
  at,
  DONE,
  delta,
  done,
  gate,
  gateway,
  message,
  openaiOf,
  scripted,
  simulator,
  sse,
  stage,
  streaming,
} from "../support/stage.ts";

const REQUEST = { model: "agent", input: "Q3?" };

describe.each([
  ["on another replica", (options) => fleet(options)],
  [
    "in one process",
    (options) => stage(options).then(({ upstream, proxy }) => ({ upstream, a: proxy, b: proxy })),
  ],
])("the openai client, %s,", (_, setUp) => {
  test("retrieves, replays, follows and deletes a background run", async () => {
    const { upstream, a, b } = await setUp({});
    const { responses } = openaiOf(b);
    const hold = upstream.hold(at.toolResult(2));
    const { id, status } = await openaiOf(a).responses.create({ ...REQUEST, background: true });
    expect(status).toBe("in_progress");
    expect(JSON.parse((await hold.reached).text)).not.toHaveProperty("background");
    await expect
      .poll(async () => saidIn((await responses.retrieve(id)).output))
      .toEqual(upstream.whole().slice(0, 3));
    await expect(responses.delete(id)).rejects.toMatchObject({ status: 400, code: "run_in_progress" });

    const following = await responses.retrieve(id, { stream: true });
    const helper = responses.stream({ response_id: id }).finalResponse();
    hold.release();
    const events = await collect(following);
    expect([saidIn(itemsIn(events)), saidIn((await helper).output)]).toEqual([
      upstream.whole(),
      upstream.whole(),
    ]);
    expect(await collect(responses.retrieve(id, { stream: true, starting_after: 9 }))).toEqual(
      events.slice(10),
    );
    expect(await responses.retrieve(id)).toMatchObject({ status: "completed", background: true });

    await expect(responses.cancel(id)).rejects.toMatchObject({ status: 400, code: "run_already_ended" });
    await responses.delete(id);
    await expect(responses.retrieve(id)).rejects.toMatchObject({ status: 404 });
  });

  test("cancels a silent run, as often as it likes, and the upstream request closes", async () => {
    const { upstream, a, b } = await setUp({});
    const hold = upstream.hold(at.toolResult(1));
    const answer = await (await a.as("ada").start()).until("function_call");
    for (const _ of [1, 2]) expect((await openaiOf(b).responses.cancel(answer.id)).status).toBe("cancelled");
    await (await hold.reached).closed;
    expect((await answer.ended).error.code).toBe("run_cancelled");
  });

  test("gets the rest, exactly, from every cursor", async () => {
    const { a, b } = await setUp({ steps: 3 });
    const { id, events } = await a.post();
    for (let cursor = -1; cursor <= events.length; cursor++) {
      const rest = await b.resume(id, cursor);
      expect([rest.events, rest.text.endsWith("data: [DONE]\n\n")]).toEqual([events.slice(cursor + 1), true]);
    }
  });
});

test("a reader behind an ingress that cuts every connection rebuilds the whole answer", async () => {
  const { upstream, a, b } = await fleet({ deltaMs: 2 });
  const carried = new Map();
  const cutAfterSome = (chunk, direction, socket) => {
    const before = carried.get(socket) ?? 0;
    if (direction === "up") return true;
    carried.set(socket, before + chunk.length);
    if (before + chunk.length > 1500) socket.end(chunk.subarray(0, Math.max(0, 1500 - before)));
    return before + chunk.length <= 1500;
  };
  const ingress = clientOf((await relay(() => [portOf(a), portOf(b)], cutAfterSome)).url);
  const first = await ingress.start();
  const events = await resumeToEnd(first, ingress);
  expect([saidIn(itemsIn(events)), carried.size > 10]).toEqual([upstream.whole(), true]);
  expect(events).toEqual((await a.resume(first.id)).events);
});

test("a reader on another replica makes itself known to the driver, which then stores deltas sooner", async () => {
  const { upstream, store, a, b } = await fleet();
  const hold = upstream.hold(at.toolResult(1));
  const { id } = await a.start();
  await hold.reached;
  const hints = store.client.duplicate();
  onTestFinished(() => hints.disconnect());
  await hints.psubscribe("*");
  const hint = once(hints, "pmessage");
  await b.startResume(id);
  expect((await hint).slice(1)).toEqual([
    expect.stringContaining(a.logs.find(({ replica }) => replica).replica),
    id,
  ]);
});

describe("wake-ups are only hints:", () => {
  async function cancelAndFollow(upstream, a, b) {
    const hold = upstream.hold(at.toolResult(1), 2);
    const [kept, dropped] = [await a.start(ask("kept")), await a.start(ask("dropped"))];
    await hold.reached;
    const follower = await (await b.startResume(kept.id)).until("function_call");
    expect((await b.cancel(dropped.id)).json.status).toBe("cancelled");
    hold.release();
    expect((await follower.ended).events).toEqual((await kept.ended).events);
    expect(saidIn(follower.items)).toEqual(upstream.whole("kept"));
  }

  test("with none at all, the output is the same", async () => {
    const { upstream, a, b } = await fleet({
      store: await redis(["user default on nopass ~* resetchannels +@all"]),
    });
    await cancelAndFollow(upstream, a, b);
  });

  test("with each three times, the output is the same", async () => {
    const [upstream, server] = [await simulator(), await redis()];
    const thrice = (subscribe) => (name, listener) =>
      subscribe(name, (hint) => [1, 2, 3].map(() => listener(hint)));
    const start = async () => {
      const store = await redisStore(
        { redisUrls: [new URL(server.url)], redisPrefix: "t" },
        createLogger("silent"),
      );
      store.runs.watch = thrice(store.runs.watch.bind(store.runs));
      store.roster.listen = thrice(store.roster.listen.bind(store.roster));
      return gateway(upstream, onRedis(server, PATIENT), { store });
    };
    await cancelAndFollow(upstream, await start(), await start());
  });
});

test("a reader on another replica keeps a foreground run alive, until it leaves too", async () => {
  const env = {
    THROUGHLINE_ABANDON_AFTER: "1500ms",
    THROUGHLINE_HEARTBEAT: "500ms",
    THROUGHLINE_LEASE: "2s",
  };
  const { upstream, a, b } = await fleet({ env });
  const hold = upstream.hold(at.toolResult(1));
  const first = await a.start();
  const second = await b.startResume(first.id);
  first.leave();
  await second.until(heartbeats(7));
  expect(second.error).toBeUndefined();
  second.leave();
  await (await hold.reached).closed;
  expect((await ended(b, first.id)).status).toBe("cancelled");
});

test("a cursor that is no number is refused by name", async () => {
  const { proxy } = await stage();
  const { status, json } = await proxy.resume((await proxy.post()).id, "latest");
  expect([status, json.error.param]).toEqual([400, "starting_after"]);
});

test("a reader that stalls on a 100 MB run holds no growing buffer, and holds nobody up", async () => {
  const begin = gate();
  const upstream = await scripted(async (response) => {
    streaming(response).flushHeaders();
    await begin.opened;
    for (let index = 0; index < 1000; index++) {
      await new Promise((resolve) =>
        response.write(sse({ type: "response.note", text: "x".repeat(100_000) }), resolve),
      );
    }
    response.end(sse(done(message("end")), DONE));
  });
  const proxy = await gateway(upstream, onRedis(await redis(), PATIENT));
  const stalled = await proxy.start();
  stalled.response.pause();
  begin.open();

  expect((await ended(proxy, stalled.id)).status).toBe("completed");
  const [reader] = proxy.runtimes[1].readers.get(stalled.id);
  expect(reader.sink.response.writableLength).toBeLessThan(8_000_000);
  stalled.response.resume();
  await stalled.until((event) => event.sequence_number === 150);
  expect(stalled.events.map((event) => event.sequence_number)).toEqual([...stalled.events.keys()]);
  stalled.leave();
  await expect.poll(() => proxy.runtimes.every((runtime) => runtime.idle)).toBe(true);
});

test("after 1,000 clients have aborted, timers, sockets and subscriptions are back at their baseline", async () => {
  const upstream = await scripted((response, { text }) => {
    if (!text.includes("no headers")) streaming(response).write(sse(delta("a")));
  });
  const store = await redis();
  const start = (env) => gateway(upstream, onRedis(store, { THROUGHLINE_LEASE: "3s", ...env }));
  const [a, b] = [
    await start({ THROUGHLINE_ABANDON_AFTER: "100ms" }),
    await start({ THROUGHLINE_ABANDON_AFTER: "100ms" }),
  ];
  const count = (kind) => process.getActiveResourcesInfo().filter((resource) => resource === kind).length;
  const channels = async () => (await store.client.pubsub("CHANNELS")).length;
  await expect.poll(channels).toBe(2);
  const baseline = { timers: count("Timeout"), sockets: count("TCPSocketWrap") };

  for (let round = 0; round < 10; round++) {
    const clients = Array.from({ length: 34 }, async (_, index) => {
      const body = JSON.stringify(ask(`no headers ${round} ${index}`));
      const early = connect(portOf(a), "127.0.0.1").on("error", () => {});
      early.write(`POST ${INVOCATIONS} HTTP/1.1\r\nhost: x\r\ncontent-length: ${body.length}\r\n\r\n${body}`);
      const writing = await (await a.start(ask(`${round} ${index}`))).until(DELTA);
      const replaying = await (await open(b.url, "GET", `/responses/${writing.id}?stream=true`)).until(DELTA);
      for (const leave of [() => early.destroy(), () => writing.leave(), () => replaying.leave()]) leave();
    });
    await Promise.all(clients);
  }

  await expect
    .poll(() => [a, b].flatMap(({ runtimes }) => runtimes).every((runtime) => runtime.idle))
    .toBe(true);
  await expect.poll(channels).toBe(2);
  await expect.poll(() => count("TCPSocketWrap")).toBeLessThanOrEqual(baseline.sockets);
  // The poll's own timers count too.
  await expect.poll(() => count("Timeout")).toBeLessThanOrEqual(baseline.timers + 3);
});

test("a reader that stops reading without closing is dropped after the idle limit", async () => {
  const event = { type: "response.note", text: "x".repeat(1_000_000) };
  const upstream = await scripted([...Array(30).fill(event), DONE]);
  const proxy = await gateway(upstream, { THROUGHLINE_IDLE_TIMEOUT: "2s", THROUGHLINE_HEARTBEAT: "100ms" });
  (await proxy.start()).response.pause();
  await expect.poll(() => proxy.runtimes[0].idle).toBe(true);
});
