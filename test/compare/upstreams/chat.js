/** A stand-in for Chat Completions: a server that `continuesPrefix`, as vLLM does, or a hosted one, which does not. */
import { randomUUID } from "node:crypto";
import { FALLBACK_MODEL } from "../tasks.js";
import { deltasOf, inputTokensOf, replyTo } from "./model.js";
import { DONE, failsAtOnce, sendJson, sendReply } from "./replies.js";
import { RESPONSES_ERRORS } from "./response-events.js";

export const CHAT_ERRORS = {
  ...RESPONSES_ERRORS,
  "lack of context": [400, "context_length_exceeded", "The messages exceed this model's context length."],
};

const errorOf = (code, message) => ({ error: { type: code, code, param: null, message } });
const newId = (prefix) => `${prefix}_${randomUUID().replaceAll("-", "")}`;

/** The fallback model meets the fault only with `ofBothModels`. */
export function chatUpstream({ task, continuesPrefix, disobeys, oddity = (steps) => steps }, fault, meter) {
  return async ({ method, path, body }, response) => {
    if (method !== "POST" || path !== "/v1/chat/completions") {
      return sendJson(response, 404, errorOf("not_found", "Not found"));
    }
    const plan = planFor(body, task, disobeys);
    const leg = meter.open(plan.counts);
    const flaw = flawIn(body, continuesPrefix);
    if (flaw) return sendJson(response, 400, errorOf("invalid_request_error", flaw));
    const reply = replyOf(plan, body);
    if (plan.counts) reply.steps = oddity(reply.steps);
    const streams = body.stream === true;
    const met = fault.onlyIf(plan.counts && (body.model !== FALLBACK_MODEL || fault.ofBothModels));
    await meter.during(async () => {
      if (!(await failsAtOnce(reply, response, streams, met)))
        await sendReply(reply, response, streams, met, leg);
    });
  };
}

/** Unless it is told to continue a last assistant message, the model starts afresh. If it is, it does not think again. */
function planFor({ messages, tools = [], continue_final_message: continues }, task, disobeys) {
  const startsAfresh = messages.at(-1).role === "assistant" && !continues;
  const history = historyOf(startsAfresh ? messages.slice(0, -1) : messages);
  const toolNames = tools.map((tool) => tool.function.name);
  const plan = replyTo(history, task, toolNames, disobeys);
  return continues ? { ...plan, blocks: plan.blocks.filter(({ type }) => type !== "thought") } : plan;
}

function historyOf(messages) {
  return messages.flatMap(({ role, content, tool_calls }) => {
    if (role === "tool") return { role, type: "output" };
    const text = Array.isArray(content) ? content.map((part) => part.text).join("") : content;
    const calls = (tool_calls ?? []).map(() => ({ role, type: "call" }));
    return text ? [{ role, type: "text", text }, ...calls] : calls;
  });
}

function flawIn({ messages, continue_final_message, add_generation_prompt }, continuesPrefix) {
  if (continue_final_message !== undefined && !continuesPrefix)
    return "Unknown field: continue_final_message.";
  if (continue_final_message && add_generation_prompt !== false)
    return "A prefix needs no generation prompt.";
  const calls = messages.flatMap(({ tool_calls }) => tool_calls ?? []).map(({ id }) => id);
  const results = messages.flatMap(({ tool_call_id }) => tool_call_id ?? []);
  if (new Set(calls).size < calls.length) return "Two calls have the same id.";
  return calls.join() === results.join() ? undefined : "A call and its result must be paired.";
}

function replyOf({ blocks }, body) {
  const calls = blocks.filter(({ type }) => type === "call");
  const pieces = blocks.flatMap((block) => piecesOf(block, calls.indexOf(block)));
  const input = inputTokensOf(body.tools, body.messages);
  const output = pieces.filter(({ tokens }) => tokens).length;
  const usage = { prompt_tokens: input, completion_tokens: output, total_tokens: input + output };
  const finish = calls.length > 0 ? "tool_calls" : "stop";
  const head = { id: newId("chatcmpl"), created: Math.floor(Date.now() / 1000), model: body.model };
  const envelope = { ...head, object: "chat.completion.chunk" };
  const chunk = (delta, finish_reason = null) => ({
    ...envelope,
    choices: [{ index: 0, delta, finish_reason }],
  });
  const completion = (some, finish_reason) => ({
    ...head,
    object: "chat.completion",
    choices: [{ index: 0, message: messageOf(some), finish_reason }],
    usage,
  });
  const before = (place) =>
    pieces.slice(
      0,
      Math.max(
        0,
        pieces.findIndex(({ at }) => at === place),
      ),
    );
  return {
    input,
    whole: completion(pieces, finish),
    steps: [
      { event: chunk({ role: "assistant", content: "" }) },
      { at: "opening" },
      ...pieces.map(({ delta, ...step }) => ({ ...step, event: delta && chunk(delta) })),
      { event: chunk({}, finish) },
      { at: "ending", event: body.stream_options?.include_usage && { ...envelope, choices: [], usage } },
      { event: DONE },
    ],
    refusal: (kind, place) =>
      kind === "abort"
        ? [200, completion(before(place), "abort")]
        : [CHAT_ERRORS[kind][0], errorOf(...CHAT_ERRORS[kind].slice(1))],
    failure: (kind) => [kind === "abort" ? chunk({}, "abort") : errorOf(...CHAT_ERRORS[kind].slice(1)), DONE],
  };
}

/** A block's steps, each with its delta if it has one. `index` is that of a call among the calls. */
function piecesOf(block, index) {
  const start = { at: `${block.index}:start` };
  const streamed = (deltaOf) =>
    deltasOf(block).map(({ piece, at }) => ({ at, tokens: 1, delta: deltaOf(piece) }));
  if (block.type === "text") return [start, ...streamed((content) => ({ content }))];
  if (block.type === "thought")
    return [start, ...streamed((piece) => (block.isHidden ? undefined : { reasoning_content: piece }))];
  const opening = {
    index,
    id: newId("call"),
    type: "function",
    function: { name: block.name, arguments: "" },
  };
  return [
    { ...start, delta: { tool_calls: [opening] } },
    ...streamed((piece) => ({ tool_calls: [{ index, function: { arguments: piece } }] })),
  ];
}

function messageOf(pieces) {
  const deltas = pieces.flatMap(({ delta }) => delta ?? []);
  const joined = (key) => deltas.map((delta) => delta[key] ?? "").join("") || null;
  const calls = [];
  for (const { index, ...piece } of deltas.flatMap(({ tool_calls }) => tool_calls ?? [])) {
    if (piece.id) calls[index] = structuredClone(piece);
    else calls[index].function.arguments += piece.function.arguments;
  }
  return {
    role: "assistant",
    content: joined("content"),
    reasoning_content: joined("reasoning_content"),
    ...(calls.length > 0 && { tool_calls: calls }),
  };
}
