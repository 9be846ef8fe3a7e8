/** The simulated Messages API behind a gateway, and Anthropic's real clients in front of it. */
import { createAnthropic } from "@ai-sdk/anthropic";
import Anthropic from "@anthropic-ai/sdk";
import { generateText, streamText } from "ai";
import { expect, onTestFinished } from "vitest";
import {
  BEFORE_CALLS,
  CALL_INPUTS,
  SHORT_ANSWER,
  startMessagesSimulator,
} from "../../src/simulator/messages/simulator.ts";
import { gateway, scripted, streaming } from "./stage.ts";

export const KIND = { UPSTREAM_KIND: "anthropic" };

export const asking = (content = "Q", more = {}) => ({
  model: "claude",
  max_tokens: 1000,
  messages: [{ role: "user", content }],
  ...more,
});

/** Unlike a plain stream, one with a server tool is stored. */
export const MAY_PAUSE = asking("Q", { tools: [{ type: "web_search_20250305", name: "web_search" }] });

export async function claude(options = {}) {
  const started = await startMessagesSimulator(options);
  onTestFinished(() => started.close());
  return started;
}

export const anthropicOf = ({ url }, options = {}) =>
  new Anthropic({ baseURL: url, apiKey: "ada", maxRetries: 0, ...options });

export async function claudeStage(options = {}, env = {}) {
  const upstream = await claude(options);
  const proxy = await gateway(upstream, { ...KIND, ...env });
  return { upstream, proxy, direct: anthropicOf(upstream), client: anthropicOf(proxy) };
}

export const textIn = ({ content }) => content.map((block) => block.text ?? "").join("");

export const whole = (client, streams, request = asking()) =>
  streams ? client.messages.stream(request).finalMessage() : client.messages.create(request);

/** The number of events in a leg up to the first that has this text. */
export async function eventsThrough(text, leg) {
  const { client, upstream } = await claudeStage();
  await whole(client, true);
  return (
    upstream.requests[leg].sent
      .toString()
      .split("\n\n")
      .findIndex((frame) => frame.includes(text)) + 1
  );
}

export const nextTurn = ({ content }, { messages, ...request } = asking()) => ({
  ...request,
  messages: [...messages, { role: "assistant", content }, { role: "user", content: "Thanks" }],
});

/** The simulator answers this with omitted thinking, a text and two calls. */
export const CALLING = asking("Q", {
  thinking: { type: "adaptive", display: "omitted" },
  tools: ["weather", "time"].map((name) => ({ name, input_schema: { type: "object" } })),
});

/** Checks that `message` is that whole answer, and that the simulator, asked by `direct`, accepts the next turn. */
export async function expectWholeCalls({ content, stop_reason }, direct, request = CALLING) {
  const calls = CALL_INPUTS.map((input, at) => ({ type: "tool_use", name: request.tools[at].name, input }));
  expect([stop_reason, ...content]).toMatchObject([
    "tool_use",
    { type: "thinking" },
    { text: BEFORE_CALLS },
    ...calls,
  ]);
  const results = content
    .slice(2)
    .map(({ id }) => ({ type: "tool_result", tool_use_id: id, content: "Sunny" }));
  const messages = [...request.messages, { role: "assistant", content }, { role: "user", content: results }];
  expect(textIn(await direct.messages.create({ ...request, messages }))).toBe(SHORT_ANSWER);
}

export const post = ({ url }, body, headers = {}, path = "/v1/messages") =>
  fetch(url + path, {
    method: "POST",
    headers: { "x-api-key": "ada", "anthropic-version": "2023-06-01", ...headers },
    body: typeof body === "string" ? body : JSON.stringify(body),
  });

/** A chat through the AI SDK, which sends the earlier turns back in its own way. */
export function aiSdkChat({ url }, streams) {
  const provider = createAnthropic({ baseURL: `${url}/v1`, apiKey: "ada" });
  const tools = {
    web_search: provider.tools.webSearch_20250305(),
    code_execution: provider.tools.codeExecution_20250825(),
  };
  const messages = [];
  return async (content) => {
    messages.push({ role: "user", content });
    const request = { model: provider("claude"), tools, messages, maxRetries: 0, maxOutputTokens: 1000 };
    const result = streams ? streamText(request) : await generateText(request);
    messages.push(...(await result.response).messages);
    return { text: await result.text, usage: await result.usage, finish: await result.finishReason };
  };
}

export async function behind(...replies) {
  const env = typeof replies.at(-1) === "object" ? replies.pop() : {};
  const upstream = await scripted(...replies);
  const proxy = await gateway(upstream, { ...KIND, ...env });
  return { upstream, proxy, client: anthropicOf(proxy) };
}

export const framesOf = (all) =>
  all
    .map((event) => (event.type ? `event: ${event.type}\r\ndata: ${JSON.stringify(event)}  \r\n\r\n` : event))
    .join("");

/** Replies for `scripted`: these events and then the body's end, a reset, or silence. A string is sent as it is. */
export const events =
  (...all) =>
  (response) =>
    streaming(response).end(framesOf(all));
export const resetAfter =
  (...all) =>
  (response) =>
    streaming(response).write(`: open\n\n${framesOf(all)}`, () => response.destroy());
export const silentAfter =
  (...all) =>
  (response) =>
    streaming(response).write(`: open\n\n${framesOf(all)}`);

export const start = (more = {}) => ({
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

/** A block is given as its start and its deltas. */
export const opening = ([content_block, ...deltas], index = 0) => [
  { type: "content_block_start", index, content_block },
  ...deltas.map((delta) => ({ type: "content_block_delta", index, delta })),
];

export const text = (words) => opening(saying(words));
export const BLOCK_STOP = { type: "content_block_stop", index: 0 };
export const blocksOf = (blocks) =>
  blocks.flatMap((block, index) => [...opening(block, index), { ...BLOCK_STOP, index }]);
export const closing = (stop_reason, usage = {}) => [
  { type: "message_delta", delta: { stop_reason }, usage: { output_tokens: 1, ...usage } },
  { type: "message_stop" },
];
export const failing = (type, more = {}) => ({
  type: "error",
  error: { type, message: "It failed.", ...more },
});

export const leg = (stop_reason, blocks, usage = {}) =>
  events(start(), ...blocksOf(blocks), ...closing(stop_reason, usage));

export const thinking = (words) => [
  { type: "thinking", thinking: "", signature: "" },
  { type: "thinking_delta", thinking: words },
  { type: "signature_delta", signature: `signed ${words}` },
];

export const calling = (id, name = "weather", type = "tool_use") => [
  { type, id, name, input: {} },
  { type: "input_json_delta", partial_json: '{"city":' },
  { type: "input_json_delta", partial_json: '"Oslo"}' },
];

export const saying = (...pieces) => [
  { type: "text", text: "" },
  ...pieces.map((text) => ({ type: "text_delta", text })),
];

/** What Anthropic's SDK says of a stream whose connection breaks. */
export const BROKEN = "Connection error.";
