import { describe, expect, test } from "vitest";
import {
  anthropicOf,
  asking,
  behind,
  events,
  KIND,
  leg,
  post,
  BLOCK_STOP as STOP,
  saying,
  start,
  text,
  textIn,
  whole,
} from "../support/claude.ts";
import { gateway, scripted, status } from "../support/stage.ts";

test.each([true, false])("a later message_delta adds to an earlier one, with stream: %s", async (streams) => {
  const { client } = await behind(
    events(
      start(),
      ...text("Hi"),
      STOP,
      {
        type: "message_delta",
        delta: { stop_reason: "stop_sequence", stop_sequence: "X" },
        usage: { input_tokens: 7 },
      },
      { type: "message_delta", delta: { stop_reason: null }, usage: { output_tokens: 9 } },
      { type: "message_stop" },
    ),
  );
  expect(await whole(client, streams)).toMatchObject({
    stop_reason: "stop_sequence",
    stop_sequence: "X",
    usage: { input_tokens: 7, output_tokens: 9 },
  });
});

test.each(["", "end_turn"])(
  "a stop reason of '%s' before the blocks does not make a cut leg whole",
  async (stop_reason) => {
    const { client } = await behind(
      events(start({ stop_reason }), ...text("Half")),
      leg("end_turn", [saying("Half and half")]),
    );
    expect(textIn(await whole(client, true))).toBe("Half and half");
  },
);

test.each([true, false])(
  "a call that comes whole in a later start ends the turn, with stream: %s",
  async (streams) => {
    const call = { type: "tool_use", id: "a", name: "weather", input: { city: "Oslo" } };
    const { client } = await behind(
      leg("pause_turn", [saying("a")]),
      events(start({ content: [call], stop_reason: "tool_use" }), { type: "message_stop" }),
    );
    expect(await whole(client, streams)).toMatchObject({
      content: [{ text: "a" }, call],
      stop_reason: "tool_use",
    });
  },
);

test.each([
  { output_config: { format: { type: "json_schema" } } },
  { output_format: { type: "json_schema" } },
])("half of a structured output is never followed by a second one: %j", async (format) => {
  const { proxy, upstream } = await behind(
    events(start(), ...text('{"a":')),
    leg("end_turn", [saying('{"a":1}')]),
  );
  const reply = await post(proxy, asking("Q", { ...format, stream: true }));
  await expect(reply.text()).rejects.toThrow("terminated");
  expect(upstream.requests).toHaveLength(1);
});

test("a blank text block is shown, and is not sent back", async () => {
  const empty = [{ type: "text", text: "" }];
  const { client, upstream } = await behind(
    leg("pause_turn", [empty]),
    leg("pause_turn", [saying("a"), saying("\n\n")]),
    leg("end_turn", [saying("b")]),
  );
  expect((await whole(client, true)).content.map((block) => block.text)).toEqual(["", "a", "\n\n", "b"]);
  expect(upstream.requests.map(({ body }) => body.messages[1]?.content)).toEqual([
    undefined,
    undefined,
    [{ type: "text", text: "a" }],
  ]);
});

test("the log grows in step with the blocks that have an unknown delta", async () => {
  const blocks = Array(1000).fill([{ type: "hologram" }, { type: "glow_delta" }]);
  const proxy = await gateway(await scripted(leg("pause_turn", blocks)), {
    ...KIND,
    THROUGHLINE_MAX_LOG_SIZE: "2MiB",
  });
  expect((await whole(anthropicOf(proxy), true)).stop_reason).toBe("pause_turn");
});

test.each([true, false])(
  "a whole message keeps the details of its stop, with stream: %s",
  async (streams) => {
    const ending = { stop_reason: "refusal", stop_details: { type: "refusal", category: "cyber" } };
    const { client } = await behind(
      leg("pause_turn", [saying("a")]),
      status(200, { content: [], ...ending }),
    );
    expect(await whole(client, streams)).toMatchObject(ending);
  },
);

describe.each([true, false])("with stream: %s,", (streams) => {
  const thought = { type: "thinking", thinking: "Hm", signature: "s" };
  const search = (id) => ({ type: "server_tool_use", id, name: "web_search", input: {} });
  const message = (stop_reason, content, more = {}) =>
    status(200, { id: "msg", role: "assistant", content, stop_reason, usage: {}, ...more });

  test("a follow-up leaves out what a model that declined had begun, and the credit for that", async () => {
    const result = { type: "web_search_tool_result", tool_use_id: "a", content: [] };
    const declined = [thought, { type: "tool_use", id: "t", name: "f", input: {} }, search("b")];
    const kept = [search("a"), result, { type: "fallback", to: { model: "other" } }, thought, search("c")];
    const { client, upstream } = await behind(
      message("pause_turn", [...declined, ...kept]),
      message("end_turn", []),
    );
    await whole(client, streams, asking("Q", { fallback_credit_token: "credit" }));
    expect(upstream.requests.map(({ body }) => body.fallback_credit_token)).toEqual(["credit", undefined]);
    expect(upstream.requests[1].body.messages[1].content).toEqual(kept);
  });

  test("the edits of every leg are reported", async () => {
    const edits = (type) => ({ context_management: { applied_edits: [{ type }] } });
    const { client } = await behind(
      message("pause_turn", [search("a")], edits("one")),
      message("pause_turn", [search("b")], edits("two")),
      message("end_turn", []),
    );
    const { context_management } = await whole(client.beta, streams);
    expect(context_management.applied_edits).toEqual([{ type: "one" }, { type: "two" }]);
  });

  test("a stop reason that cuts a call short is kept after a pause too", async () => {
    const torn = [
      { type: "tool_use", id: "t", name: "f", input: {} },
      { type: "input_json_delta", partial_json: '{"a"' },
    ];
    const { client } = await behind(
      message("pause_turn", [search("a")]),
      leg("schema_enforcement_failed", [torn]),
    );
    expect((await whole(client, streams)).stop_reason).toBe("schema_enforcement_failed");
  });
});

test("a request that does not stream goes up, and its reply comes back, byte for byte", async () => {
  const reply =
    '{ "content": [{"type":"fallback"}, {"type":"text","text":"\\u00e9"}],\n"stop_reason": "end_turn", "n": 1.0 }';
  const { proxy, upstream } = await behind(status(200, reply));
  const body = '{ "model":"claude", "fallbacks": [{"model":"other"}], "messages": [] }';
  expect(await (await post(proxy, body, { accept: "application/json" })).text()).toBe(reply);
  expect(upstream.requests).toMatchObject([{ text: body, headers: { accept: "application/json" } }]);
});
