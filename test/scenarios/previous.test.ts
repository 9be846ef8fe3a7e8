/** `previous_response_id` with steering off, and the list of a response's input. */
import { describe, expect, test } from "vitest";
import { ask, collect, saidIn, textOf } from "../support/client.ts";
import { fleet, onRedis, PATIENT, redis } from "../support/fleet.ts";
import { bytesInRedis, noise } from "../support/prose.js";
import { at, DONE, done, gateway, message, openaiOf, scripted, simulator } from "../support/stage.ts";

const after = ({ id }, prompt, more) => ask(prompt, { previous_response_id: id, ...more });
const promptsFor = (upstream, prompt) =>
  upstream.requests
    .find((request) => request.prompt === prompt)
    .history.filter(({ role }) => role === "user")
    .map(textOf);

describe.each(["in-process", "Redis"])("with the %s store,", (kind) => {
  async function pair() {
    if (kind === "Redis") return fleet({ steps: 1 });
    const upstream = await simulator({ steps: 1 });
    const a = await gateway(upstream);
    return { upstream, a, b: a };
  }

  test("the history comes with the id, which does not go upstream", async () => {
    const { upstream, a, b } = await pair();
    const second = await b.post(
      after(await a.post(ask("one")), "two", { conversation: "theirs", stream: false }),
    );
    const { history, text } = upstream.requests.at(-1);
    expect(saidIn(history)).toEqual(upstream.whole("one"));
    expect([JSON.parse(text).previous_response_id, JSON.parse(text).conversation]).toEqual([
      undefined,
      "theirs",
    ]);
    expect(second.json.previous_response_id).toMatch(/^resp_tl/);
  });

  test("forks run side by side, and none knows of another", async () => {
    const { upstream, a, b } = await pair();
    const root = await a.post(ask("root"));
    const hold = upstream.hold(at.toolResult(1), 6);
    const starting = [1, 2, 3, 4, 5, 6].map((n) => [a, b][n % 2].start(after(root, `fork ${n}`)));
    await hold.reached;
    const forks = await Promise.all(starting);
    const early = await b.post(after(forks[0], "early"));
    expect([early.status, early.json.error.code]).toEqual([409, "conversation_locked"]);
    expect((await a.retrieve(forks[0].id)).json.throughline.pending_input_count).toBe(0);
    hold.release();
    await Promise.all(forks.map(({ ended }) => ended));
    await a.post(after(await b.post(after(forks[2], "leaf")), "last"));
    expect(promptsFor(upstream, "last")).toEqual(["root", "fork 3", "leaf", "last"]);
  });

  test("a turn that is deleted, refused or not stored takes only its own line with it", async () => {
    const { upstream, a, b } = await pair();
    const root = await a.post(ask("root"));
    const gone = await a.post(after(root, "gone"));
    const child = await a.post(after(gone, "child"));
    const unstored = await a.post(after(root, "unstored", { store: false }));
    await a.post({
      ...after(root, ""),
      input: [
        { role: "user", content: "x" },
        { type: "function_call_output", call_id: "none" },
      ],
    });
    const newest = await a.post(after(root, "newest"));
    for (const { id } of [gone, newest]) await b.delete(id);
    const codes = [gone, child, unstored].map(
      async (turn) => (await b.post(after(turn, "no"))).json.error.code,
    );
    expect(await Promise.all(codes)).toEqual([
      "previous_response_not_found",
      "conversation_history_missing",
      "conversation_history_missing",
    ]);
    await b.post(after(root, "again"));
    expect(promptsFor(upstream, "again")).toEqual(["root", "again"]);
  });

  test("a steering turn that follows a fork has that fork's line alone", async () => {
    const { upstream, a, b } = await pair();
    const root = await a.post(ask("root"));
    await a.post(after(root, "left"));
    await b.post(after(await a.post(after(root, "right")), "next"), { "x-throughline-steering": "steer" });
    expect(promptsFor(upstream, "next")).toEqual(["root", "right", "next"]);
  });

  test("the input can be paged through in either order, while the run is live and after", async () => {
    const { upstream, a, b } = await pair();
    const { responses } = openaiOf(b);
    const first = await a.as("ada").post(ask("one"));
    const hold = upstream.hold(at.toolResult(1));
    const second = await a.as("ada").start(after(first, "two"));
    const list = (query) => collect(responses.inputItems.list(second.id, query));
    const live = await list({ order: "asc", limit: 2 });
    hold.release();
    await second.ended;
    expect(saidIn(live)).toEqual(["one", ...upstream.whole("one"), "two"]);
    expect([live[0].content, new Set(live.map(({ id }) => id)).size]).toEqual([
      [{ type: "input_text", text: "one" }],
      6,
    ]);
    expect(await list({ limit: 4 })).toEqual(live.toReversed());
    expect(saidIn(await collect(responses.inputItems.list(first.id)))).toEqual(["one"]);

    const get = (query, as = "ada") =>
      b.as(as).call("GET", `/v1/responses/${second.id}/input_items/?${query}`);
    expect((await get(`order=ASC&after=${live[0].id}&before=${live[3].id}`)).json).toMatchObject({
      first_id: live[1].id,
      last_id: live[2].id,
      has_more: false,
    });
    const params = ["limit=0", "limit=x", "order=up", "after=none"].map(
      async (query) => (await get(query)).json.error.param,
    );
    expect([await Promise.all(params), (await get("", "eve")).status]).toEqual([
      ["limit", "limit", "order", "after"],
      404,
    ]);
  });

  test("a turn that is deleted between two pages of the input is not listed on the second", async () => {
    const { a, b } = await pair();
    const first = await a.post(ask("one"));
    const second = await a.post(after(first, "two"));
    const get = (query) => b.call("GET", `/v1/responses/${second.id}/input_items?limit=1&${query}`);
    const next = `after=${(await get("")).json.last_id}`;
    expect((await get(next)).status).toBe(200);
    await a.call("DELETE", `/v1/responses/${first.id}`);
    expect((await get(next)).json.error.code).toBe("conversation_history_missing");
  });
});

test("all the pages of a long input read it from Redis once", async () => {
  const upstream = await scripted((response) =>
    response
      .writeHead(200, { "content-type": "text/event-stream" })
      .end(`data: ${JSON.stringify(done(message("Read.")))}\n\ndata: ${DONE}\n\n`),
  );
  const store = await redis();
  const proxy = await gateway(upstream, onRedis(store, PATIENT));
  const texts = Array.from({ length: 1000 }, () => noise(500));
  const { id } = await proxy
    .as("ada")
    .post(ask("", { input: texts.map((content) => ({ role: "user", content })) }));
  const sentBytes = async () =>
    Number(/total_net_output_bytes:(\d+)/.exec(await store.client.info("stats"))[1]);
  const before = await sentBytes();
  const items = await collect(openaiOf(proxy).responses.inputItems.list(id, { order: "asc", limit: 100 }));
  expect(items.map(textOf)).toEqual(texts);
  expect((await sentBytes()) - before).toBeLessThan(2 * texts.join("").length);
});

test("each turn keeps its ancestors' history, though they have expired themselves", async () => {
  const { upstream, store, a } = await fleet({ size: 1, steps: 1 });
  const first = await a.post(ask("one"));
  const second = await a.post(after(first, "two"));
  const [conversation] = await store.client.keys("*:conversation");
  await store.client.del(await store.client.keys(`*:run:${first.id}`));
  await store.client.pexpire(conversation, 60_000);
  await a.post(after(second, "three"));
  expect([promptsFor(upstream, "three"), (await store.client.pttl(conversation)) > 60_000]).toEqual([
    ["one", "two", "three"],
    true,
  ]);
});

test("a chat of 200 turns takes twice the storage of one of 100", async () => {
  const upstream = await scripted((response) =>
    response
      .writeHead(200, { "content-type": "text/event-stream" })
      .end(`data: ${JSON.stringify(done(message(noise(300))))}\n\ndata: ${DONE}\n\n`),
  );
  const store = await redis();
  const proxy = await gateway(upstream, onRedis(store, PATIENT));
  const sizes = [];
  for (let turn = 1, last = {}; turn <= 200; turn++) {
    last = await proxy.post(after(last, noise(100)));
    if (turn % 100 === 0) sizes.push(await bytesInRedis(store));
  }
  expect([upstream.requests.at(-1).body.input.length, sizes[1] / sizes[0] < 2.1]).toEqual([399, true]);
});
