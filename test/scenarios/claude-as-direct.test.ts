/** What is not broken, or cannot be mended, reaches a client of Claude's as it would with no gateway. */
import { connect } from "node:net";
import { text as readAll } from "node:stream/consumers";
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import {
  anthropicOf,
  asking,
  BLOCK_STOP,
  BROKEN,
  behind,
  blocksOf,
  calling,
  closing,
  events,
  failing,
  leg,
  opening,
  post,
  resetAfter,
  saying,
  silentAfter,
  start,
  text,
  textIn,
  thinking,
  whole,
} from "../support/claude.ts";
import { edgeTo } from "../support/edge.ts";
import { gate, status } from "../support/stage.ts";

/** The events that the SDK yields, how its iteration ends, and what its helper makes of the same. */
async function seenBy(server, request = asking()) {
  const client = anthropicOf(server);
  const seen = [];
  const formOf = (error) => error.error ?? error.message;
  const iterate = async () => {
    for await (const event of await client.messages.create({ ...request, stream: true })) seen.push(event);
  };
  return {
    seen,
    failure: await iterate().catch(formOf),
    message: await whole(client, true, request).then(JSON.stringify).catch(formOf),
  };
}

async function expectAsDirect(reply, env = {}) {
  const { upstream, proxy } = await behind(reply, env);
  expect(await seenBy(proxy)).toEqual(await seenBy(upstream));
  expect(upstream.requests).toHaveLength(4);
}

const END = closing("end_turn");

test.each([
  ["sends message_start twice", [start(), start(), ...blocksOf([saying("Hi")]), ...END]],
  ["leaves out a content_block_stop", [start(), ...text("Hi"), ...opening(calling("t"), 1), ...END]],
  [
    "starts a call with no input",
    [start(), ...blocksOf([calling("t").with(0, { type: "tool_use", id: "t" })]), ...END],
  ],
  ["sends deltas with no start", [start(), ...text("Hi").slice(1), BLOCK_STOP, ...END]],
  ["sends no message_start", [...blocksOf([saying("Hi")]), ...END]],
  ["sends message_stop with no message_delta", [start(), ...blocksOf([saying("Hi")]), END[1]]],
  ["numbers its blocks from 1", [start(), ...opening(saying("Hi"), 1), ...END]],
  ["ends in [DONE]", [start(), ...blocksOf([saying("Hi")]), ...END, "data: [DONE]\n\n"]],
  [
    "sends lines that are no events",
    [start(), "hello\n\n", ...text("Hi"), "data: alive\n\n", BLOCK_STOP, ...END],
  ],
  [
    "sends two messages",
    [start(), ...blocksOf([saying("One")]), ...END, start(), ...blocksOf([saying("Two")]), ...END],
  ],
])("a server that %s", (_, all) => expectAsDirect(events(...all)));

test("events that are repeated, dropped, reordered and renumbered come through as they are, from one request", async () => {
  const body = [
    start(),
    ...blocksOf([thinking("Hm"), saying("One ", "two"), calling("t")]),
    closing("tool_use")[0],
  ];
  const CHANGES = {
    repeat: (all, at, to) => all.toSpliced(to, 0, all[at]),
    drop: (all, at) => all.toSpliced(at, 1),
    reorder: (all, at, to) => all.toSpliced(at, 1).toSpliced(to, 0, all[at]),
    renumber: (all, at, to) => ("index" in all[at] ? all.with(at, { ...all[at], index: to % 4 }) : all),
    "end early": (all, at) => all.toSpliced(at, 0, END[1]),
  };
  let reply;
  const { upstream, proxy } = await behind((response) => reply(response));
  const changes = fc.array(fc.tuple(fc.constantFrom(...Object.keys(CHANGES)), fc.nat(), fc.nat()), {
    minLength: 1,
    maxLength: 4,
  });
  await fc.assert(
    fc.asyncProperty(changes, async (chosen) => {
      const changed = chosen.reduce(
        (all, [how, at, to]) => CHANGES[how](all, at % all.length, to % all.length),
        body,
      );
      reply = events(...changed, END[1]);
      upstream.requests.length = 0;
      expect(await seenBy(proxy)).toEqual(await seenBy(upstream));
      expect(upstream.requests).toHaveLength(4);
    }),
    { seed: 22, numRuns: 150 },
  );
});

describe.each([
  ["a thought", opening(thinking("Hm"))],
  ["a call that is not held", opening(calling("t").slice(0, 2)), { THROUGHLINE_HOLD: "none" }],
  ["a stream that cannot be followed", [...text("Hi"), { ...BLOCK_STOP, index: 7 }]],
])("in %s,", (_, begun, env = {}) => {
  test.each(["overloaded_error", "api_error", "invalid_request_error"])(
    "an %s is the upstream's own event",
    (type) =>
      expectAsDirect(
        events(start(), ...begun, { ...failing(type, { details: { why: "load" } }), request_id: "req_1" }),
        env,
      ),
  );

  test.each([
    ["a reset", resetAfter],
    ["an early end", events],
    ["a stall", silentAfter],
  ])("%s is a broken connection, through an edge too", async (_, breaking) => {
    const { upstream, proxy } = await behind(breaking(start(), ...begun), {
      ...env,
      THROUGHLINE_IDLE_TIMEOUT: "300ms",
    });
    const edge = await edgeTo(proxy);
    for (const server of [proxy, edge])
      await expect(whole(anthropicOf(server), true)).rejects.toThrow(BROKEN);
    expect(upstream.requests).toHaveLength(2);
  });
});

test("in a held call, an error that does not pass comes after the held events", () =>
  expectAsDirect(events(start(), ...opening(calling("t").slice(0, 2)), failing("invalid_request_error"))));

test("HTTP/1.0 cannot show a broken connection, so it gets an error event", async () => {
  const { proxy } = await behind(events(start(), ...opening(thinking("Hm"))));
  const body = JSON.stringify(asking("Q", { stream: true }));
  const socket = connect(Number(new URL(proxy.url).port), "127.0.0.1");
  socket.write(`POST /v1/messages HTTP/1.0\r\ncontent-length: ${body.length}\r\n\r\n${body}`);
  expect(await readAll(socket)).toMatch(/thinking_delta.*event: error\ndata: .*upstream_interrupted.*\n\n$/s);
});

test("a stream that breaks after its stop reason is whole", async () => {
  const { client, upstream } = await behind(resetAfter(start(), ...blocksOf([saying("Hi")]), END[0]));
  expect([textIn(await whole(client, true)), upstream.requests.length]).toEqual(["Hi", 1]);
});

test.each([true, false])("an api_error before any block is tried again, with stream: %s", async (streams) => {
  const { client } = await behind(events(start(), failing("api_error")), leg("end_turn", [saying("Hi")]));
  expect(textIn(await whole(client, streams))).toBe("Hi");
});

test("a lasting overload reaches a client that does not stream as 529, whether as a status or as an event", async () => {
  for (const reply of [
    status(529, failing("overloaded_error")),
    events(start(), failing("overloaded_error")),
  ]) {
    const error = await whole((await behind(reply)).client, false).catch((caught) => caught);
    expect([error.status, error.error, error.headers.get("x-should-retry")]).toEqual([
      529,
      failing("overloaded_error"),
      null,
    ]);
  }
});

test.each([true, false])(
  "a status that comes after the commit time is still the client's, with stream: %s",
  async (streams) => {
    const env = { THROUGHLINE_COMMIT_AFTER: "1ms", THROUGHLINE_HEARTBEAT: "1ms" };
    // Two whole requests pass while the first waits, which takes far longer than the commit time.
    let answered = gate();
    const overloaded = status(529, failing("overloaded_error"));
    const { proxy, upstream } = await behind(
      (response, { body }) =>
        body.model === "slow" ? answered.opened.then(() => overloaded(response)) : overloaded(response),
      env,
    );
    for (const server of [proxy, await edgeTo(proxy, env)]) {
      upstream.requests.length = 0;
      const outcome = whole(anthropicOf(server), streams, asking("Q", { model: "slow" })).catch(
        (error) => error.status,
      );
      await expect.poll(() => upstream.requests.length).toBe(1);
      for (const _ of [1, 2]) await whole(anthropicOf(upstream), false).catch(() => {});
      answered.open();
      expect(await outcome).toBe(529);
      answered = gate();
    }
  },
);

test("no idle limit applies to a request that does not stream, be it a run or passed through", async () => {
  const answered = gate();
  const message = status(200, { content: [{ type: "text", text: "Hi" }], stop_reason: "end_turn" });
  const { client, upstream } = await behind(
    (response, { body }) =>
      body.stream
        ? silentAfter(start(), ...opening(thinking("Hm")))(response)
        : answered.opened.then(() => message(response)),
    { THROUGHLINE_IDLE_TIMEOUT: "100ms" },
  );
  const slow = [{}, { "x-throughline-bypass": "true" }].map((headers) =>
    client.messages.create(asking(), { headers }),
  );
  await expect.poll(() => upstream.requests.length).toBe(2);
  // A stream that began later has met the limit twice by now.
  for (const _ of [1, 2]) await expect(whole(client, true)).rejects.toThrow(BROKEN);
  answered.open();
  expect([(await Promise.all(slow)).map(textIn), upstream.requests.length]).toEqual([["Hi", "Hi"], 4]);
});

test("a retry with the same key gets a new attempt after a failure that passes, and the same failure after an action", async () => {
  const broken = resetAfter(start(), ...opening(thinking("Hm")));
  const { client, upstream } = await behind(broken, leg("end_turn", [saying("Hi")]), broken);
  const ask = (key, more) =>
    client.messages.stream(asking("Q", more), { headers: { "idempotency-key": key } }).finalMessage();
  await expect(ask("one")).rejects.toThrow(BROKEN);
  expect(textIn(await ask("one"))).toBe("Hi");
  for (const _ of [1, 2])
    await expect(ask("two", { mcp_servers: [{ name: "shop" }] })).rejects.toThrow(BROKEN);
  expect(upstream.requests).toHaveLength(3);
});

test("a retry after a long silence has whichever answers first: the request that it joined, or its own", async () => {
  const answering = (words) =>
    status(200, { content: [{ type: "text", text: words }], stop_reason: "end_turn" });
  for (const winner of [0, 1]) {
    const responses = [];
    const { proxy } = await behind((response) => responses.push(response), {
      THROUGHLINE_IDLE_TIMEOUT: "2ms",
    });
    const leaving = new AbortController();
    const first = anthropicOf(proxy)
      .messages.create(asking(), { signal: leaving.signal })
      .catch(() => {});
    await expect.poll(() => responses.length).toBe(1);
    leaving.abort();
    await first;
    await expect.poll(() => proxy.runtimes[0].readers.size).toBe(0);
    const retry = anthropicOf(proxy).messages.create(asking(), {
      headers: { "x-stainless-retry-count": "1" },
    });
    await expect.poll(() => responses.length).toBe(2);
    answering(`Answer ${winner}`)(responses[winner]);
    expect(textIn(await retry)).toBe(`Answer ${winner}`);
    await expect.poll(() => responses[1 - winner].destroyed).toBe(true);
  }
});

test("behind a proxy, whose time-out is short, a slow request has its status at the commit time", async () => {
  const responses = [];
  const { proxy } = await behind((response) => responses.push(response), {
    THROUGHLINE_COMMIT_AFTER: "20ms",
  });
  const reply = await post(proxy, asking(), { "x-forwarded-for": "127.0.0.1" });
  await expect.poll(() => responses.length).toBe(1);
  status(200, { content: [{ type: "text", text: "Hi" }], stop_reason: "end_turn" })(responses[0]);
  expect(textIn(await reply.json())).toBe("Hi");
});

test.each([
  ["a start that has a stop reason already", resetAfter(start({ stop_reason: "end_turn" }))],
  ["text that follows a stop reason", events(start(), END[0], ...text("Half"))],
])("a cut after %s is not taken for an ending", async (_, reply) => {
  await expect(whole((await behind(reply)).client, true)).rejects.toThrow(BROKEN);
});

test("a follow-up that doubles its start and breaks leaves the true pause", async () => {
  const { client } = await behind(leg("pause_turn", [saying("a")]), resetAfter(start(), start()));
  expect((await whole(client, true)).stop_reason).toBe("pause_turn");
});

test("a follow-up that goes on counting its blocks, and then cannot be followed, loses no text", async () => {
  const stop = { ...BLOCK_STOP, index: 1 };
  const odd = events(start(), ...opening(saying("b"), 1), stop, stop, ...opening(saying("c"), 2), ...END);
  const { client } = await behind(leg("pause_turn", [saying("a")]), odd);
  expect(textIn(await whole(client, true))).toBe("abc");
});
