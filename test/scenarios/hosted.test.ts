/** The agent's own calls as `mcp_call` items, and what becomes of the gateway's ids when they come back. */
import { describe, expect, test } from "vitest";
import { ask, ITEM_DONE, textOf } from "../support/client.ts";
import { ended, fleet } from "../support/fleet.ts";
import {
  at,
  call,
  cutAfter,
  DONE,
  delta,
  done,
  gateway,
  LAST_LEG,
  message,
  openaiOf,
  scripted,
  stage,
} from "../support/stage.ts";

const HOSTED = { "x-throughline-tools": "hosted" };
const output = (id, text, more) => ({ type: "function_call_output", call_id: id, output: text, ...more });
const reference = ({ id }) => ({ type: "item_reference", id });
const next = (items) => ({
  input: [{ role: "user", content: "Q3?" }, ...items, { role: "user", content: "Q4?" }],
});
const resultsIn = (items) =>
  items.flatMap(({ type, status, output, error }) => (type === "mcp_call" ? [[status, output, error]] : []));

describe.each(["upstream", "openai"])("in the %s dialect,", (dialect) => {
  const headers = { ...HOSTED, "x-throughline-dialect": dialect };
  const NOTE = expect.stringContaining("interrupted");

  test.each([
    [
      "its output",
      [[done(call("a")), done(output("a", "rows")), ...LAST_LEG]],
      [["completed", "rows", null]],
    ],
    [
      "an output that is no string",
      [[done(call("a")), done(output("a", [{ n: 1 }])), ...LAST_LEG]],
      [["completed", '[{"n":1}]', null]],
    ],
    [
      "a failure",
      [[done(call("a")), done(output("a", "no table", { status: "failed" })), ...LAST_LEG]],
      [["failed", "no table", "no table"]],
    ],
    ["an interruption", [cutAfter(done(call("a"))), LAST_LEG], [["incomplete", NOTE, NOTE]]],
    [
      "the run's failure",
      [[done(call("a")), { type: "error", message: "no" }]],
      [["incomplete", NOTE, NOTE]],
    ],
    [
      "a hand-off with no output",
      [[done(call("a"), { step: 1 }), done(message("sub")), done(message("end"), { step: 2 }), DONE]],
      [["completed", "", null]],
    ],
    ["no result at all", [[done(call("a")), DONE]], [["incomplete", "", expect.any(String)]]],
    [
      "outputs that come at a higher step",
      [
        [
          ...["a", "b"].map((id) => done(call(id), { step: 1 })),
          ...["a", "b"].map((id) => done(output(id, id), { step: 2 })),
          ...LAST_LEG,
        ],
      ],
      [
        ["completed", "a", null],
        ["completed", "b", null],
      ],
    ],
  ])("a call is one item that shows %s", async (_, legs, results) => {
    const proxy = await gateway(await scripted(...legs));
    const answer = await proxy.post(ask(), headers);
    expect([resultsIn(answer.items), resultsIn((await proxy.retrieve(answer.id)).json.output)]).toEqual([
      results,
      results,
    ]);
    expect(answer.text).not.toContain("function_call");
  });

  test.each(["hosted", "hidden"])(
    "%s calls leave no gap in a lifecycle, through a takeover and on replay",
    async (tools) => {
      const { upstream, a, b } = await fleet({ processes: true, lifecycle: "full", steps: 3 });
      upstream.hold(at.toolResult(2));
      const { id } = await (
        await a
          .as("ada")
          .start(ask("Q3?", { background: true }), { ...headers, "x-throughline-tools": tools })
      ).until("last ");
      await a.kill();
      const { output: items } = await ended(b.as("ada"), id);
      const { events } = await b.as("ada").resume(id);
      const places = events.filter(({ type }) => type === ITEM_DONE).map((event) => event.output_index);
      expect(places.toSorted((x, y) => x - y)).toEqual([...places.keys()]);
      expect([
        items.some(({ type }) => type === "mcp_call"),
        items.some(({ type }) => /^function/.test(type)),
      ]).toEqual([tools === "hosted", false]);
      expect((await openaiOf(b).responses.stream({ response_id: id }).finalResponse()).output_text).toContain(
        upstream.whole().at(-1),
      );
    },
  );
});

describe("on the next turn,", () => {
  test.each([
    ["references", reference],
    ["references that leave their type out", ({ id }) => ({ id })],
    ["calls without their outputs", ({ output: _, ...item }) => item],
  ])("%s become what the upstream wrote, on any replica", async (_, sendBack) => {
    const { upstream, a, b } = await fleet({ steps: 3, handOffOutput: true });
    const written = (await a.post()).items.map(({ id, ...item }) => item);
    const { json } = await a.as("ada.1").post(ask("Q3?", { stream: false }), HOSTED);
    await b.as("ada.2").post(next(json.output.map(sendBack)));
    const { history, text } = upstream.requests.find(({ prompt }) => prompt === "Q4?");
    expect(history.slice(1, -1)).toMatchObject(written);
    expect(text).not.toContain("_tl");
  });

  test("a message that the client has edited stays as it sent it, and one that was cut off stays out", async () => {
    const upstream = await scripted(
      cutAfter(done(call("a")), done(output("a", "rows")), delta("Half")),
      LAST_LEG,
    );
    const proxy = await gateway(upstream);
    const [hosted, cut, whole] = (await proxy.post(ask(), HOSTED)).items;
    await proxy.post(next([hosted, reference(hosted), reference(cut), { ...whole, content: "edited" }]));
    expect(
      upstream.requests
        .at(-1)
        .body.input.slice(1, -1)
        .map((item) => item.name ?? textOf(item)),
    ).toEqual(["query", "rows", "edited"]);
  });

  test("an id that has expired, is another caller's or is unknown is 400, and nothing goes upstream", async () => {
    const { upstream, proxy } = await stage({ steps: 1 });
    const [ada, eve] = [proxy.as("ada"), proxy.as("eve")];
    const { id, items } = await ada.post(ask(), HOSTED);
    const { output: _, ...bare } = items[1];
    const refusal = async (client, item) => {
      const { status, json } = await client.post(next([item]));
      return [status, json.error.code, json.error.param];
    };
    const refusals = [await refusal(eve, reference(items[0])), await refusal(eve, bare)];
    for (const other of ["msg_upstream", `${items[0].id}99`, 7])
      refusals.push(await refusal(ada, reference({ id: other })));
    await ada.delete(id);
    refusals.push(await refusal(ada, reference(items[0])), await refusal(ada, bare));
    expect([refusals, upstream.requests.length]).toEqual([
      Array(7).fill([400, "item_not_found", "input"]),
      1,
    ]);

    // What comes back whole needs nothing that is stored.
    expect((await ada.post(next(items))).status).toBe(200);
    expect(upstream.requests.at(-1).history.slice(2, 4)).toMatchObject([
      { type: "function_call", name: "query" },
      { output: items[1].output },
    ]);
  });

  test("references that would make a history past the limit are refused", async () => {
    const upstream = await scripted([done(message("x".repeat(600_000))), DONE]);
    const proxy = await gateway(upstream);
    const [item] = (await proxy.post(ask(), HOSTED)).items;
    const { json } = await proxy.post(
      next(
        Array(5000)
          .fill([reference(item), { role: "user", content: "x" }])
          .flat(),
      ),
    );
    expect([json.error.code, upstream.requests.length]).toEqual(["history_too_large", 1]);
  });
});

test("an unknown reference is quoted as it was sent", async () => {
  const proxy = await gateway(await scripted([]));
  const input = [{ type: "item_reference", id: "réf_日本" }];
  const { json } = await proxy.call("POST", "/v1/responses", { model: "m", input });
  expect(json.error.message).toContain("réf_日本");
});
