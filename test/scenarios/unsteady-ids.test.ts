/** Agents on Databricks whose events have the right `output_index`, and an id that cannot be trusted. */
import { describe, expect, test } from "vitest";
import { wire } from "../support/background.ts";
import { collect } from "../support/client.ts";
import { DONE, gateway, openaiOf, scripted } from "../support/stage.ts";

const { call, done, lifecycle, message } = wire;

const ASKING = {
  model: "agent",
  input: [{ role: "user", content: "Q" }],
  tools: [{ type: "function", name: "f" }],
};
const TEXT = message("a", "One two three.");
const THOUGHT = { type: "reasoning", id: "r", summary: [] };

/** The message ends after the call has begun, and under its id. */
function underACallsId() {
  const events = lifecycle([TEXT, call("c")]).filter(({ type }) => type !== "response.output_item.done");
  return events.toSpliced(-1, 0, done(0, { ...TEXT, id: "c" }), done(1, call("c")));
}

function withNewIds(events) {
  let ids = 0;
  return JSON.parse(JSON.stringify(events), (key, value) =>
    /^(item_)?id$/.test(key) ? `id_${ids++}` : value,
  );
}

describe.each(["upstream", "openai"])("in the dialect %s, each item comes once if", (dialect) => {
  test.each([
    ["a message ends under a call's id", underACallsId(), ["message", "function_call"]],
    [
      "every event has a new id",
      withNewIds(lifecycle([THOUGHT, TEXT, call("c")])),
      ["reasoning", "message", "function_call"],
    ],
    [
      "every event of a sparse stream has a new id",
      withNewIds([...wire.item(0, TEXT).slice(2, 5), done(0, TEXT)]),
      ["message"],
    ],
  ])("%s", async (_, events, types) => {
    const proxy = await gateway(await scripted([...events, DONE]));
    const client = openaiOf(proxy, { defaultHeaders: { "x-throughline-dialect": dialect } });
    const { output, output_text } = await client.responses.create(ASKING);
    expect([output.map(({ type }) => type), output_text]).toEqual([types, "One two three."]);

    const seen = await collect(client.responses.create({ ...ASKING, stream: true }));
    const ends = seen.filter(({ type }) => type === "response.output_item.done");
    expect(ends.map(({ output_index, item }) => [output_index, item.type])).toEqual([...types.entries()]);
    const deltas = seen.filter(({ type }) => type === "response.output_text.delta");
    expect(new Set(deltas.map(({ output_index }) => output_index)).size).toBe(1);
    if (dialect === "upstream") return;
    const { id } = ends.find(({ item }) => item.type === "message").item;
    expect(new Set(deltas.map(({ item_id }) => item_id))).toEqual(new Set([id]));
    expect(new Set(ends.map(({ item }) => item.id)).size).toBe(types.length);
  });
});
