/** Chat Completions against the simulator, on the pure core or on sockets, and the real clients that read them. */
import { createOpenAI } from "@ai-sdk/openai";
import { ChatOpenAI } from "@langchain/openai";
import { jsonSchema, streamText } from "ai";
import OpenAI from "openai";
import { expect, onTestFinished } from "vitest";
import { startChatSimulator } from "../../src/simulator/chat/simulator.ts";
import { collect } from "./client.ts";
import { eventsIn, everyEvent, playRun, remembering, served } from "./whole-run.ts";

const PARAMETERS = { type: "object", properties: { city: { type: "string" } } };

export const TEXT_ONLY = {
  model: "qwen",
  messages: [{ role: "user", content: "Q" }],
  stream: true,
  stream_options: { include_usage: true },
};
export const WITH_CALLS = {
  ...TEXT_ONLY,
  tools: [{ type: "function", function: { name: "weather", parameters: PARAMETERS } }],
};

export async function chatSimulator(options = {}) {
  const started = await startChatSimulator(options);
  onTestFinished(() => started.close());
  return started;
}

export const chatAt = ({ url }, options = {}) =>
  new OpenAI({ baseURL: `${url}/v1`, apiKey: "ada", maxRetries: 0, ...options }).chat.completions;

export const chatRun = (body, { kind = "vllm", hold = "auto", viaEdge = false, path, env } = {}) => ({
  env: { UPSTREAM_KIND: kind, THROUGHLINE_HOLD: hold, ...env },
  path: path ?? "/v1/chat/completions",
  headers: { authorization: "Bearer ada" },
  body,
  spec: { streams: true, viaEdge },
});

/**
 * Returns `play`, which runs a request on the pure core with one fault for each of its first legs.
 * `{ how, after }` breaks a leg after so many chunks, and any other member is a fault of the simulator's.
 * `how` is `abort`, `overload`, or one of the endings of `whole-run.ts`.
 */
export async function chatModel(switches = {}) {
  const fault = ({ path }) => JSON.parse(new URL(path, "http://a").searchParams.get("fault"));
  const ask = remembering(served(await chatSimulator({ ...switches, fault, keepsRequests: false })));

  async function replyTo(request, leg, { how, after, ...others } = {}) {
    const told = { abort: { abortAfter: after }, overload: { errorAfter: after } }[how];
    // With the leg's number in its path, a leg that is sent again gets a new id.
    const query = encodeURIComponent(JSON.stringify({ leg, ...told, ...others }));
    const reply = await ask({ ...request, path: `${request.path}?fault=${query}` });
    if (!how || told) return reply;
    return { ...reply, bytes: reply.bytes.subarray(0, everyEvent(reply.bytes)[after]), ending: how };
  }

  return async function play(body, faults = [], options = {}) {
    const legs = [];
    const viaEdge = faults.some(({ how }) => how === "death");
    const run = await playRun(chatRun(body, { viaEdge, ...options }), async (request) => {
      legs.push(await replyTo(request, legs.length, faults[legs.length]));
      return legs.at(-1);
    });
    return { ...run, legs, bodies: run.requests.map(({ text }) => JSON.parse(text)) };
  };
}

/** What these chunks say, whether they are a whole answer or not. */
export function saidIn(chunks) {
  const deltas = chunks.flatMap(({ choices = [] }) => choices.map(({ delta }) => delta));
  const calls = [];
  for (const piece of deltas.flatMap(({ tool_calls = [] }) => tool_calls))
    calls[piece.index] = (calls[piece.index] ?? "") + piece.function.arguments;
  const joined = (key) => deltas.map((delta) => delta[key] ?? "").join("");
  return { reasoning: joined("reasoning_content"), text: joined("content"), calls };
}

/** Checks that a stream is one completion, with one id, role, finish and `[DONE]`, and returns what it says. */
export function answerIn({ text, breaks = false }) {
  const chunks = eventsIn({ text: text.replace(/^:.*/gm, "") });
  const choices = chunks.flatMap((chunk) => chunk.choices);
  const placesOf = (has) => choices.flatMap((choice, at) => (has(choice) ? at : []));
  expect({
    breaks,
    ids: new Set(chunks.map(({ id, created }) => `${id} ${created}`)).size,
    roles: placesOf(({ delta }) => delta.role),
    finishes: placesOf(({ finish_reason }) => finish_reason),
    afterDone: text.split("data: [DONE]").slice(1),
  }).toEqual({ breaks: false, ids: 1, roles: [0], finishes: [choices.length - 1], afterDone: ["\n\n"] });
  const usages = chunks.filter(({ usage }) => usage).length;
  return { ...saidIn(chunks), finish: choices.at(-1).finish_reason, usages };
}

const [apiKey, baseURL] = ["ada", "http://gateway.test/v1"];
const NOWHERE = { url: "http://gateway.test" };

/** Each asks for `WITH_CALLS` through `fetch`, and returns what its user gets. Some drop reasoning. */
export const CLIENTS = {
  "openai, iterating": async (fetch) => saidIn(await collect(chatAt(NOWHERE, { fetch }).create(WITH_CALLS))),

  async "openai's stream helper"(fetch) {
    const { content, tool_calls } = await chatAt(NOWHERE, { fetch }).stream(WITH_CALLS).finalMessage();
    return { text: content, calls: tool_calls.map((call) => call.function.arguments) };
  },

  async "the AI SDK"(fetch) {
    const { fullStream } = streamText({
      model: createOpenAI({ apiKey, baseURL, fetch }).chat("qwen"),
      prompt: "Q",
      tools: { weather: { inputSchema: jsonSchema(PARAMETERS) } },
      maxRetries: 0,
      onError() {},
    });
    const parts = await collect(fullStream);
    const ofType = (name) => parts.filter(({ type }) => type === name);
    for (const { error } of ofType("error")) throw error;
    const texts = ofType("text-delta").map(({ text }) => text);
    return { text: texts.join(""), calls: ofType("tool-call").map(({ input }) => JSON.stringify(input)) };
  },

  async LangChain(fetch) {
    const model = new ChatOpenAI({ model: "qwen", apiKey, maxRetries: 0, configuration: { baseURL, fetch } });
    const chunks = await collect(model.bindTools(WITH_CALLS.tools).stream("Q"));
    const { text, tool_calls, additional_kwargs } = chunks.reduce((sum, chunk) => sum.concat(chunk));
    const calls = tool_calls.map(({ args }) => JSON.stringify(args));
    return { reasoning: additional_kwargs.reasoning_content, text, calls };
  },
};
