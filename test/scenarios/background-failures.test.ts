/** What the gateway mends after a break, and in what form a client learns of what it cannot. */
import { describe, expect, test } from "vitest";
import { ANSWER } from "../../src/simulator/responses/simulator.ts";
import {
  ASKING,
  backgroundStage,
  deltasIn,
  eventsOf,
  handWritten,
  holding,
  isBreak,
  openaiAt,
  sending,
  viewOf,
  wire,
} from "../support/background.ts";
import { Core, FIRST_IN_LINE } from "../support/core.ts";
import { gate, status } from "../support/stage.ts";

const { added, call, done, event, item, lifecycle, message, numbered, response } = wire;

const KEPT = { background: true };
const TEXT = message("a", "One two three.");
const WHOLE = numbered(lifecycle([TEXT], KEPT));
const OPENING = WHOLE.slice(0, 2);
const IN_MID_TEXT = WHOLE.slice(0, 5);

const failed = (error, output = []) => event("failed", response("failed", output, { error }));
const polled = (output) => status(200, response("completed", output, KEPT));
const doneIn = (events) =>
  events.flatMap(({ type, item }) => (type === "response.output_item.done" ? item : []));
const cutCreate = ({ method }) => (method === "POST" ? { cutAfter: 19, how: "reset" } : undefined);

describe("a client that does not stream", () => {
  test.each([
    [{ code: "rate_limit_exceeded", message: "Slow down." }, 429],
    [{ code: "server_error", message: "Oops.", param: null, extra: 1 }, 500],
    [{ code: "server_is_overloaded", message: "Busy." }, 503],
    [{ code: 503, type: "unavailable_error", message: "Loading." }, 503],
    [{ code: "invalid_prompt", message: "No." }, 400],
  ])("gets %j with the status %i, from an event or a failed response", async (error, expected) => {
    const { type: _, extra: __, ...flat } = error;
    for (const last of [failed(error), { type: "error", error }, { type: "error", ...flat }]) {
      const { client } = await handWritten({ create: sending([lifecycle([])[0], last]) });
      const thrown = await client.responses.create(ASKING).catch((thrown) => thrown);
      expect([thrown.status, thrown.error.message]).toEqual([expected, error.message]);
      expect(thrown.headers.get("x-should-retry")).toBe(expected === 400 ? "false" : null);
      if (expected !== 400 && last.error) expect(thrown.error).toMatchObject(error);
    }
  });

  const MCP = { type: "mcp_call", id: "m", name: "send" };
  test.each([
    ["before any output", "/v1", [], 2],
    ["after a text", "/v1", item(0, TEXT), 2],
    ["before a hosted agent's output", "/agents/a", [], 2],
    ["after a hosted agent's text", "/agents/a", item(0, TEXT), 1],
    ["in a call of an MCP tool", "/v1", [added(0, MCP)], 1],
  ])("retries a passing error only if that repeats no action: %s", async (_, path, output, creates) => {
    const broken = numbered([...OPENING, ...output, failed({ code: "server_error", message: "Oops." })]);
    const { proxy, asked } = await handWritten({
      create: (reply) => sending(asked.length > 1 ? WHOLE : broken)(reply),
    });
    const client = openaiAt(proxy, { baseURL: proxy.url + path, maxRetries: 1 });
    const outcome = await client.responses.create(ASKING).catch((error) => error);
    expect([outcome.output_text ?? outcome.status, asked.length]).toEqual([
      creates === 2 ? "One two three." : 400,
      creates,
    ]);
  });
});

test.each([
  ["that keeps nothing", {}, {}],
  ["whose poll says that it failed", KEPT, { stream: status(400), poll: status(200, response("failed")) }],
  ["that refuses every re-attach", KEPT, { stream: status(403), poll: status(403) }],
])("a stream gets the error event of an upstream %s as it came", async (_, fields, handlers) => {
  const error = { type: "error", error: { code: "server_error", message: "Oops.", details: [1] } };
  const create = sending(numbered([...lifecycle([TEXT], fields).slice(0, 5), error]));
  const { client } = await handWritten({ create, ...handlers });
  const { events, ending } = await viewOf(client);
  expect([events.length, ending]).toEqual([5, error.error]);
});

test("an error that is only the connection's is mended", async () => {
  const { client } = await handWritten({
    create: sending([...IN_MID_TEXT, { type: "error", error: { message: "Stream timed out." } }]),
    stream: sending(WHOLE.slice(5)),
  });
  expect(await viewOf(client)).toMatchObject({ events: { length: WHOLE.length }, ending: "end" });
});

describe("an upstream that ignores the background", () => {
  const ignoresBackground = true;

  test("has its break handed over, so that the SDK's retry gets the answer", async () => {
    const fault = (request, index) => (index === 0 ? cutCreate(request) : undefined);
    const { proxy, upstream } = await backgroundStage({ ignoresBackground, fault });
    const { output_text } = await openaiAt(proxy, { maxRetries: 1 }).responses.create(ASKING);
    expect([output_text, upstream.responses.length]).toEqual([ANSWER, 2]);
  });

  test("is not waited for once it is dead", async () => {
    const { client, server, upstream } = await handWritten({
      create: sending(numbered(lifecycle([TEXT])).slice(0, 5), "open"),
    });
    const reading = async () => {
      for await (const { delta } of await client.responses.create({ ...ASKING, stream: true })) {
        if (!delta) continue;
        server.close();
        upstream.cut();
      }
    };
    await expect(reading()).rejects.toSatisfy(isBreak);
  });

  test.each([
    ["is busy", status(503)],
    ["has cancelled the response with its connection", status(200, response("cancelled"))],
  ])("has its break handed over if it %s", async (_, poll) => {
    const create = sending(numbered(lifecycle([TEXT])).slice(0, 5));
    const { client, asked } = await handWritten({ create, poll });
    expect([(await viewOf(client)).ending, asked]).toEqual(["break", ["create", "stream", "poll"]]);
  });

  test.each([
    ["names its response", { ignoresBackground }],
    ["names nothing", { flavour: "agent-server", hasDatabase: false }],
  ])("is stopped at once by a cancel while it is silent, if it %s", async (_, options) => {
    const silent = gate();
    const beforeEvent = ({ delta }) => delta === " in all." && (silent.open() ?? new Promise(() => {}));
    const { client, upstream } = await backgroundStage({ ...options, beforeEvent });
    const { data, response } = await client.responses.create({ ...ASKING, stream: true }).withResponse();
    await Promise.all([silent.opened, data[Symbol.asyncIterator]().next()]);
    const ended = await client.responses.cancel(response.headers.get("x-throughline-response-id"));
    expect(ended.status).toBe("cancelled");
    await expect.poll(() => upstream.responses[0].status).toBe("cancelled");
  });

  test("is mended all the same if it turns out to know the id", async () => {
    const events = numbered(lifecycle([TEXT]));
    const { client } = await handWritten({
      create: sending(events.slice(0, 5), "reset"),
      stream: sending(events.slice(5)),
    });
    expect(await viewOf(client)).toEqual({ events, ending: "end" });
  });
});

describe("an upstream that has confirmed the background", () => {
  test("is asked through many 404s, and then streams again", async () => {
    const fault = (request, index) => (index > 0 && index <= 4 ? { status: 404 } : cutCreate(request));
    const { client, upstream } = await backgroundStage({ fault });
    expect(deltasIn(await eventsOf(client))).toBe(ANSWER);
    expect(upstream.responses.map(({ status }) => status)).toEqual(["completed"]);
  });

  test("has its break handed over once the time for retries is up", async () => {
    const { client } = await backgroundStage(
      { fault: cutCreate, notFoundFor: 60_000 },
      { THROUGHLINE_RETRY_FOR: "300ms" },
    );
    expect((await viewOf(client)).ending).toBe("break");
  });

  test("has its break handed over, and its work cancelled, if it refuses a re-attach", async () => {
    const fault = (request) => (request.method === "GET" ? { status: 403 } : cutCreate(request));
    const { client, upstream } = await backgroundStage({ ...holding(20), fault });
    expect([(await viewOf(client)).ending, upstream.responses[0].status]).toEqual(["break", "cancelled"]);
  });

  test("is whole after a break, though the client has asked for encrypted reasoning", async () => {
    const { client } = await backgroundStage({ fault: cutCreate });
    const events = await eventsOf(client, { ...ASKING, include: ["reasoning.encrypted_content"] });
    expect([deltasIn(events), events.at(-1).type]).toEqual([ANSWER, "response.completed"]);
  });

  test.each([
    ["from its start", WHOLE],
    [
      "with the number 0 on every delta",
      WHOLE.slice(4).map((one) => ({ ...one, ...(one.delta && { sequence_number: 0 }) })),
    ],
  ])("loses and doubles nothing if it streams again %s", async (_, again) => {
    const { client } = await handWritten({
      create: sending(WHOLE.slice(0, 4), "reset"),
      stream: sending(again),
      poll: polled([TEXT]),
    });
    const { events, ending } = await viewOf(client);
    expect([deltasIn(events), doneIn(events), ending]).toEqual(["One two three.", [TEXT], "end"]);
  });

  test("may say that it is in progress in the middle of a text, after a re-attach too", async () => {
    const events = numbered([...IN_MID_TEXT, OPENING[1], ...WHOLE.slice(5)]);
    const { client } = await handWritten({
      create: sending(events.slice(0, 5), "reset"),
      stream: sending(events.slice(5)),
    });
    expect((await eventsOf(client)).map(({ type }) => type)).toEqual(events.map(({ type }) => type));
  });

  test("has a break handed over that follows a doubled delta, since no poll goes on from that", async () => {
    const create = sending([...IN_MID_TEXT, IN_MID_TEXT.at(-1)], "reset");
    const { client } = await handWritten({ create, poll: polled([TEXT]) });
    expect((await viewOf(client)).ending).toBe("break");
    expect((await client.responses.create(ASKING)).output).toEqual([TEXT]);
  });
});

test("Foundry's crash is known on a connection that outlasts it", async () => {
  const { client } = await backgroundStage({ flavour: "foundry", crashAfter: 20 });
  const stream = client.responses.stream(ASKING);
  expect((await stream.finalResponse()).output_text).toBe(ANSWER);
});

describe("where a poll differs from the stream, each thing comes once, wherever the stream is cut:", () => {
  const thought = (id) => ({ type: "reasoning", id, summary: [{ type: "summary_text", text: "Hm, yes." }] });
  const thinking = { output_index: 0, item_id: "r", summary_index: 0 };
  const renamed = { ...call("c"), call_id: "call_final" };
  const search = (call_id) => ({ type: "tool_search_call", id: "s", call_id, arguments: {} });

  test.each([
    ["a part at another index", item(0, TEXT, 1), [TEXT]],
    [
      "a call that ends under another call_id",
      [added(0, { ...call("c"), arguments: "" }), done(0, renamed)],
      [renamed],
    ],
    ["a call that is stored under another call_id", item(0, search("first")), [search("final")]],
    ["a call with no id that stays", item(0, call("c")), [call("d")]],
    [
      "reasoning under another id",
      [
        added(0, { ...thought("r"), summary: [] }),
        { type: "response.reasoning_summary_text.delta", ...thinking, delta: "Hm" },
        { type: "response.reasoning_summary_text.delta", ...thinking, delta: ", yes." },
        done(0, thought("r")),
      ],
      [thought("stored")],
    ],
    ["indexes that begin at 3", item(3, TEXT), [TEXT]],
  ])("%s", async (_, streamed, stored) => {
    const all = numbered([...OPENING, ...streamed]);
    let cutAfter;
    const { client } = await handWritten({
      create: (reply) => sending(all.slice(0, cutAfter), "reset")(reply),
      stream: status(400),
      poll: polled(stored),
    });
    for (cutAfter = OPENING.length + 1; cutAfter <= all.length; cutAfter++) {
      const events = await eventsOf(client);
      const distinct = (key) => new Set(events.flatMap((one) => one[key] ?? [])).size;
      const text = events.map(({ delta = "" }) => delta).join("");
      expect(doneIn(events).map(({ type, status }) => [type, status])).toEqual([
        [stored[0].type, stored[0].status],
      ]);
      expect([distinct("output_index"), distinct("content_index") <= 1]).toEqual([1, true]);
      expect(["", "{}", "Hm, yes.", "One two three."]).toContain(text);
      if (streamed.some(({ delta }) => delta)) expect(text).not.toBe("");
    }
  });
});

test("the upstream's id, its word on storing, and whether it is queued are known as soon as it says them", () => {
  const core = new Core({
    env: { UPSTREAM_KIND: "openai" },
    path: "/v1/responses",
    body: { ...ASKING, store: true },
  });
  const { remote } = core.run.legs;
  const read = (one) => core.step({ is: "frame", data: JSON.stringify(one) });
  core.step({ is: "arrived", how: "created", place: FIRST_IN_LINE });
  core.step({ is: "prepared", replica: "a" });
  core.step({ is: "stream" });
  const [created, started] = numbered([
    event("created", response("queued", [], { store: false })),
    OPENING[1],
  ]);
  read(created);
  expect([remote.response, remote.isQueued]).toEqual([{ id: "resp_1", stored: false }, true]);
  read(started);
  expect(remote.isQueued).toBe(false);
});
