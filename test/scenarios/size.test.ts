/** What a run takes in Redis, in a poll and in memory. `npm run bench` has the figures. */
import { once } from "node:events";
import { describe, expect, onTestFinished, test } from "vitest";
import { MemoryBudget } from "../../src/runtime/cluster/memory-budget.ts";

import { ask, heartbeats, ITEM_DONE, saidIn, textOf } from "../support/client.ts";
import {
  ended,
  fleet,
  logged,
  onRedis,
  PATIENT,
  redis,
  redisBehind,
  replicaProcess,
} from "../support/fleet.ts";
import { bytesInRedis, noise, prose, SHAPES } from "../support/prose.js";
import { slowLink } from "../support/slow-link.js";
import {
  at,
  call,
  checkpoint,
  DONE,
  done,
  gate,
  gateway,
  LAST_LEG,
  message,
  scripted,
  sse,
  streaming,
} from "../support/stage.ts";

const MB = 1_000_000;
const BACKGROUND = { background: true, stream: false };
const output = (text) => [
  done(call("c")),
  done({ type: "function_call_output", call_id: "c", output: text }),
];
const withRoom = (bytes) => ({ memoryBudget: new MemoryBudget(bytes) });

/** Sends these, and the rest of a good leg once `end` opens. */
const sendsUntil = (end, events) => async (response) => {
  streaming(response).write(sse(...events));
  await end.opened;
  response.end(sse(...LAST_LEG));
};

describe.each(["upstream", "openai"])("in the %s dialect,", (dialect) => {
  test.each(Object.keys(SHAPES))(
    "8 KB in 1,500 %s deltas take at most 4 times that, and replay as they were sent",
    async (shape) => {
      const text = prose(8000);
      const [upstream, store] = [await scripted([...SHAPES[shape](text, 1500), DONE]), await redis()];
      const [a, b] = [
        await gateway(upstream, onRedis(store, PATIENT)),
        await gateway(upstream, onRedis(store, PATIENT)),
      ];
      const answer = await a.post(ask(), { "x-throughline-dialect": dialect });
      expect(await bytesInRedis(store)).toBeLessThanOrEqual(4 * 8000);
      expect([
        (await b.resume(answer.id)).text,
        (await b.retrieve(answer.id)).json.output.map(textOf),
      ]).toEqual([answer.text, [text]]);
    },
  );
});

test("five polls of a long live run on another replica read less than they return, and see what is new", async () => {
  const [more, end] = [gate(), gate()];
  const messages = Array.from({ length: 30 }, (_, n) => SHAPES.sparse(prose(9000, n * 9000), 1500)).flat();
  const upstream = await scripted(async (response) => {
    streaming(response).write(sse(...messages));
    await more.opened;
    response.write(sse(done(message("more"))));
    await end.opened;
  });
  const store = await redis();
  const [a, b] = [
    await gateway(upstream, onRedis(store, PATIENT)),
    await gateway(upstream, onRedis(store, PATIENT)),
  ];
  const answer = await (await a.start()).until(
    ({ sequence_number }) => sequence_number === messages.length - 1,
  );
  const sentByRedis = async () => Number(/total_net_output_bytes:(\d+)/.exec(await store.client.info())[1]);
  const before = await sentByRedis();
  let returned = 0;
  for (let poll = 0; poll < 5; poll++) returned += (await b.retrieve(answer.id)).text.length;
  expect((await sentByRedis()) - before).toBeLessThan(returned);
  more.open();
  await answer.until('"text":"more"');
  expect((await b.retrieve(answer.id)).json.output).toHaveLength(31);
});

test("two runs with a 30 MB tool output each finish on a replica with a 512 MB heap", async () => {
  const text = `€${noise(30 * MB)}`;
  const [upstream, store] = [await scripted([...output(text), ...LAST_LEG]), await redis()];
  const replica = await replicaProcess(upstream, store, {
    ...PATIENT,
    NODE_OPTIONS: "--max-old-space-size=512",
  });
  const answers = await Promise.all(["a", "b"].map((prompt) => replica.post(ask(prompt, { stream: false }))));
  expect(answers.map(({ json }) => [json.status, json.output[1].output === text])).toEqual(
    Array(2).fill(["completed", true]),
  );
});

describe("a replica whose memory is taken", () => {
  test("refuses new runs, has large events wait, and goes on as room comes free", async () => {
    const end = gate();
    const upstream = await scripted(sendsUntil(end, output(noise(3 * MB))));
    const memoryBudget = new MemoryBudget(5 * MB);
    const proxy = await gateway(upstream, {}, { memoryBudget });
    const begin = async (prompt) => (await proxy.start(ask(prompt))).until("function_call");
    const answers = await Promise.all(["a", "b", "c", "d"].map(begin));
    const holding = () => answers.filter(({ items }) => items.length > 1).length;
    await expect.poll(holding).toBeGreaterThan(0);
    const refused = await proxy.post(ask("e"));
    expect([refused.status, refused.json.error.code, holding() < 3]).toEqual([503, "too_many_runs", true]);
    end.open();
    for (const answer of answers)
      expect([(await answer.ended).error, answer.items.length]).toEqual([undefined, 3]);
    await expect.poll(() => memoryBudget.fits(memoryBudget.bytes)).toBe(true);
  });

  test.each([
    ["run_too_large", [...output(noise(2 * MB)), ...output(noise(2 * MB)), ...output(noise(2 * MB))]],
    ["event_too_large", [done({ type: "rows", rows: Array(200_000).fill({}) })]],
  ])("ends a run that it could never hold with %s", async (code, events) => {
    const proxy = await gateway(await scripted([...events, ...LAST_LEG]), {}, withRoom(5 * MB));
    expect((await proxy.post()).error.code).toBe(code);
  });

  test("holds back a leg that starts only then", async () => {
    const [go, written] = [gate(), gate()];
    const upstream = await scripted(
      async (response) => {
        streaming(response).write(sse(done(message("one"))));
        await go.opened;
        response.end(sse(done(checkpoint()), DONE));
      },
      (response) => streaming(response).end(sse(...output(noise(MB / 2)), ...LAST_LEG), written.open),
    );
    const memoryBudget = new MemoryBudget(5 * MB);
    const proxy = await gateway(upstream, { THROUGHLINE_HEARTBEAT: "50ms" }, { memoryBudget });
    const answer = await (await proxy.start(ask(noise(2 * MB)))).until("one");
    const others = [memoryBudget.take(4 * MB), memoryBudget.take(4 * MB)];
    others[0].mayGrow(0);
    go.open();
    await written.opened;
    await answer.until(heartbeats(10));
    expect(answer.text).not.toContain("function_call_output");
    for (const share of others) share.release();
    expect((await answer.ended).items).toHaveLength(4);
  });

  test("counts a reader that waits for room as a reader", async () => {
    const end = gate();
    const [upstream, store] = [await scripted(sendsUntil(end, output(noise(3 * MB)))), await redis()];
    const env = onRedis(store, { THROUGHLINE_ABANDON_AFTER: "1s", THROUGHLINE_HEARTBEAT: "200ms" });
    const memoryBudget = new MemoryBudget(5 * MB);
    const [a, b] = [await gateway(upstream, env), await gateway(upstream, env, { memoryBudget })];
    const first = await (await a.start()).until(({ item }) => item?.output);
    const others = [memoryBudget.take(4 * MB), memoryBudget.take(4 * MB)];
    others[0].mayGrow(0);
    const again = await b.startResume(first.id);
    first.leave();
    await again.until(heartbeats(12));
    for (const share of others) share.release();
    end.open();
    expect([(await again.ended).error, again.items.length]).toEqual([undefined, 3]);
  });

  test("refuses to read a run that it could never hold, however well that deflates", async () => {
    const [upstream, store] = [
      await scripted([...output("row ".repeat(2 * MB)), ...LAST_LEG]),
      await redis(),
    ];
    const [a, b] = [
      await gateway(upstream, onRedis(store, PATIENT)),
      await gateway(upstream, onRedis(store, PATIENT), withRoom(5 * MB)),
    ];
    const { id } = await a.post();
    expect([(await b.retrieve(id)).json.error.code, (await b.resume(id)).error.code]).toEqual([
      "run_too_large",
      "run_too_large",
    ]);
  });

  test("refuses a request that it could not parse", async () => {
    const proxy = await gateway(await scripted(LAST_LEG), {}, withRoom(5 * MB));
    expect((await proxy.post(ask("Q", { custom_inputs: Array(200_000).fill({}) }))).status).toBe(413);
  });
});

describe("a successor", () => {
  test("takes over no more runs than it may drive, and the rest as those end", async () => {
    const { upstream, a, add } = await fleet({ processes: true, size: 1, steps: 1 });
    upstream.hold(at.toolResult(1), 3);
    const ids = await Promise.all(
      ["a", "b", "c"].map(async (prompt) => (await a.post(ask(prompt, BACKGROUND))).id),
    );
    await expect.poll(() => upstream.calls).toHaveLength(3);
    const b = await add({ THROUGHLINE_MAX_RUNS: "1" });
    await a.kill();
    for (const id of ids) expect((await ended(b, id)).status).toBe("completed");
    const story = () => b.logs.flatMap(({ msg }) => (/takeover|run ended/.test(msg) ? msg : []));
    await expect.poll(story).toEqual(Array(3).fill(["takeover", "run ended"]).flat());
  });

  test("keeps a place for the turn that its queued turns wait for", async () => {
    const { upstream, a, add } = await fleet({
      processes: true,
      size: 1,
      steps: 1,
      env: { THROUGHLINE_STEERING: "queue" },
    });
    const hold = upstream.hold(at.toolResult(1));
    const ids = [];
    for (const prompt of "abcde")
      ids.push((await a.post(ask(prompt, { ...BACKGROUND, conversation: "c" }))).id);
    await hold.reached;
    const b = await add({ THROUGHLINE_MAX_RUNS: "1" });
    await a.kill();
    expect((await ended(b, ids.at(-1))).status).toBe("completed");
  });

  async function orphans(count, bytes) {
    const upstream = await scripted(
      ...Array(count).fill(sendsUntil(gate(), output(noise(bytes)))),
      sendsUntil(gate(), []),
    );
    const store = await redis();
    const first = await replicaProcess(upstream, store, { THROUGHLINE_MAX_HISTORY_SIZE: "16MB" });
    const begin = async (_, n) =>
      (await first.start(ask(`${n}`, { background: true }))).until(
        ({ type, item }) => type === ITEM_DONE && item.output,
      );
    const ids = (await Promise.all(Array.from({ length: count }, begin))).map(({ id }) => id);
    await first.kill();
    return { upstream, store, ids };
  }

  test("takes over no more bytes than it can hold", async () => {
    const { upstream, store } = await orphans(2, 3 * MB);
    const small = await gateway(upstream, onRedis(store), withRoom(5 * MB));
    await logged(small, "takeover");
    await logged(await gateway(upstream, onRedis(store)), "takeover");
    expect(small.logs.filter(({ msg }) => msg === "takeover")).toHaveLength(1);
  });

  test.each([
    ["is larger than it can hold", 2 * MB, 0],
    ["has had claim after claim that stored nothing", 20 * MB, 3],
  ])("ends a run without reading it if that %s", async (_, memoryBudget, claims) => {
    const { upstream, store, ids } = await orphans(1, 3 * MB);
    await store.client.hincrby((await store.client.keys("*:run:*"))[0], "epoch", claims);
    const other = await gateway(upstream, onRedis(store), withRoom(memoryBudget));
    await logged(other, "run ended");
    const codes = [(await ended(other, ids[0])).error.code, (await other.resume(ids[0])).error.code];
    expect([codes, upstream.requests.length]).toEqual([["run_too_large", "run_too_large"], 1]);
  });
});

test("a write that takes longer than a lease and a time-out costs no lease, and holds no other run up", async () => {
  const store = await redis();
  const link = await slowLink(store.port, MB);
  onTestFinished(link.close);
  const text = noise(5 * MB);
  const sent = gate();
  const upstream = await scripted((response) => {
    once(streaming(response).end(sse(...output(text), ...LAST_LEG)), "finish").then(sent.open);
  }, LAST_LEG);
  const env = { THROUGHLINE_LEASE: "3s" };
  const [a, b] = [await gateway(upstream, onRedis(link, env)), await gateway(upstream, onRedis(store, env))];
  const large = await a.start(ask("large", { store: false }));
  await sent.opened;
  const small = await a.post(ask("small", { background: true }));
  expect([saidIn(small.items), large.whole]).toEqual([["two"], undefined]);
  expect([(await large.ended).error, large.items[1].output === text]).toEqual([undefined, true]);
  expect([...a.logs, ...b.logs].filter(({ msg, level }) => msg === "takeover" || level === "warn")).toEqual(
    [],
  );
});

test("large writes go on after a failover that closes no connection", async () => {
  const [seen, dead] = [new Set(), new Set()];
  const network = await redisBehind(await redis(), (_, __, socket) => seen.add(socket) && !dead.has(socket));
  const proxy = await gateway(await scripted([...output(noise(MB / 2)), ...LAST_LEG]), onRedis(network));
  await proxy.post();
  for (const socket of seen) dead.add(socket);
  await expect.poll(async () => (await proxy.post(ask("Q", BACKGROUND))).status).toBe(200);
  expect((await proxy.post(ask("large", { background: true }))).items).toHaveLength(3);
});
