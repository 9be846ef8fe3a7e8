/** A stream that does not break is not judged: its client gets what it would get with no gateway. */
import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { ASKING, deltasIn, handWritten, openaiAt, sending, viewOf, wire } from "../support/background.ts";
import { collect } from "../support/client.ts";
import { Core, FIRST_IN_LINE } from "../support/core.ts";
import { DONE, gate, sse, status, streaming } from "../support/stage.ts";

const { call, done, event, lifecycle, message, numbered, response } = wire;

const ITEMS = [
  { type: "reasoning", id: "r", summary: [] },
  message("a", "One two three."),
  message("b", "Four."),
];
const RESULT = { type: "function_call_output", call_id: "call_c", output: "88" };
const STEPS = [message("a", "One moment."), call("c"), RESULT, message("b", "It is 88.")];
/** An agent that relays each call of its model whole. */
const FIRST_CALL = lifecycle(STEPS.slice(0, 2), { id: "model_1" });
const AFTER_IT = [done(undefined, RESULT), ...lifecycle(STEPS.slice(3), { id: "model_2" })];
const AGENT = [...FIRST_CALL, ...AFTER_IT];
/** Also how long a body may linger, if the upstream has not shown that it keeps the response. */
const SHORT_LINGER = { THROUGHLINE_POLL_AFTER: "1s" };
const STAMP = { response_id: "resp_1" };

const ERROR = { type: "error", code: "server_error", message: "Hm." };
const ODD_FRAMES = [
  "not json",
  '{"type":"response.output_text.delta","del',
  '{"trace_id":"t"}',
  '{"type":"response.novel","sequence_number":-1}',
  ERROR,
  { type: "error", error: ERROR },
  event("in_progress", response("in_progress", [], { note: "still here" })),
];

const at = fc.nat(40);
const mutation = fc.oneof(
  fc.tuple(fc.constant("repeat"), at, at),
  fc.tuple(fc.constant("drop"), at),
  fc.tuple(fc.constant("move"), at, at),
  fc.tuple(
    fc.constant("set"),
    at,
    fc.constant("sequence_number"),
    fc.constantFrom(0, 3, 900, 1.5, null, undefined),
  ),
  fc.tuple(fc.constant("set"), at, fc.constant("output_index"), fc.constantFrom(0, 1, 7, undefined)),
  fc.tuple(fc.constant("set"), at, fc.constant("item_id"), fc.constantFrom("a", "new", undefined)),
  fc.tuple(fc.constant("insert"), at, fc.constantFrom(...ODD_FRAMES)),
  fc.tuple(fc.constant("renumber")),
);

/** The stream keeps its last event, so it still ends. Others may be put after that. */
function mutated(original, mutations) {
  let events = numbered(original);
  let ending = events.length - 1;
  const put = (where, one) => {
    const place = where % (events.length + 1);
    events.splice(place, 0, one);
    if (place <= ending) ending++;
  };
  for (const [what, where, one, value] of mutations) {
    const place = where % events.length;
    if (what === "renumber") events = numbered(events);
    else if (what === "insert") put(where % (ending + 1), one);
    else if (what === "repeat") put(one, events[place]);
    else if (what === "set" && typeof events[place] === "object")
      events[place] = { ...events[place], [one]: value };
    else if (what !== "set" && place !== ending) {
      const [taken] = events.splice(place, 1);
      if (place < ending) ending--;
      if (what === "move") put(one, taken);
    }
  }
  return events;
}

/** No request is like another, so none is taken for a retry. */
let questions = 0;

async function framesFrom({ url }) {
  const body = JSON.stringify({ input: `Q${questions++}`, stream: true });
  const reply = await fetch(`${url}/v1/responses`, { method: "POST", headers: { "api-key": "k" }, body });
  return [...(await reply.text()).matchAll(/^data: (.*)$/gm)].map(([, data]) => {
    try {
      // A background response is shown as a foreground one.
      return JSON.parse(data, (key, value) => (key === "background" ? undefined : value));
    } catch {
      return data;
    }
  });
}

test.each([
  ["a background response", lifecycle(ITEMS, { background: true }), []],
  ["a response that ignores the background", lifecycle([...ITEMS, call("c")]), []],
  ["a response with [DONE] after it", lifecycle(ITEMS), [DONE]],
  ["a response that fails", [...lifecycle(ITEMS).slice(0, 9), event("failed", response("failed"))], []],
  ["an agent's lifecycles", AGENT, [DONE]],
  ["a sparse stream", [...wire.item(0, ITEMS[1]).slice(2, 5), done(0, ITEMS[1]), DONE], []],
])(
  "however the events of %s are repeated, dropped, reordered or renumbered, the client gets them from one request",
  async (_, original, trailer) => {
    let events;
    const { upstream, proxy, asked } = await handWritten({ create: (reply) => sending(events)(reply) });
    await fc.assert(
      fc.asyncProperty(fc.array(mutation, { maxLength: 5 }), async (mutations) => {
        events = [...mutated(original, mutations), ...trailer];
        fc.pre(original.at(-1) !== DONE || events.at(-1) === DONE);
        asked.length = 0;
        expect(await framesFrom(proxy)).toEqual(await framesFrom(upstream));
        expect(asked).toEqual(["create", "create"]);
      }),
      { seed: Number(process.env.SEED ?? 22), numRuns: Number(process.env.RUNS ?? 100) },
    );
  },
  120_000,
);

test("deltas that all have the number 0 all arrive, live and in a replay", async () => {
  const events = numbered(lifecycle(ITEMS)).map((one) => (one.delta ? { ...one, sequence_number: 0 } : one));
  const { client } = await handWritten({ create: sending(events) });
  const { data, response } = await client.responses.create({ ...ASKING, stream: true }).withResponse();
  expect(await collect(data)).toEqual(events);
  const id = response.headers.get("x-throughline-response-id");
  expect(await collect(client.responses.retrieve(id, { stream: true }))).toEqual(events);
  expect(await collect(client.responses.retrieve(id, { stream: true, starting_after: 5 }))).toEqual(
    events.slice(6),
  );
});

test("a stray line costs nothing, and an error that has only its frame's name keeps it", async () => {
  const events = numbered(lifecycle(ITEMS));
  const error = 'event: error\ndata: {"message":"Hm."}\n\n';
  const body = `${sse(...events.slice(0, 7))}garbage\n\n${error}${sse(...events.slice(7))}`;
  const { client, direct, asked } = await handWritten({ create: (reply) => streaming(reply).end(body) });
  expect(await viewOf(client)).toEqual(await viewOf(direct));
  expect(await (await client.responses.create({ ...ASKING, stream: true }).asResponse()).text()).toContain(
    error,
  );
  expect(new Set(asked)).toEqual(new Set(["create"]));
});

test("a body that stays open after its terminal event does not keep the client waiting", async () => {
  const { client } = await handWritten({ create: sending(numbered(lifecycle(ITEMS)), "open") }, SHORT_LINGER);
  expect((await client.responses.create(ASKING)).output).toEqual(ITEMS);
});

test("a client that leaves at the terminal event has cancelled nothing", async () => {
  const create = sending(numbered(lifecycle(ITEMS, { background: true })), "open");
  const { client, asked } = await handWritten({ create });
  const { data, response } = await client.responses.create({ ...ASKING, stream: true }).withResponse();
  for await (const { type } of data) if (type === "response.completed") break;
  const id = response.headers.get("x-throughline-response-id");
  await expect
    .poll(async () => (await client.responses.retrieve(id)).status, { timeout: 5000 })
    .toBe("completed");
  expect(asked).toEqual(["create"]);
});

describe("an agent that sends a lifecycle for each call of its model", () => {
  test.each([
    ["an agent server", [...numbered(AGENT, STAMP), DONE]],
    ["a server with no database", [...AGENT, DONE]],
    ["a server that just ends its body", numbered(AGENT)],
  ])("is read to its end from %s", async (_, events) => {
    const { client, direct, asked } = await handWritten({ create: sending(events) });
    expect(await viewOf(client)).toEqual(await viewOf(direct));
    expect(await client.responses.create(ASKING)).toMatchObject({ status: "completed", output: STEPS });
    expect(new Set(asked)).toEqual(new Set(["create"]));
  });

  test("is waited for while its tool runs, for longer than a body may linger", async () => {
    const toolRan = gate();
    const create = async (reply) => {
      streaming(reply).write(sse(...FIRST_CALL));
      await toolRan.opened;
      reply.end(sse(...AFTER_IT));
    };
    const agent = await handWritten({ create }, SHORT_LINGER);
    const answer = agent.client.responses.create(ASKING);
    await expect.poll(() => agent.asked).toEqual(["create"]);
    // This one began later, and ends when its own time to linger is up.
    const other = await handWritten({ create: sending(lifecycle(ITEMS), "open") }, SHORT_LINGER);
    await other.client.responses.create(ASKING);
    toolRan.open();
    expect((await answer).output).toEqual(STEPS);
  });

  test("gives a client that does not stream the items that only a terminal event has listed", async () => {
    const events = AGENT.filter(({ type, item }) => type !== "response.output_item.done" || item === RESULT);
    const { client } = await handWritten({ create: sending(events) });
    expect((await client.responses.create(ASKING)).output).toEqual(STEPS);
  });

  test("gives a message once whose end has a call's id", async () => {
    const [text, used] = STEPS;
    const events = FIRST_CALL.filter(({ type }) => type !== "response.output_item.done");
    events.splice(-1, 0, done(0, { ...text, id: used.id }), done(1, used));
    const { client } = await handWritten({ create: sending([...events, ...AFTER_IT]) });
    const { output } = await client.responses.create(ASKING);
    expect(output.map(({ type }) => type)).toEqual(STEPS.map(({ type }) => type));
  });

  test.each(["stream", "poll"])(
    "is whole by a %s of the server's own id, wherever it is cut",
    async (way) => {
      const events = numbered(AGENT, STAMP);
      let cutAfter;
      const known = (serve) => (reply, url) =>
        (url.pathname.endsWith("/resp_1") ? serve : status(404))(reply, url);
      const rest = (reply, { searchParams }) =>
        sending([...events.slice(Number(searchParams.get("starting_after")) + 1), DONE])(reply);
      const { client } = await handWritten({
        create: (reply) => sending(events.slice(0, cutAfter), cutAfter % 2 ? "reset" : "end")(reply),
        stream: known(way === "stream" ? rest : status(400)),
        poll: known(status(200, { id: "resp_1", status: "completed", output: STEPS })),
      });
      for (cutAfter = 1; cutAfter <= events.length; cutAfter++) {
        const seen = await viewOf(client);
        const items = seen.events.flatMap(({ type, item }) =>
          type === "response.output_item.done" ? item : [],
        );
        expect([deltasIn(seen.events), items, seen.ending], `cut after ${cutAfter}`).toEqual([
          "One moment.It is 88.",
          STEPS,
          "end",
        ]);
        expect(await client.responses.create(ASKING)).toMatchObject({ id: "resp_1", output: STEPS });
      }
    },
  );

  test.each([
    ["is reset while its tool runs", FIRST_CALL, "reset"],
    ["ends after the tool's result", [...FIRST_CALL, AFTER_IT[0]], "end"],
    ["ends in its second lifecycle", AGENT.slice(0, -3), "end"],
  ])("is not passed off as whole if it keeps nothing and %s", async (_, events, how) => {
    const { client } = await handWritten({ create: sending(events, how) });
    expect((await viewOf(client)).ending).toBe("break");
    await expect(client.responses.create(ASKING)).rejects.toThrow("Connection error");
  });
});

test("a response that ends in the client's own call is whole, though its connection is then reset", async () => {
  const { proxy } = await handWritten({ create: sending(FIRST_CALL, "reset") });
  const request = { ...ASKING, tools: [{ type: "function", name: "f" }] };
  expect(await viewOf(openaiAt(proxy), request)).toEqual({ events: FIRST_CALL, ending: "end" });
});

test("a lifecycle that follows a plain answer may take longer than a body may linger", () => {
  const core = new Core({
    env: { UPSTREAM_KIND: "openai" },
    path: "/v1/responses",
    body: { ...ASKING, store: true },
  });
  const events = [...lifecycle(ITEMS), ...lifecycle(ITEMS, { id: "second" }).slice(0, 4)];
  core.step({ is: "arrived", how: "created", place: FIRST_IN_LINE });
  core.step({ is: "prepared", replica: "a" });
  core.step({ is: "stream" });
  for (const one of events) core.step({ is: "frame", data: JSON.stringify(one) });
  core.now += 5000;
  core.step({ is: "woken" });
  expect(core.state.phase).toBe("leg");
});
