/**
 * Real clients, with nothing changed but their base URL. Each is a chat: `say` returns the text that
 * the client shows, and sends the earlier turns in the way that is usual for that client.
 */
import { createOpenAI } from "@ai-sdk/openai";
import { HumanMessage } from "@langchain/core/messages";
import { ChatOpenAI } from "@langchain/openai";
import { Agent, OpenAIProvider, Runner } from "@openai/agents";
import { generateText, streamText } from "ai";
import OpenAI from "openai";
import { collect, DELTA, itemsIn, textOf } from "./client.ts";

const apiKey = "ada";
const model = "agent";

export const agentsRunner = (baseURL) =>
  new Runner({ modelProvider: new OpenAIProvider({ baseURL, apiKey }), tracingDisabled: true });

export const aiSdkModel = (baseURL) => createOpenAI({ baseURL, apiKey })(model);

const messagesIn = (items) => items.flatMap((item) => (item.type === "message" ? textOf(item) : [])).join("");

function openaiChat(answer) {
  return (baseURL) => {
    const { responses } = new OpenAI({ baseURL, apiKey });
    const input = [];
    return async (content) => {
      input.push({ role: "user", content });
      const output = await answer(responses, { model, input });
      input.push(...output);
      return messagesIn(output);
    };
  };
}

function agentsChat(stream) {
  return (baseURL) => {
    let history = [];
    return async (content) => {
      const result = await agentsRunner(baseURL).run(
        new Agent({ name: "a", model }),
        [...history, { role: "user", content }],
        { stream },
      );
      const streamed = stream && (await collect(result.toTextStream())).join("");
      await result.completed;
      history = result.history;
      return streamed || messagesIn(result.output);
    };
  };
}

function aiSdkChat(generate) {
  return (baseURL) => {
    const messages = [];
    return async (content) => {
      messages.push({ role: "user", content });
      const result = await generate({
        model: aiSdkModel(baseURL),
        messages,
        onError: ({ error }) => Promise.reject(error),
      });
      messages.push(...(await result.response).messages);
      return result.text;
    };
  };
}

function langChainChat(answer) {
  return (baseURL) => {
    const chat = new ChatOpenAI({ model, apiKey, useResponsesApi: true, configuration: { baseURL } });
    const messages = [];
    return async (content) => {
      messages.push(new HumanMessage(content));
      messages.push(await answer(chat, messages));
      return messages.at(-1).text;
    };
  };
}

export const CHATS = {
  "openai, not streaming": openaiChat(async (responses, body) => (await responses.create(body)).output),
  "openai, iterating": openaiChat(async (responses, body) =>
    itemsIn(await collect(responses.create({ ...body, stream: true }))),
  ),
  "openai's stream helper": openaiChat(
    async (responses, body) => (await responses.stream(body).finalResponse()).output,
  ),
  "openai's stream helper, by previous_response_id": (baseURL) => {
    const { responses } = new OpenAI({ baseURL, apiKey });
    let previous_response_id;
    return async (input) => {
      const stream = responses.stream({ model, input, previous_response_id });
      const deltas = (await collect(stream)).filter(({ type }) => type === DELTA);
      previous_response_id = (await stream.finalResponse()).id;
      return deltas.map(({ delta }) => delta).join("");
    };
  },
  "the Agents SDK, not streaming": agentsChat(false),
  "the Agents SDK, streaming": agentsChat(true),
  "the AI SDK, not streaming": aiSdkChat(generateText),
  "the AI SDK, streaming": aiSdkChat(streamText),
  "LangChain, not streaming": langChainChat((chat, messages) => chat.invoke(messages)),
  "LangChain, streaming": langChainChat(async (chat, messages) =>
    (await collect(chat.stream(messages))).reduce((all, chunk) => all.concat(chunk)),
  ),
};
