/** The model's reply as a response of OpenAI's Responses API, and as the events that stream it. */
import { randomUUID } from "node:crypto";
import { deltasOf, inputTokensOf } from "./model.js";

export const RESPONSES_ERRORS = {
  overload: [503, "server_is_overloaded", "Our servers are currently overloaded. Please try again later."],
  "server error": [500, "server_error", "The server had an error while processing your request."],
  "rate limit": [429, "rate_limit_exceeded", "Rate limit reached for requests."],
};

const newId = (prefix) => `${prefix}_${randomUUID().replaceAll("-", "")}`;

/** `fields` are those by which a server says what it does with the response, such as `background`. */
export function replyOf({ blocks }, body, fields) {
  // A search holds its own result.
  const built = blocks.filter(({ type }) => type !== "result").map((block) => build(block, body));
  const itemSteps = built.flatMap(({ index, start, inner, whole }, output_index) => [
    { at: `${index}:start`, event: { type: "response.output_item.added", output_index, item: start } },
    ...inner.map(({ at, tokens, type, ...rest }) => ({
      at,
      tokens,
      event: type && { type: `response.${type}`, output_index, item_id: start.id, ...rest },
    })),
    { event: { type: "response.output_item.done", output_index, item: whole } },
  ]);
  const input = inputTokensOf(body.instructions, body.tools, body.input);
  const output = itemSteps.filter(({ tokens }) => tokens).length;
  const head = { id: newId("resp"), object: "response", created_at: 1, model: body.model, ...fields };
  const snapshot = (status, more) => ({ ...head, status, output: [], error: null, usage: null, ...more });
  const lifecycle = (type, status) => ({ event: { type: `response.${type}`, response: snapshot(status) } });
  const whole = snapshot("completed", {
    output: built.map((item) => item.whole),
    usage: {
      input_tokens: input,
      input_tokens_details: { cached_tokens: 0 },
      output_tokens: output,
      output_tokens_details: { reasoning_tokens: 0 },
      total_tokens: input + output,
    },
  });
  const errorOf = (kind) => {
    const [, code, message] = RESPONSES_ERRORS[kind];
    return { type: code, code, message, param: null };
  };
  return {
    input,
    whole,
    snapshot,
    steps: [
      ...(fields.background
        ? [lifecycle("created", "queued"), lifecycle("queued", "queued")]
        : [lifecycle("created", "in_progress")]),
      lifecycle("in_progress", "in_progress"),
      { at: "opening" },
      ...itemSteps,
      { event: { type: "response.completed", response: whole } },
      { at: "ending" },
    ],
    refusal: (kind) => [RESPONSES_ERRORS[kind][0], { error: errorOf(kind) }],
    failure(kind) {
      const { code, message } = errorOf(kind);
      return [
        { type: "error", error: errorOf(kind) },
        { type: "response.failed", response: snapshot("failed", { error: { code, message } }) },
      ];
    },
  };
}

/** An item as it starts, the events inside it, and the whole of it. */
function build(block, body) {
  const { index } = block;
  const text = block.text?.slice(block.from);
  const streamed = (type, more) =>
    deltasOf(block).map(({ piece, at }) => ({ at, tokens: 1, type, ...more, delta: piece }));
  switch (block.type) {
    case "text": {
      const start = {
        id: newId("msg"),
        type: "message",
        status: "in_progress",
        role: "assistant",
        content: [],
      };
      const part = { type: "output_text", text, annotations: [] };
      const inner = [
        { type: "content_part.added", content_index: 0, part: { ...part, text: "" } },
        ...streamed("output_text.delta", { content_index: 0 }),
        { type: "output_text.done", content_index: 0, text },
        { type: "content_part.done", content_index: 0, part },
      ];
      return { index, start, inner, whole: { ...start, status: "completed", content: [part] } };
    }
    case "thought": {
      const start = { id: newId("rs"), type: "reasoning", summary: [] };
      const encrypted = { ...start, encrypted_content: btoa(start.id) };
      if (block.isHidden || (body.reasoning && !body.reasoning.summary)) {
        return { index, start, inner: streamed(undefined), whole: encrypted };
      }
      const part = { type: "summary_text", text };
      const inner = [
        { type: "reasoning_summary_part.added", summary_index: 0, part: { ...part, text: "" } },
        ...streamed("reasoning_summary_text.delta", { summary_index: 0 }),
        { type: "reasoning_summary_text.done", summary_index: 0, text },
        { type: "reasoning_summary_part.done", summary_index: 0, part },
      ];
      return { index, start, inner, whole: { ...encrypted, summary: [part] } };
    }
    case "call": {
      const call = { id: newId("fc"), type: "function_call", call_id: newId("call"), name: block.name };
      return {
        index,
        start: { ...call, status: "in_progress", arguments: "" },
        inner: [
          ...streamed("function_call_arguments.delta"),
          { type: "function_call_arguments.done", name: block.name, arguments: text },
        ],
        whole: { ...call, status: "completed", arguments: text },
      };
    }
    case "search": {
      const start = { id: newId("ws"), type: "web_search_call", status: "in_progress" };
      const whole = { ...start, status: "completed", action: { type: "search", query: "lake" } };
      return { index, start, inner: [{ type: "web_search_call.completed", tokens: 1 }], whole };
    }
  }
}
