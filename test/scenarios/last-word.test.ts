/** One leg is the upstream's own answer. Over several, each terminal response has the last word on its leg. */
import { describe, expect, test } from "vitest";
import { ask, saidIn } from "../support/client.ts";
import { at, call, checkpoint, DONE, gateway, LAST_LEG, message, scripted, stage } from "../support/stage.ts";

const PLAIN = ask("Q3?", { stream: false });
const STRICT = { "x-throughline-dialect": "openai" };
const BASE = { id: "resp_theirs", object: "response", created_at: 1, model: "m", error: null };
const USAGE = { total_tokens: 5, is_byok: false, cost_details: { upstream: null } };

const reasoning = (id, sealed) => ({ type: "reasoning", id, summary: [], encrypted_content: sealed });
const tools = (id, list) => ({ type: "mcp_list_tools", id, tools: list });
const said = (text, id) => ({
  ...message(text, id),
  status: "completed",
  content: [{ type: "output_text", text, annotations: [] }],
});
const event = (type, more) => ({ type: `response.${type}`, ...more });
const opening = event("created", { response: { ...BASE, status: "in_progress", usage: null } });
const added = (item, output_index) => event("output_item.added", { output_index, item });
const whole = (item, output_index) => [
  added(item, output_index),
  event("output_item.done", { output_index, item }),
];
const terminal = (status, output, more) =>
  event(status, { response: { ...BASE, status, output, usage: USAGE, ...more } });

/** Less what the gateway may change. */
function bare({ sequence_number, response, ...rest }) {
  const { id, throughline, ...kept } = response ?? {};
  return response ? { ...rest, response: kept } : rest;
}

describe.each([
  [
    "items that are finished only at the end",
    [added(tools("t1", []), 0), ...whole(said("one", "m"), 1)],
    [tools("t1", [{ name: "a" }]), said("one", "m")],
  ],
  [
    "an item with another id at the end",
    [...whole(reasoning("r1", "a"), 0), ...whole(said("one", "m"), 1)],
    [reasoning("r2", "a"), said("one", "m")],
  ],
  ["an item that is sealed anew", whole(reasoning("r", "a"), 0), [reasoning("r", "b")]],
  ["a message that is reworded under another id", whole(said("one", "a"), 0), [said("One.", "b")]],
  [
    "a call under another call id",
    whole({ ...call("a"), status: "completed" }, 0),
    [{ ...call("b"), status: "completed" }],
  ],
  ["reasoning that only the end has", whole(said("one", "m"), 0), [reasoning("r", "a"), said("one", "m")]],
  [
    "messages that differ only late",
    [...whole(said(`${"x".repeat(99)}a`, "m"), 0), event("in_progress", { response: BASE })],
    [said(`${"x".repeat(99)}a`, "m"), said(`${"x".repeat(99)}b`, "m2")],
  ],
])("with %s,", (_, streamed, output) => {
  const withoutIds = (items) => items.map(({ id, ...item }) => item);

  test("one leg comes through as it was written", async () => {
    const leg = [opening, ...streamed, terminal("completed", output)];
    const proxy = await gateway(await scripted(leg));
    expect((await proxy.post()).events.map(bare)).toEqual(leg.map(bare));
    expect(bare({ response: (await proxy.post(PLAIN)).json })).toEqual(
      bare({ response: leg.at(-1).response }),
    );
    const strict = await proxy.post(ask(), STRICT);
    expect([withoutIds(strict.terminal.response.output), strict.items.length]).toEqual([
      withoutIds(output),
      output.length,
    ]);
  });

  test("a leg before a checkpoint leaves its last word in the history and the output", async () => {
    const upstream = await scripted(
      [opening, ...streamed, terminal("completed", [...output, checkpoint()])],
      LAST_LEG,
    );
    const answer = await (await gateway(upstream)).post();
    expect(upstream.requests[1].body.input.slice(1, -2)).toEqual(output);
    expect(answer.terminal.response.output.slice(0, -1)).toEqual(output);
    expect(answer.items).toHaveLength(output.length + 1);
  });
});

test.each([[[]], [[{ type: "message", id: "m" }]]])(
  "an answer that the terminal response has as %j is not lost",
  async (output) => {
    const proxy = await gateway(
      await scripted([opening, ...whole(said("one", "m"), 0), terminal("completed", output)]),
    );
    const outputs = [
      (await proxy.post(PLAIN)).json.output,
      (await proxy.post(ask(), STRICT)).terminal.response.output,
    ];
    expect(outputs.map(saidIn)).toEqual([["one"], ["one"]]);
  },
);

test("a terminal response that lists fewer items overwrites none by its position", async () => {
  const streamed = [...whole(said("one", "a"), 0), ...whole(said("two", "b"), 1)];
  const upstream = await scripted(
    [opening, ...streamed, terminal("completed", [said("Two.", "b"), checkpoint()])],
    LAST_LEG,
  );
  await (await gateway(upstream)).post();
  expect(saidIn(upstream.requests[1].body.input)).toEqual(["one", "Two."]);
});

test("a failed response is the upstream's own too", async () => {
  const failed = terminal("failed", [], { error: { code: "busy", message: "No.", retry: true } });
  const { events } = await (await gateway(await scripted([opening, failed]))).post();
  expect(events.map(bare)).toEqual([bare(opening), bare(failed), expect.objectContaining({ code: "busy" })]);
});

test.each([{}, STRICT])(
  "reasoning with no status gains none, so the next turn is accepted (%j)",
  async (headers) => {
    const { upstream, proxy } = await stage({ reasoning: true, steps: 3 });
    const streamed = await proxy.post(ask(), headers);
    const { output } = (await proxy.post(PLAIN, headers)).json;
    const all = [...output, ...streamed.events.flatMap(({ item }) => item ?? [])];
    expect(new Set(all.filter(({ type }) => type === "reasoning").map(({ status }) => status))).toEqual(
      new Set([undefined]),
    );
    const next = await proxy.post({ input: [...ask().input, ...output, ...ask("Q4?").input], stream: true });
    expect(saidIn(next.items)).toEqual(upstream.whole("Q4?"));
  },
);

describe("usage covers every leg of a run that", () => {
  const first = [
    opening,
    ...whole(said("one", "m"), 0),
    terminal("completed", [said("one", "m"), checkpoint()]),
  ];
  const error = { message: "No." };

  test.each([
    ["completes", [terminal("completed", [])], 10],
    ["is incomplete", [terminal("incomplete", [])], 10],
    ["fails", [terminal("failed", [], { error })], 10],
    ["fails after an error event", [{ type: "error", ...error }, terminal("failed", [], { error })], 10],
    ["fails with no terminal event", [{ type: "error", ...error }, DONE], 5],
  ])("%s", async (_, ending, total_tokens) => {
    const proxy = await gateway(await scripted(first, [opening, ...ending]));
    const answer = await proxy.post();
    const usages = [answer.terminal.response.usage, (await proxy.retrieve(answer.id)).json.usage];
    expect(usages).toEqual(Array(2).fill({ ...USAGE, total_tokens }));
  });

  test("is cancelled", async () => {
    const { upstream, proxy } = await stage({ lifecycle: "full" });
    const hold = upstream.hold(at.delta(3));
    const { id } = await proxy.start();
    await hold.reached;
    expect((await proxy.cancel(id)).json.usage.total_tokens).toBe(6);
  });
});
