import { expect, test } from "vitest";
import { anthropicOf, asking, KIND, leg, post, saying, textIn, whole } from "../support/claude.ts";
import { gateway, scripted, status, streaming } from "../support/stage.ts";

async function behind(...replies) {
  const upstream = await scripted(...replies);
  const proxy = await gateway(upstream, KIND);
  return { upstream, proxy, client: anthropicOf(proxy) };
}

const events =
  (...all) =>
  (response) =>
    streaming(response).end(
      all.map((event) => `event: ${event.type}\r\ndata: ${JSON.stringify(event)}  \r\n\r\n`).join(""),
    );

const start = (more = {}) => ({
  type: "message_start",
  message: {
    id: "msg",
    role: "assistant",
    content: [],
    stop_reason: null,
    usage: { input_tokens: 1 },
    ...more,
  },
});

const text = (words) => {
  const [content_block, delta] = saying(words);
  return [
    { type: "content_block_start", index: 0, content_block },
    { type: "content_block_delta", index: 0, delta },
  ];
};

const STOP = { type: "content_block_stop", index: 0 };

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
      leg("end_turn", [saying(" and half")]),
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
  expect(await reply.text()).toMatch(/event: error\n.*upstream_interrupted/);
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
