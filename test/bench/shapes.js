/**
 * One message in each shape that upstreams send. Each delta's text is the time at which it left. `whole` is
 * the reply that is not a stream, and `list` and `fields` are what a request needs to get the shape.
 */
import { noise } from "../support/prose.js";

const ID = "resp_5f0c2a3e-8a51-4f0e-9d57-0b1c2d3e4f50";
const ITEM = "msg_68b1f0c2a3e48a514f0e9d570b1c2d3e4f5068b1f0c2a3e4";
const PADDING = noise(4096);
const PATH = "/serving-endpoints/agent/invocations";

const named = (event) => `event: ${event.type}\ndata: ${JSON.stringify(event)}\n\n`;
const partOf = (text) => ({ type: "output_text", text, annotations: [] });
const messageOf = (text) => ({ type: "message", id: ITEM, role: "assistant", content: [partOf(text)] });
const about = { item_id: ITEM, output_index: 0, content_index: 0 };
const responseOf = (status, output) => ({ id: ID, object: "response", status, model: "agent", output });
const numbered = (from, events) =>
  events.map(({ type, ...event }, at) => named({ type, sequence_number: from + at, ...event })).join("");

const completionOf = (object, choice) => ({
  id: "chatcmpl-B9MHDbslfkBeAs8l4bebGdFOJ6PeG",
  object,
  created: 1741570283,
  model: "agent",
  choices: [{ index: 0, ...choice }],
});
const chunkOf = (delta, finish_reason = null) =>
  `data: ${JSON.stringify(completionOf("chat.completion.chunk", { delta, finish_reason }))}\n\n`;

const RESPONSES = {
  whole: (text) => responseOf("completed", [messageOf(text)]),
  last: "response.completed",
  opening: numbered(0, [
    { type: "response.created", response: responseOf("in_progress", []) },
    { type: "response.output_item.added", output_index: 0, item: { ...messageOf(""), content: [] } },
    { type: "response.content_part.added", ...about, part: partOf("") },
  ]),
  delta: (text, n) =>
    `event: response.output_text.delta\ndata: {"type":"response.output_text.delta","sequence_number":${n + 3},"item_id":"${ITEM}","output_index":0,"content_index":0,"delta":"${text}","logprobs":[],"obfuscation":"${PADDING.substr((n * 17) % 4000, 1 + (n % 15))}"}\n\n`,
  closing: (text, count) =>
    numbered(count + 3, [
      { type: "response.output_text.done", ...about, text },
      { type: "response.content_part.done", ...about, part: partOf(text) },
      { type: "response.output_item.done", output_index: 0, item: messageOf(text) },
      { type: "response.completed", response: responseOf("completed", [messageOf(text)]) },
    ]),
};

export const STREAMS = {
  sparse: {
    path: PATH,
    whole: RESPONSES.whole,
    opening: "",
    delta: (text) =>
      `data: {"type":"response.output_text.delta","item_id":"${ITEM}","delta":"${text}","id":"${ID}","step":1}\n\n`,
    closing: (text) =>
      `data: ${JSON.stringify({ type: "response.output_item.done", item: messageOf(text), id: ID, step: 1 })}\n\ndata: [DONE]\n\n`,
  },
  numbered: { ...RESPONSES, path: PATH },
  messages: {
    path: "/claude/v1/messages",
    list: "messages",
    whole: (text) => ({
      id: "msg_1",
      type: "message",
      role: "assistant",
      content: [{ type: "text", text }],
      stop_reason: "end_turn",
      usage: { input_tokens: 9, output_tokens: 9 },
    }),
    last: "message_stop",
    opening: [
      {
        type: "message_start",
        message: { id: "msg_1", role: "assistant", content: [], usage: { input_tokens: 9 } },
      },
      { type: "content_block_start", index: 0, content_block: { type: "text", text: "" } },
    ]
      .map(named)
      .join(""),
    delta: (text, n) =>
      `event: content_block_delta\ndata: {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"${text}"}${" ".repeat(n % 15)}}\n\n`,
    closing: () =>
      [
        { type: "content_block_stop", index: 0 },
        { type: "message_delta", delta: { stop_reason: "end_turn" }, usage: { output_tokens: 9 } },
        { type: "message_stop" },
      ]
        .map(named)
        .join(""),
  },
  /** The numbered stream through the kind `openai`, which stores each delta before it sends it. */
  background: { ...RESPONSES, path: "/openai/v1/responses" },
  stateless: { ...RESPONSES, path: "/openai/v1/responses", fields: { store: false } },
  chat: {
    path: "/openai/v1/chat/completions",
    list: "messages",
    whole: (content) =>
      completionOf("chat.completion", { message: { role: "assistant", content }, finish_reason: "stop" }),
    opening: chunkOf({ role: "assistant", content: "" }),
    delta: (content) => chunkOf({ content }),
    closing: () => `${chunkOf({}, "stop")}data: [DONE]\n\n`,
  },
};

/** The settings that serve every shape's path from one upstream. */
export const namedUpstreams = ({ url }) => ({
  THROUGHLINE_UPSTREAM_CLAUDE_URL: url,
  THROUGHLINE_UPSTREAM_CLAUDE_KIND: "anthropic",
  THROUGHLINE_UPSTREAM_OPENAI_URL: url,
  THROUGHLINE_UPSTREAM_OPENAI_KIND: "openai",
});
