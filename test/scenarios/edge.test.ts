/** An edge whose connection to a living pool breaks. */
import { randomBytes } from "node:crypto";
import { request } from "node:http";
import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, test } from "vitest";
import { ANSWER } from "../../src/simulator/responses/simulator.ts";
import { ASKING, background, deltasIn, eventsOf, openaiAt } from "../support/background.ts";
import { anthropicOf, claude, textIn, whole } from "../support/claude.ts";
import { ask, heartbeats, INVOCATIONS, saidIn } from "../support/client.ts";
import { balancer, edgeTo } from "../support/edge.ts";
import { ended, fleet, logged, onRedis, portOf, redis, relay } from "../support/fleet.ts";
import {
  at,
  DONE,
  done,
  gate,
  gateway,
  message,
  openaiOf,
  scripted,
  simulator,
  sse,
  status,
  streaming,
} from "../support/stage.ts";

async function behindEdge(upstream, env = {}, edgeEnv = {}) {
  const pool = await gateway(upstream, env);
  const network = await balancer([pool]);
  return { upstream, pool, network, edge: await edgeTo(network, edgeEnv) };
}

/** Asks once in peace, and then again with a cut at each of about 40 places. */
async function atEveryCut(network, asks) {
  const first = await asks();
  const size = network.carried;
  const answers = [];
  for (let byte = 0; byte < size - 200; byte += process.env.CUT_EVERY ? 1 : Math.ceil(size / 40)) {
    network.cutAfter = byte;
    answers.push(await asks());
  }
  expect(network.cuts).toBe(answers.length);
  return { first, answers };
}

const withoutIds = (text) => text.replace(/resp_\w+/g, "id").replace(/"(\w+_at)":\d+/g, "$1");

describe("a cut at any byte from the pool", () => {
  test.each([
    ["upstream", true],
    ["openai", true],
    ["upstream", false],
  ])("changes no byte of the %s dialect, with stream: %s", async (dialect, stream) => {
    const unnumbered = (n) => ({ note: n });
    const events = [
      unnumbered(1),
      done(message("one", "m1")),
      unnumbered(2),
      unnumbered(3),
      done(message(":5 end\n", "m2")),
      DONE,
    ];
    const { upstream, pool, network, edge } = await behindEdge(
      await scripted(async (response) => {
        streaming(response);
        for (const event of events)
          await new Promise((resolve) => response.write(sse(event), () => setImmediate(resolve)));
        response.end();
      }),
    );
    const asks = async (to = edge) => {
      const { status, text, whole } = await to.post(ask("Q", { stream }), {
        "x-throughline-dialect": dialect,
      });
      return { status, whole, text: withoutIds(text) };
    };
    const { first, answers } = await atEveryCut(network, asks);
    expect(upstream.requests).toHaveLength(answers.length + 1);
    expect(answers).toEqual(answers.map(() => first));
    expect(first).toEqual(await asks(pool));
  });

  test.each([true, false])("leaves Claude's message whole, streaming: %s", async (streams) => {
    const { upstream, network, edge } = await behindEdge(await claude(), { UPSTREAM_KIND: "anthropic" });
    const { first, answers } = await atEveryCut(network, async () =>
      textIn(await whole(anthropicOf(edge), streams)),
    );
    expect([first.length > 0, ...new Set(answers)]).toEqual([true, first]);
    expect(upstream.requests.filter(({ body }) => body.messages.length === 1)).toHaveLength(
      answers.length + 1,
    );
  });

  test("leaves OpenAI's response whole, and made once", async () => {
    const { upstream, network, edge } = await behindEdge(await background(), { UPSTREAM_KIND: "openai" });
    const { answers } = await atEveryCut(network, async () => deltasIn(await eventsOf(openaiAt(edge))));
    expect([...new Set(answers), upstream.responses.length]).toEqual([ANSWER, answers.length + 1]);
  });

  test("makes one background run, and its polls and resumes are whole too", async () => {
    const { upstream, network, edge } = await behindEdge(await simulator());
    network.cutAfter = 400;
    const { id } = (await edge.post(ask("Q3?", { background: true, stream: false }))).json;
    network.cutAfter = 3000;
    expect(saidIn((await edge.resume(id, 2)).items)).toEqual(upstream.whole());
    network.cutAfter = 400;
    expect((await edge.retrieve(id)).json.status).toBe("completed");
    expect([network.cuts, upstream.stepsRun()]).toEqual([3, [...new Set(upstream.stepsRun())]]);
  });
});

describe("what is not a run", () => {
  test("passes both ways unchanged, and nothing of the edge's goes upstream", async () => {
    const bytes = randomBytes(300_000);
    const { upstream, edge } = await behindEdge(
      await scripted((response) =>
        response.writeHead(502, { "set-cookie": ["a=1", "b=2"] }).end(bytes.toString("hex")),
      ),
    );
    const answer = await edge.call("POST", "/v1/files?a=%20", bytes);
    expect([answer.status, answer.text, answer.headers["set-cookie"]]).toEqual([
      502,
      bytes.toString("hex"),
      ["a=1", "b=2"],
    ]);
    expect(answer.headers).not.toHaveProperty("x-throughline-edge");
    await edge.call("PUT", "/v1/files", "x", { "idempotency-key": "own", "x-throughline-edge": "forged" });
    const [first, second] = upstream.requests;
    expect([first.url, first.bytes.equals(bytes), second.headers["idempotency-key"]]).toEqual([
      "/v1/files?a=%20",
      true,
      "own",
    ]);
    expect(Object.keys(first.headers).filter((name) => /idempotency|throughline/.test(name))).toEqual([]);
  });

  test("is not sent again once it may have arrived, unless it only reads", async () => {
    const { upstream, network, edge } = await behindEdge(await scripted(status(200, { ok: true })));
    network.cutAfter = 0;
    const refused = await edge.call("POST", "/v1/embeddings", {});
    expect([refused.status, refused.json.error.code, upstream.requests.length]).toEqual([
      400,
      "outcome_unknown",
      1,
    ]);
    network.cutAfter = 0;
    expect((await edge.call("GET", "/v1/models")).json).toEqual({ ok: true });
  });

  test("breaks visibly if its reply does", async () => {
    const { network, edge } = await behindEdge(
      await scripted((response) => response.write("x".repeat(2000))),
    );
    network.cutAfter = 1000;
    expect((await edge.call("GET", "/v1/files/a")).whole).toBe(false);
  });

  test("streams an upload that is too large to hold", async () => {
    const arrived = gate();
    const { edge } = await behindEdge(
      await scripted((response, { bytes }) => response.end(String(bytes.length))),
      {},
      { THROUGHLINE_MAX_BODY_SIZE: "1KiB" },
    );
    const upload = request(`${edge.url}/v1/files`, { method: "POST" }, (response) =>
      response.once("data", arrived.open),
    );
    upload.write(Buffer.alloc(3_000_000));
    upload.end(Buffer.alloc(5));
    expect(String(await arrived.opened)).toBe("3000005");
  });

  test("is passed through once if the upstream refuses to make a run of it", async () => {
    const refusal = status(400, { error: { message: "background is not supported", param: "background" } });
    const { upstream, edge } = await behindEdge(await scripted(refusal, status(200, { plain: true })), {
      UPSTREAM_KIND: "openai",
    });
    const answer = await edge.call("POST", "/v1/responses", ASKING);
    expect([answer.json, answer.id, upstream.requests.map(({ body }) => body.background)]).toEqual([
      { plain: true },
      undefined,
      [true, undefined],
    ]);
  });
});

describe("a client", () => {
  test("gets a refusal with the upstream's own status and headers, and the pool's errors as they are", async () => {
    const { upstream, edge } = await behindEdge(
      await scripted(status(503, { message: "busy" }, { "retry-after": "7" })),
    );
    const refused = await edge.post();
    expect([refused.status, refused.headers["retry-after"], refused.json, upstream.requests.length]).toEqual([
      503,
      "7",
      { message: "busy" },
      1,
    ]);
    expect((await edge.post(ask(), { "x-throughline-dialect": "no" })).json.error.param).toBe(
      "x-throughline-dialect",
    );
  });

  test("has its own key honoured, while identical requests without one are runs of their own", async () => {
    const { edge } = await behindEdge(await simulator());
    const idsWith = async (headers) =>
      new Set((await Promise.all([0, 1].map(() => edge.post(ask(), headers)))).map(({ id }) => id));
    expect([(await idsWith({ "idempotency-key": "own" })).size, (await idsWith({})).size]).toEqual([1, 2]);
  });

  test("that leaves ends its run, and an SDK that comes back joins it unless its stream had begun", async () => {
    const { upstream, pool, edge } = await behindEdge(
      await simulator(),
      { THROUGHLINE_ABANDON_AFTER: "2s" },
      { THROUGHLINE_COMMIT_AFTER: "50ms" },
    );
    for (const stream of [false, true]) {
      const hold = upstream.hold(at.delta(1));
      const first = await edge.start(ask("Q3?", { stream }));
      await hold.reached;
      first.leave();
      await expect
        .poll(async () => (await pool.runtimes[0].replica.store.runs.inspect(first.id)).delivery)
        .toContain("closed");
      const second = await edge.start(ask("Q3?", { stream }), { "x-stainless-retry-count": "1" });
      expect(second.id === first.id).toBe(!stream);
      second.leave();
      await (await hold.reached).closed;
      expect((await ended(pool, first.id)).status).toBe("cancelled");
    }
  });

  test("only waits, with heartbeats, while the pool is away for longer than a run may go unread", async () => {
    const { upstream, network, edge } = await behindEdge(
      await simulator(),
      { THROUGHLINE_ABANDON_AFTER: "100ms" },
      { THROUGHLINE_HEARTBEAT: "50ms" },
    );
    const hold = upstream.hold(at.delta(1));
    const answer = await edge.start();
    await hold.reached;
    network.away = true;
    network.cut();
    const arriving = edge.post(ask("later"));
    await answer.until(heartbeats(20));
    network.away = false;
    hold.release();
    expect(saidIn((await answer.ended).items)).toEqual(upstream.whole());
    expect(saidIn((await arriving).items)).toEqual(upstream.whole("later"));
  });

  test("has each loss of the pool logged, also one that follows another with no news between", async () => {
    const { upstream, network, edge } = await behindEdge(await simulator());
    const hold = upstream.hold(at.toolResult(1));
    network.away = true;
    const answer = edge.post({ ...ask(), stream: false });
    await logged(edge, "re-attach");
    network.away = false;
    await hold.reached;
    network.cut();
    hold.release();
    const { id } = (await answer).json;
    expect(edge.logs.filter(({ msg }) => msg === "re-attach").map(({ run }) => run)).toEqual([undefined, id]);
  });

  test("is told when the edge gives up, in whatever way it can still be told", async () => {
    const { upstream, network, edge } = await behindEdge(
      await simulator(),
      {},
      { THROUGHLINE_RETRY_FOR: "300ms", ADMIN_PORT: "0" },
    );
    const hold = upstream.hold(at.delta(1), 2);
    const [stream, plain] = [
      edge.post(),
      openaiOf(edge)
        .responses.create({ model: "agent", input: "Q" })
        .catch((error) => error),
    ];
    await hold.reached;
    network.away = true;
    network.cut();
    expect((await stream).error.code).toBe("pool_unreachable");
    expect(await plain).toMatchObject({ status: 400, code: "pool_unreachable" });
    expect(await (await fetch(`${edge.admin}/metrics`)).text()).toContain(
      "throughline_edge_give_ups_total 2",
    );
  });

  test("gets a 502 that it may retry if the pool was never reached", async () => {
    const pool = await gateway(await simulator());
    await pool.stop();
    const { status, json } = await (await edgeTo(pool, { THROUGHLINE_RETRY_FOR: "0s" })).post();
    expect([status, json.error.message]).toEqual([502, "The edge could not reach the pool (ECONNREFUSED)."]);
  });

  test("gets an error, and no second run, if its run was erased before the edge heard of it", async () => {
    const upstream = await simulator();
    const { pool, network, edge } = await behindEdge(upstream, { THROUGHLINE_RETENTION: "1ms" });
    Object.assign(network, { cutAfter: 0, leavesAfterCut: true });
    const answer = edge.post();
    await logged(pool, "run ended");
    const { run } = pool.logs.find(({ msg }) => msg === "run ended");
    await expect.poll(async () => (await pool.retrieve(run)).status).toBe(404);
    network.away = false;
    expect([(await answer).json.error.code, upstream.stepsRun()]).toEqual([
      "run_log_lost",
      [...new Set(upstream.stepsRun())],
    ]);
  });

  test("that reads slowly holds the pool back, and is not taken for a dead one", async () => {
    const events = Array.from({ length: 40 }, (_, n) => done(message("x".repeat(500_000), `m${n}`)));
    const { edge } = await behindEdge(await scripted([...events, DONE]), { THROUGHLINE_HEARTBEAT: "1s" });
    const answer = await edge.start();
    answer.response.pause();
    await sleep(3500);
    answer.response.resume();
    expect([(await answer.ended).items.length, answer.whole]).toEqual([40, true]);
  });
});

test("with Redis away, a run behind an edge still goes on in its process", async () => {
  const store = await redis();
  await store.stop();
  const { upstream, network, edge } = await behindEdge(await simulator(), onRedis(store));
  network.cutAfter = 3000;
  const answer = await edge.post();
  expect([answer.headers["x-throughline-durable"], saidIn(answer.items), network.cuts]).toEqual([
    "false",
    upstream.whole(),
    1,
  ]);
});

test("a stream whose run was only in another replica's memory is told that it is gone", async () => {
  const upstream = await simulator();
  const hold = upstream.hold(at.toolResult(1));
  const replicas = [await gateway(upstream)];
  const network = await balancer(replicas);
  const answer = await (await (await edgeTo(network)).start()).until("function_call");
  replicas[0] = await gateway(upstream);
  network.cut();
  expect((await answer.ended).error.code).toBe("run_log_lost");
  hold.release();
});

test("a run that Redis could not take is not made again on another replica", async () => {
  const [upstream, away, store] = await Promise.all([simulator(), redis(), redis()]);
  await away.stop();
  const replicas = [await gateway(upstream, onRedis(away))];
  const other = await gateway(upstream, onRedis(store));
  const network = await relay(
    () => replicas.map(portOf),
    (chunk, _, client) => {
      if (!chunk.includes(" run\n") && !chunk.includes("envelope")) return true;
      replicas[0] = other;
      return !client.destroy();
    },
  );
  const { json } = await (await edgeTo(network)).post();
  expect([json.error.code, other.logs.filter(({ run }) => run)]).toEqual(["run_log_lost", []]);
});

test("a run with store: false is kept until the edge has its ending, and no longer", async () => {
  const { upstream, pool, network, edge } = await behindEdge(
    await simulator(),
    { THROUGHLINE_ABANDON_AFTER: "50ms" },
    { THROUGHLINE_HEARTBEAT: "50ms" },
  );
  const hold = upstream.hold(at.done);
  const answer = await edge.start(ask("Q3?", { store: false }));
  await hold.reached;
  await answer.until(heartbeats(1));
  Object.assign(network, { cutAfter: 0, leavesAfterCut: true });
  hold.release();
  await answer.until(heartbeats(10));
  network.away = false;
  expect([saidIn((await answer.ended).items), answer.error]).toEqual([upstream.whole(), undefined]);
  await expect.poll(async () => (await pool.retrieve(answer.id)).status).toBe(404);
});

test("an edge gives up on replies that it cannot read, and says why a pool refuses it", async () => {
  const garbled = await scripted((response) =>
    response.writeHead(200, { "x-throughline-edge": "envelope" }).end("\x1f\x8b\n"),
  );
  expect((await (await edgeTo(garbled, { THROUGHLINE_RETRY_FOR: "300ms" })).post()).json.error.code).toBe(
    "pool_unreachable",
  );

  const upstream = await simulator();
  const replicas = [await gateway(upstream)];
  const network = await balancer(replicas);
  upstream.hold(at.delta(1));
  const answer = await (await (await edgeTo(network)).start()).until('"am "');
  replicas[0] = await gateway(upstream);
  network.cut();
  expect((await answer.ended).error.code).toBe("run_log_lost");
});

test("a stranger who knows a run's id and an edge's key gets nothing of it", async () => {
  const { a } = await fleet({ size: 1 });
  const header = (more) => ({ "x-throughline-edge": `key=0123456789abcdef&patience=1000${more}` });
  const { id } = await a.as("ada").post(ask(), header(""));
  const stranger = a.as("eve");
  expect(
    (await stranger.call("GET", INVOCATIONS, undefined, header(`&run=${id}&position=0.-1`))).status,
  ).toBe(400);
  expect((await stranger.post(ask(), header(`&resent=true&run=${id}`))).status).toBe(400);
  expect((await a.post(ask(), { "x-throughline-edge": "yes" })).json.error.param).toBe("x-throughline-edge");
});

test("an attempt that may make a run without Redis uses no Redis, where a later one could find a second", async () => {
  const { a } = await fleet({ size: 1 });
  const header = (more) => ({ "x-throughline-edge": `key=0123456789abcdef&patience=1000${more}` });
  const durable = await a.post(ask(), header(""));
  const again = await a.post(ask(), header("&volatile=true&resent=true&run=unnamed"));
  const volatile = await a.post(ask(), header("&volatile=true"));
  expect([again.json.error.code, volatile.headers["x-throughline-durable"]]).toEqual([
    "run_log_lost",
    "false",
  ]);
  expect(volatile.id).not.toBe(durable.id);
});
