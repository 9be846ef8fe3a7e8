/**
 * The real SDKs, with their default retries. Each `open` returns a chat: `say(words)` takes one turn and
 * returns `{ texts, calls, inputTokens }`. After a tool call, the next turn sends its result instead.
 */
import { createAnthropic } from "@ai-sdk/anthropic";
import { createOpenAI } from "@ai-sdk/openai";
import Anthropic from "@anthropic-ai/sdk";
import { HumanMessage, ToolMessage } from "@langchain/core/messages";
import { ChatOpenAI } from "@langchain/openai";
import { Agent, tool as agentTool, OpenAIProvider, Runner } from "@openai/agents";
import { generateText, jsonSchema, streamText } from "ai";
import OpenAI from "openai";
import { MODEL as model, TOOL } from "../tasks.js";

const apiKey = "a-made-up-key";
const RESULT = "580.03";
const SCHEMA = { type: "object", properties: {}, required: [], additionalProperties: true };
const FUNCTION = { type: "function", name: TOOL.name, parameters: SCHEMA, strict: false };
const CHAT_FUNCTION = { type: "function", function: { name: TOOL.name, parameters: SCHEMA } };

globalThis.AI_SDK_LOG_WARNINGS = false;

const ofType = (list, type) => list.filter((entry) => entry.type === type);

async function collect(stream) {
  const all = [];
  for await (const entry of await stream) all.push(entry);
  return all;
}

/** Continues a pause itself, as Anthropic's documentation says to. */
function anthropic(streams) {
  return ({ url, fetch, signal, scale, onCall }) => {
    const client = new Anthropic({ baseURL: url, apiKey, fetch });
    client.timeout /= scale;
    client.streamIdleTimeout /= scale;
    const messages = [];
    const tools = [
      { name: TOOL.name, input_schema: SCHEMA },
      { type: "web_search_20250305", name: "web_search" },
    ];
    let calls = [];
    return async (words) => {
      const results = calls.map(({ id }) => ({ type: "tool_result", tool_use_id: id, content: RESULT }));
      messages.push({ role: "user", content: results.length > 0 ? results : words });
      const content = [];
      let [message, inputTokens] = [undefined, 0];
      do {
        onCall();
        const sofar = content.length > 0 ? [{ role: "assistant", content }] : [];
        const request = { model, max_tokens: 4000, tools, messages: [...messages, ...sofar] };
        message = await (streams
          ? client.messages.stream(request, { signal }).finalMessage()
          : client.messages.create(request, { signal }));
        content.push(...message.content);
        inputTokens += message.usage.input_tokens;
      } while (message.stop_reason === "pause_turn");
      messages.push({ role: "assistant", content });
      calls = ofType(content, "tool_use");
      return { texts: ofType(content, "text").map(({ text }) => text), calls, inputTokens };
    };
  };
}

const textsIn = (output) =>
  ofType(output, "message").map(({ content }) => content.map((p) => p.text).join(""));

function openaiClient({ url, fetch, scale }) {
  const client = new OpenAI({ baseURL: `${url}/v1`, apiKey, fetch });
  client.timeout /= scale;
  return client;
}

/** Goes on by `previous_response_id` where the upstream keeps responses. */
function openai(answer) {
  return (options) => {
    const { signal, store, keeps, onCall } = options;
    const { responses } = openaiClient(options);
    let [history, calls, previous_response_id] = [[], [], undefined];
    return async (words) => {
      onCall();
      const results = calls.map(({ call_id }) => ({ type: "function_call_output", call_id, output: RESULT }));
      const input = [...history, ...(results.length > 0 ? results : [{ role: "user", content: words }])];
      const request = { model, input, store, previous_response_id, tools: [FUNCTION] };
      const { id, output, usage, texts = textsIn(output) } = await answer(responses, request, { signal });
      if (keeps && store !== false) previous_response_id = id;
      else history = [...input, ...output];
      calls = ofType(output, "function_call").filter(({ name }) => name === TOOL.name);
      const parsed = calls.map(({ name, arguments: input }) => ({ name, input: JSON.parse(input) }));
      return { texts, calls: parsed, inputTokens: usage?.input_tokens };
    };
  };
}

/** Shows the deltas, as the first example in OpenAI's documentation does. */
async function iterate(responses, request, options) {
  const events = await collect(responses.create({ ...request, stream: true }, options));
  const texts = [""];
  for (const { type, delta } of events) {
    if (type === "response.output_text.delta") texts[texts.length - 1] += delta;
    if (type === "response.output_item.done") texts.push("");
  }
  const { id, usage } = events.findLast(({ response }) => response)?.response ?? {};
  return { id, usage, texts, output: ofType(events, "response.output_item.done").map(({ item }) => item) };
}

function openaiChat(answer) {
  return (options) => {
    const { completions } = openaiClient(options).chat;
    const messages = [];
    return async (words) => {
      options.onCall();
      const open = messages.at(-1)?.tool_calls ?? [];
      const results = open.map(({ id }) => ({ role: "tool", tool_call_id: id, content: RESULT }));
      messages.push(...(results.length > 0 ? results : [{ role: "user", content: words }]));
      const request = { model, messages, tools: [CHAT_FUNCTION] };
      const { choices, usage } = await answer(completions, request, { signal: options.signal });
      const [{ message }] = choices;
      messages.push(message);
      const calls = (message.tool_calls ?? []).map(({ function: { name, arguments: input } }) => ({
        name,
        input: JSON.parse(input),
      }));
      return { texts: [message.content], calls, inputTokens: usage?.prompt_tokens };
    };
  };
}

const withUsage = (request) => ({ ...request, stream: true, stream_options: { include_usage: true } });

/** Adds the deltas up, and like most applications does not look at the finish reason. */
async function iterateChat(completions, request, options) {
  const chunks = await collect(completions.create(withUsage(request), options));
  const message = { role: "assistant", content: "" };
  for (const { delta } of chunks.flatMap(({ choices }) => choices)) {
    message.content += delta.content ?? "";
    for (const { index, ...piece } of delta.tool_calls ?? []) {
      message.tool_calls ??= [];
      if (message.tool_calls[index]) message.tool_calls[index].function.arguments += piece.function.arguments;
      else message.tool_calls[index] = piece;
    }
  }
  return { choices: [{ message }], usage: chunks.at(-1)?.usage };
}

/** With `usesChat`, OpenAI's provider speaks Chat Completions, which has no search tool. */
function aiSdk(create, streams, usesChat = false) {
  return ({ url, fetch, signal, store, keeps, onCall }) => {
    const provider = create({ baseURL: `${url}/v1`, apiKey, fetch });
    const search = provider.tools.webSearch_20250305 ?? provider.tools.webSearch;
    const tools = {
      [TOOL.name]: { inputSchema: jsonSchema(SCHEMA) },
      ...(!usesChat && { web_search: search({}) }),
    };
    const messages = [];
    let calls = [];
    return async (words) => {
      onCall();
      const output = { type: "text", value: RESULT };
      const results = calls.map(({ toolCallId, toolName }) => ({
        type: "tool-result",
        toolCallId,
        toolName,
        output,
      }));
      messages.push(
        results.length > 0 ? { role: "tool", content: results } : { role: "user", content: words },
      );
      const errors = [];
      const result = await (streams ? streamText : generateText)({
        model: usesChat ? provider.chat(model) : provider(model),
        tools,
        // It refers to earlier items by their ids, which only an upstream that keeps them can resolve.
        messages: keeps === false ? messages.map(withoutItemIds) : messages,
        maxOutputTokens: 4000,
        abortSignal: signal,
        providerOptions: { openai: { store } },
        onError: ({ error }) => errors.push(error),
      });
      if (streams) await collect(result.fullStream);
      if (errors.length > 0) throw errors[0];
      const content = await result.content;
      messages.push(...(await result.response).messages);
      calls = ofType(content, "tool-call").filter(({ providerExecuted }) => !providerExecuted);
      return {
        texts: ofType(content, "text").map(({ text }) => text),
        calls: calls.map(({ toolName, input }) => ({ name: toolName, input })),
        inputTokens: (await result.usage).inputTokens,
      };
    };
  };
}

function withoutItemIds(message) {
  if (message.role !== "assistant") return message;
  const own = message.content.filter((part) => part.type === "text" || part.toolName === TOOL.name);
  return { ...message, content: own.map(({ providerOptions, ...part }) => part) };
}

function agentsSdk(stream) {
  return (options) => {
    const modelProvider = new OpenAIProvider({ openAIClient: openaiClient(options) });
    const runner = new Runner({ modelProvider, tracingDisabled: true });
    const tools = [agentTool({ ...FUNCTION, description: "Looks a lake up.", execute: () => RESULT })];
    const agent = new Agent({
      name: "guide",
      model,
      modelSettings: { store: options.store },
      tools,
      toolUseBehavior: "stop_on_first_tool",
    });
    let history = [];
    return async (content) => {
      options.onCall();
      const input = [...history, { role: "user", content }];
      const result = await runner.run(agent, input, { stream, signal: options.signal });
      if (stream) await Promise.all([collect(result), result.completed]);
      history = result.history;
      const calls = ofType(result.output, "function_call");
      return {
        texts: textsIn(result.output),
        calls: calls.map(({ name, arguments: input }) => ({ name, input: JSON.parse(input) })),
      };
    };
  };
}

function langChain(streams, usesChat = false) {
  return ({ url, fetch, signal, store, onCall }) => {
    const configuration = { baseURL: `${url}/v1`, fetch };
    const chat = new ChatOpenAI({
      model,
      apiKey,
      ...(!usesChat && { useResponsesApi: true, zdrEnabled: store === false }),
      configuration,
    }).bindTools([CHAT_FUNCTION]);
    const messages = [];
    return async (words) => {
      onCall();
      const results = messages.at(-1)?.tool_calls.map(({ id }) => new ToolMessage(RESULT, id)) ?? [];
      messages.push(...(results.length > 0 ? results : [new HumanMessage(words)]));
      const message = streams
        ? (await collect(chat.stream(messages, { signal }))).reduce((all, chunk) => all.concat(chunk))
        : await chat.invoke(messages, { signal });
      messages.push(message);
      return {
        texts: [message.text],
        calls: message.tool_calls.map(({ name, args }) => ({ name, input: args })),
      };
    };
  };
}

const both = (name, opener) => [
  { name: `${name}, not streaming`, streams: false, open: opener(false) },
  { name: `${name}, streaming`, streams: true, open: opener(true) },
];

export const MESSAGES_SDKS = [
  ...both("@anthropic-ai/sdk", anthropic),
  ...both("AI SDK", (streams) => aiSdk(createAnthropic, streams)),
];

export const OPENAI_SDK = [
  {
    name: "openai, not streaming",
    streams: false,
    open: openai((responses, request, options) => responses.create(request, options)),
  },
  { name: "openai, iterating", streams: true, open: openai(iterate) },
  {
    name: "openai, stream helper",
    streams: true,
    // With the `include` that pydantic-ai sends by default, and that OpenAI refuses on retrieval.
    open: openai((responses, request, options) =>
      responses.stream({ ...request, include: ["reasoning.encrypted_content"] }, options).finalResponse(),
    ),
  },
];

export const RESPONSES_SDKS = [...OPENAI_SDK, ...both("AI SDK", (streams) => aiSdk(createOpenAI, streams))];

export const CHAT_SDKS = [
  {
    name: "openai, not streaming",
    streams: false,
    open: openaiChat((completions, request, options) => completions.create(request, options)),
  },
  { name: "openai, iterating", streams: true, open: openaiChat(iterateChat) },
  {
    name: "openai, stream helper",
    streams: true,
    open: openaiChat((completions, request, options) =>
      completions.stream(withUsage(request), options).finalChatCompletion(),
    ),
  },
  ...both("AI SDK", (streams) => aiSdk(createOpenAI, streams, true)),
];

export const CHAT_FRAMEWORKS = both("LangChain", (streams) => langChain(streams, true));

export const FRAMEWORKS = [...both("Agents SDK", agentsSdk), ...both("LangChain", langChain)];
