import { describe, expect, test } from "vitest";
import { ANSWER, SHORT_ANSWER } from "../../src/simulator/messages/simulator.ts";
import {
  aiSdkChat,
  asking,
  behind,
  claudeStage,
  leg,
  nextTurn,
  post,
  saying,
  textIn,
  whole,
} from "../support/claude.ts";
import { collect } from "../support/client.ts";
import { gate, status } from "../support/stage.ts";

/** What a careful client gets when it continues by itself. */
async function byHand(direct) {
  const legs = [await direct.messages.create(asking())];
  while (legs.at(-1).stop_reason === "pause_turn") {
    const messages = [
      ...asking().messages,
      { role: "assistant", content: legs.flatMap((one) => one.content) },
    ];
    legs.push(await direct.messages.create(asking("Q", { messages, container: legs.at(-1).container?.id })));
  }
  const sum = (count) => legs.reduce((total, { usage }) => total + (count(usage) ?? 0), 0);
  const usage = {
    input_tokens: sum((one) => one.input_tokens),
    output_tokens: sum((one) => one.output_tokens),
    server_tool_use: { web_search_requests: sum((one) => one.server_tool_use?.web_search_requests) },
  };
  return { legs: legs.length, content: legs.flatMap((one) => one.content), usage };
}

describe.each([true, false])("with stream: %s,", (streams) => {
  test("Anthropic's SDK gets three legs as one message, and its next turn is accepted", async () => {
    const { client, direct } = await claudeStage();
    const { legs, content, usage } = await byHand(direct);
    const message = await whole(client, streams);
    expect([legs, textIn(message)]).toEqual([3, ANSWER]);
    expect(message).toMatchObject({
      content,
      usage,
      stop_reason: "end_turn",
      container: { id: "container_1" },
    });
    expect(textIn(await whole(client, streams, nextTurn(message)))).toBe(SHORT_ANSWER);
  });

  test("so does the AI SDK", async () => {
    const { proxy, direct } = await claudeStage();
    const { usage } = await byHand(direct);
    const say = aiSdkChat(proxy, streams);
    expect(await say("Q")).toMatchObject({
      text: ANSWER,
      finish: "stop",
      usage: { inputTokens: usage.input_tokens, outputTokens: usage.output_tokens },
    });
    expect((await say("Thanks")).text).toBe(SHORT_ANSWER);
  });

  test.each([
    ["tool_use", asking("use my tool", { tools: [{ name: "weather", input_schema: { type: "object" } }] })],
    ["refusal", asking("refuse")],
    ["max_tokens", asking("Q", { max_tokens: 3 })],
  ])("a stop of %s is the client's, with the upstream's headers", async (stop_reason, request) => {
    const { client, direct, upstream, proxy } = await claudeStage();
    const { id: _, ...expected } = await whole(direct, streams, request);
    expect(await whole(client, streams, request)).toEqual({
      ...expected,
      stop_reason,
      id: expect.any(String),
    });
    expect(upstream.requests).toHaveLength(2);
    const { headers } = await post(proxy, { ...request, stream: streams });
    expect(headers.get("request-id")).toMatch(/^req_/);
    expect(headers.get("anthropic-ratelimit-requests-remaining")).toBe("999");
  });

  test("a turn that pauses too often ends with its true pause, which the client can continue", async () => {
    const { client, direct, upstream } = await claudeStage({}, { THROUGHLINE_MAX_PAUSES: "1" });
    const { content, stop_reason, container } = await whole(client, streams);
    expect([stop_reason, upstream.requests.length]).toEqual(["pause_turn", 2]);
    const messages = [...asking().messages, { role: "assistant", content }];
    const rest = await direct.messages.create(asking("Q", { messages, container: container.id }));
    expect(textIn({ content }) + textIn(rest)).toBe(ANSWER);
  });

  test("a refused first leg is the client's, and a refused follow-up is waited out", async () => {
    const refusal = { status: 529, type: "overloaded_error", headers: { "retry-after": "0" } };
    const { client } = await claudeStage({
      fault: (_, index) => ([0, 2].includes(index) ? refusal : undefined),
    });
    await expect(whole(client, streams)).rejects.toMatchObject({
      status: 529,
      requestID: expect.stringMatching(/^req_/),
    });
    expect(textIn(await whole(client, streams))).toBe(ANSWER);
  });

  test.each([
    ["the token has expired", { status: 401, type: "authentication_error" }, {}],
    ["it is refused for good", { status: 400, type: "invalid_request_error" }, {}],
    ["an outage outlasts the retries", { status: 529 }, { THROUGHLINE_RETRY_FOR: "10ms" }],
    ["it breaks again and again", { cutAt: 10, how: "reset" }, { THROUGHLINE_RETRY_FOR: "10ms" }],
    ["the history is too large", undefined, { THROUGHLINE_MAX_HISTORY_SIZE: "200" }],
    ["the run has had all its legs", undefined, { THROUGHLINE_MAX_LEGS: "1" }],
  ])("the client has the true pause if no follow-up gets through, as %s", async (_, fault, env) => {
    const { client, direct } = await claudeStage(
      { fault: (_, index) => (index > 1 ? fault : undefined) },
      env,
    );
    const { id, ...paused } = await whole(direct, streams);
    expect(await whole(client, streams)).toMatchObject({ ...paused, stop_reason: "pause_turn" });
  });

  test("an upstream that answers with whole messages is continued too", async () => {
    const reply = (stop_reason, content) =>
      status(200, { id: "msg", role: "assistant", content, stop_reason, usage: { output_tokens: 2 } });
    const first = [
      { type: "thinking", thinking: "Hm", signature: "s" },
      { type: "server_tool_use", id: "a", name: "web_search", input: { query: "q" } },
    ];
    const { client } = await behind(
      reply("pause_turn", first),
      reply("end_turn", [{ type: "text", text: "Hi" }]),
    );
    expect(await whole(client, streams)).toMatchObject({
      content: [...first, { text: "Hi" }],
      usage: { output_tokens: 4 },
    });
  });

  test("a block of an unknown type is shown and sent back unchanged", async () => {
    const block = { type: "hologram", data: { depth: [1, 2] } };
    const { client, upstream } = await behind(leg("pause_turn", [[block]]), leg("end_turn", [saying("Hi")]));
    expect((await whole(client, streams)).content).toEqual([block, { type: "text", text: "Hi" }]);
    expect(upstream.requests[1].body.messages[1]).toEqual({ role: "assistant", content: [block] });
  });
});

test("iteration gives one start, dense indexes, one closing delta and one stop", async () => {
  const { client } = await claudeStage();
  const events = await collect(await client.messages.create({ ...asking(), stream: true }));
  const types = events.map(({ type }) => type);
  expect(types.filter((type) => type.startsWith("message"))).toEqual([
    "message_start",
    "message_delta",
    "message_stop",
  ]);
  expect(events.flatMap(({ type, index }) => (type === "content_block_start" ? index : []))).toEqual([
    ...Array(10).keys(),
  ]);
  expect(events.map(({ delta }) => delta?.text ?? "").join("")).toBe(ANSWER);
});

test("a delta of an unknown type goes through, and its block is never rebuilt by guessing", async () => {
  const delta = { type: "glow_delta", glow: 3 };
  const { client, upstream } = await behind(leg("pause_turn", [[{ type: "hologram" }, delta]]));
  const events = await collect(await client.messages.create({ ...asking(), stream: true }));
  expect(events.flatMap((event) => event.delta ?? [])).toEqual([delta, { stop_reason: "pause_turn" }]);
  expect(upstream.requests).toHaveLength(1);
});

test("iterations cover every leg, if any leg lists them", async () => {
  const iterations = [{ type: "compaction", input_tokens: 9, output_tokens: 9 }];
  const { client } = await behind(
    leg("pause_turn", [saying("a")], { iterations }),
    leg("end_turn", [saying("b")]),
  );
  expect((await whole(client, false)).usage).toEqual({
    input_tokens: 2,
    output_tokens: 2,
    iterations: [...iterations, { type: "message", input_tokens: 1, output_tokens: 1 }],
  });
});

test("every leg has the client's own bytes and headers, so that its prompt cache hits", async () => {
  const { upstream, proxy } = await claudeStage();
  const head =
    '{ "temperature" : 1.0,"2":9007199254740993, "1":"\\u00e9", "model":"claude","max_tokens":99,\r\n';
  const messages = ' "messages": [ {"content":"Q", "role":"user"} ';
  const headers = { "anthropic-beta": "some-beta" };
  await (
    await post(proxy, `${head}${messages}], "container": {"skills":[]} }`, headers, "/v1/messages?beta=true")
  ).text();
  expect(upstream.requests[0].text).toBe(`${head}${messages}], "container": {"skills":[]} }`);
  expect(upstream.requests.map(({ text }) => text.startsWith(head + messages))).toEqual([true, true, true]);
  expect(upstream.requests[2]).toMatchObject({
    path: "/v1/messages?beta=true",
    headers,
    body: { container: { skills: [], id: "container_1" } },
  });
});

test.each([
  ["blocks", [{ type: "text", text: "So" }]],
  ["a string", "So"],
])("an assistant message of %s that ends the client's history takes the new blocks", async (_, content) => {
  const { client, upstream } = await behind(leg("pause_turn", [saying("a")]), leg("end_turn", [saying("b")]));
  const messages = [...asking().messages, { role: "assistant", content }];
  expect(textIn(await whole(client, false, asking("Q", { messages })))).toBe("ab");
  expect(upstream.requests[1].body.messages.slice(1)).toEqual([
    { role: "assistant", content: ["So", "a"].map((text) => ({ type: "text", text })) },
  ]);
});

test("other routes, and requests that the client resumes by itself, are passed through", async () => {
  const { client, direct, proxy, upstream } = await claudeStage();
  const { messages, model } = asking();
  const calls = (one) => [
    one.messages.countTokens({ messages, model }),
    one.messages.batches.create({ requests: [] }),
  ];
  expect(await Promise.all(calls(client))).toEqual(await Promise.all(calls(direct)));
  const body = JSON.stringify(asking("Q", { resumption: { type: "enabled" } }));
  expect(await (await post(proxy, body)).json()).toMatchObject({ stop_reason: "pause_turn" });
  expect(upstream.requests.at(-1).text).toBe(body);
});

test("a request of 32 MB is continued, and a larger one is the upstream's to refuse", async () => {
  const { proxy } = await claudeStage();
  expect(textIn(await (await post(proxy, asking("x".repeat(32_000_000)))).json())).toBe(ANSWER);
  const refused = await post(proxy, asking("x".repeat(32 * 1024 * 1024)));
  expect([refused.status, await refused.json()]).toMatchObject([
    413,
    { type: "error", error: { type: "request_too_large" }, request_id: expect.any(String) },
  ]);
});

test("a request that turns resumption off becomes a run", async () => {
  const { client } = await claudeStage();
  expect(textIn(await whole(client, true, asking("Q", { resumption: { type: "disabled" } })))).toBe(ANSWER);
});

test("a silence is filled with pings, and the run is not served by its id", async () => {
  const released = gate();
  const { proxy } = await claudeStage(
    { fault: (_, index) => (index === 1 ? { holdAfter: 0, until: released.opened } : undefined) },
    { THROUGHLINE_HEARTBEAT: "20ms" },
  );
  const reply = await post(proxy, { ...asking(), stream: true });
  let text = "";
  for await (const chunk of reply.body.pipeThrough(new TextDecoderStream())) {
    text += chunk;
    if (text.includes('event: ping\ndata: {"type": "ping"}\n\n')) released.open();
  }
  expect(text).toMatch(/event: message_stop\ndata: .*\n\n$/);
  const id = reply.headers.get("x-throughline-response-id");
  expect((await fetch(`${proxy.url}/v1/responses/${id}`, { headers: { "x-api-key": "ada" } })).status).toBe(
    404,
  );
});
