/** A stand-in for Anthropic's Messages API, which takes what SDKs and coding agents send. */
import { createHash, randomUUID } from "node:crypto";
import { QUESTION } from "../tasks.js";
import { deltasOf, inputTokensOf, replyTo } from "./model.js";
import { failsAtOnce, sendJson, sendReply } from "./replies.js";

/** In the vendor's wording, by which some clients choose whether to retry. */
export const MESSAGES_ERRORS = {
  overload: [529, "overloaded_error", "Overloaded"],
  "server error": [500, "api_error", "Internal server error"],
  "rate limit": [429, "rate_limit_error", "This request would exceed your rate limit"],
  "expired key": [401, "authentication_error", "The token has expired"],
};

const TYPES = {
  thinking: "thought",
  tool_use: "call",
  tool_result: "output",
  server_tool_use: "search",
  web_search_tool_result: "result",
};
const SEARCH_ID = "srvtoolu_lake";
const PAGE = {
  type: "web_search_result",
  url: "https://lakes.test",
  title: "Lakes",
  encrypted_content: "c2Vh",
};

const errorOf = (type, message) => ({ type: "error", error: { type, message } });
const newId = (prefix) => `${prefix}_${randomUUID().replaceAll("-", "")}`;

export function messagesUpstream({ task, disobeys, oddity = (steps) => steps }, fault, meter) {
  return async ({ method, path, body }, response) => {
    if (method !== "POST" || path !== "/v1/messages") {
      return sendJson(response, 404, errorOf("not_found_error", "Not found"));
    }
    const history = historyOf(body);
    const plan = replyTo(history, task, body.tools?.map(({ name }) => name) ?? [], disobeys);
    const leg = meter.open(plan.counts);
    const flaw = flawIn(history);
    if (flaw) return sendJson(response, 400, errorOf("invalid_request_error", flaw));
    const reply = replyOf(plan, body, history);
    if (plan.counts) reply.steps = oddity(reply.steps);
    const streams = body.stream === true;
    const met = fault.onlyIf(plan.counts);
    await meter.during(async () => {
      if (!(await failsAtOnce(reply, response, streams, met)))
        await sendReply(reply, response, streams, met, leg);
    });
  };
}

/** Claude Code puts `system` entries among its messages. */
function historyOf({ messages }) {
  return messages
    .filter(({ role }) => role !== "system")
    .flatMap(({ role, content }) =>
      (typeof content === "string" ? [{ type: "text", text: content }] : content).map((block) => ({
        ...block,
        role,
        type: TYPES[block.type] ?? block.type,
      })),
    );
}

/**
 * A signature binds a thought to the model's text before it, and to each turn that the user took in between.
 * It leaves out what the user wrote, since coding agents rewrite their own reminders from turn to turn.
 */
function signatureOf(thinking, before) {
  const since = before.slice(before.findIndex(({ text }) => text?.includes(QUESTION)));
  const bound = since.map(({ role, text }, at) => {
    if (role === "assistant") return text ?? "";
    return since[at - 1]?.role === "assistant" ? "\0" : "";
  });
  return createHash("sha256")
    .update(`${bound.join("")}\n${thinking}`)
    .digest("base64");
}

function flawIn(history) {
  for (const [at, block] of history.entries()) {
    const later = history.slice(at + 1);
    if (block.type === "text" && !block.text.trim()) return "text content blocks must be non-empty";
    if (block.type === "thought" && block.signature !== signatureOf(block.thinking, history.slice(0, at))) {
      return "Invalid `signature` in `thinking` block";
    }
    const isOpen = ["call", "search"].includes(block.type) && !later.some((b) => b.tool_use_id === block.id);
    if (isOpen && later.some(({ role }) => role === "user")) return `${block.id} was found without a result`;
    if (block.tool_use_id && !history.slice(0, at).some(({ id }) => id === block.tool_use_id)) {
      return `${block.tool_use_id} has no call before it`;
    }
  }
  const last = history.at(-1);
  const isPrefill = last.role === "assistant" && !["search", "result"].includes(last.type);
  return isPrefill ? "This model does not support assistant message prefill." : undefined;
}

function replyOf({ blocks, isFollowUp }, body, history) {
  const built = blocks.map((block) => build(block, body, history));
  const input = inputTokensOf(body.system, body.tools, body.messages);
  const last = blocks.at(-1);
  const stop_reason = last?.pauses ? "pause_turn" : last?.type === "call" ? "tool_use" : "end_turn";
  const blockSteps = built.flatMap(({ start, deltas }, index) => [
    {
      at: `${blocks[index].index}:start`,
      event: { type: "content_block_start", index, content_block: start },
    },
    ...deltas.map(({ delta, ...step }) => ({
      ...step,
      event: delta && { type: "content_block_delta", index, delta },
    })),
    { event: { type: "content_block_stop", index } },
  ]);
  const usage = { input_tokens: input, output_tokens: blockSteps.filter(({ tokens }) => tokens).length };
  const head = {
    id: newId("msg"),
    type: "message",
    role: "assistant",
    model: body.model,
    stop_sequence: null,
  };
  const opening = { ...head, content: [], stop_reason: null, usage: { ...usage, output_tokens: 1 } };
  return {
    input,
    isFollowUp,
    whole: { ...head, content: built.map(({ whole }) => whole), stop_reason, usage },
    steps: [
      { event: { type: "message_start", message: opening } },
      { at: isFollowUp ? "follow-up opening" : "opening" },
      ...blockSteps,
      { event: { type: "message_delta", delta: { stop_reason, stop_sequence: null }, usage } },
      { at: "ending", event: { type: "message_stop" } },
    ],
    refusal: (kind) => [MESSAGES_ERRORS[kind][0], errorOf(...MESSAGES_ERRORS[kind].slice(1))],
    failure: (kind) => [errorOf(...MESSAGES_ERRORS[kind].slice(1))],
  };
}

/** A block as it starts, its deltas, and the whole of it. */
function build(block, body, history) {
  const streamed = (deltaOf) =>
    deltasOf(block).map(({ piece, at }) => ({ at, tokens: 1, delta: deltaOf(piece) }));
  switch (block.type) {
    case "text":
      return {
        start: { type: "text", text: "" },
        deltas: streamed((text) => ({ type: "text_delta", text })),
        whole: { type: "text", text: block.text.slice(block.from) },
      };
    case "thought": {
      const shows = !block.isHidden && body.thinking?.display !== "omitted";
      const thinking = shows ? block.text : "";
      const signature = signatureOf(thinking, history);
      return {
        start: { type: "thinking", thinking: "", signature: "" },
        deltas: [
          ...streamed((piece) => (shows ? { type: "thinking_delta", thinking: piece } : undefined)),
          { delta: { type: "signature_delta", signature } },
        ],
        whole: { type: "thinking", thinking, signature },
      };
    }
    case "call": {
      const start = { type: "tool_use", id: newId("toolu"), name: block.name, input: {} };
      return {
        start,
        deltas: streamed((partial_json) => ({ type: "input_json_delta", partial_json })),
        whole: { ...start, input: JSON.parse(block.text) },
      };
    }
    case "search": {
      const whole = { type: "server_tool_use", id: SEARCH_ID, name: "web_search", input: { query: "lake" } };
      const delta = { type: "input_json_delta", partial_json: JSON.stringify(whole.input) };
      return { start: { ...whole, input: {} }, deltas: [{ tokens: 1, delta }], whole };
    }
    case "result": {
      const whole = { type: "web_search_tool_result", tool_use_id: SEARCH_ID, content: [PAGE] };
      return { start: whole, deltas: [], whole };
    }
  }
}
