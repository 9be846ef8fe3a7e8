/** A Chat Completions turn: reasoning, a text and two parallel calls. `protocols.js` explains the members. */
import { readRequest } from "../../../dist/simulator/chat/request.js";
import {
  CALL_ARGUMENTS,
  REASONING,
  startChatSimulator,
  TEXT_BEFORE_CALLS,
} from "../../../dist/simulator/chat/simulator.js";

const SPARE_MODEL = "spare";
/** The plans whose model has a fallback. Each names its model after itself. */
const WITH_FALLBACK = ["has-fallback", "outgrows"];

/** A letter for each sort of chunk: the opening, reasoning, text, calls, the finish, usage and an error. */
const WHOLE = /^Or+t+c+FU?$/;
const BEGUN = /^(Or*t*c*(FU?)?)?!?$/;

const deltaOf = ({ choices }) => choices?.[0]?.delta ?? {};
const reasoningIn = (event) => deltaOf(event).reasoning_content ?? deltaOf(event).reasoning ?? "";
const finishOf = ({ choices }) => choices?.[0]?.finish_reason;

function letterOf(event) {
  const { role, content, tool_calls, reasoning_details } = deltaOf(event);
  if (event.error) return "!";
  if (finishOf(event)) return "F";
  if (role) return "O";
  if (tool_calls) return "c";
  if (content) return "t";
  if (reasoningIn(event) || reasoning_details) return "r";
  return event.usage ? "U" : "?";
}

/** The reasoning of each attempt that the client has seen. A blank line stands between two. */
const thoughtsIn = (events) => events.map(reasoningIn).join("").split("\n\n");

function callsIn(events) {
  const calls = [];
  for (const { index, id, function: called } of events.flatMap((event) => deltaOf(event).tool_calls ?? [])) {
    if (id) calls.push({ of: "call", text: "", id, index, name: called.name });
    const call = calls.findLast((one) => one.index === index);
    if (call) call.text += called.arguments;
    else calls.push({ of: "a piece of no call", text: called.arguments });
  }
  return calls;
}

/** No chunk closes an item, so an item counts as closed once anything follows it. */
function itemsIn(events) {
  const items = [
    { of: "thought", text: thoughtsIn(events).at(-1) },
    { of: "text", text: events.map((event) => deltaOf(event).content ?? "").join("") },
  ]
    .filter(({ text }) => text)
    .concat(callsIn(events));
  return items.map((item, at) => ({ ...item, closed: at < items.length - 1 || events.some(finishOf) }));
}

function* judgeChunks({ events, served }, mostThoughts) {
  const order = events.map(letterOf).join("");
  if (!(served ? WHOLE : BEGUN).test(order)) yield `1: the chunks are not those of one completion (${order})`;
  if (new Set(events.flatMap(({ id }) => id ?? [])).size > 1) yield "1: the completion has two ids";
  if (callsIn(events).some(({ index }, at) => index !== at)) yield "1: the calls' indexes are not dense";
  const thoughts = thoughtsIn(events);
  if (!thoughts.every((text) => REASONING.startsWith(text))) yield "1: a thought is not the model's";
  if (thoughts.length > mostThoughts) yield "6: it got more attempts' reasoning than it may have";
  const finish = events.map(finishOf).find(Boolean);
  if (served && finish !== "tool_calls") yield `2: it ended with ${finish}`;
}

function checkNextTurn({ sent }, { events }) {
  const items = itemsIn(events);
  const calls = callsIn(events);
  const answer = {
    role: "assistant",
    content: items.find(({ of }) => of === "text")?.text,
    tool_calls: calls.map(({ id, name, text }) => ({ id, function: { name, arguments: text } })),
  };
  const results = calls.map(({ id }) => ({ role: "tool", tool_call_id: id, content: "Sunny." }));
  const first = JSON.parse(sent);
  readRequest({ ...first, messages: [...first.messages, answer, ...results] });
}

const requestOf = ({ prompt, plan }, token) => ({
  path: "/v1/chat/completions",
  headers: { authorization: `Bearer ${token}` },
  body: {
    model: plan,
    max_tokens: 1000,
    stream_options: { include_usage: true },
    tools: [{ type: "function", function: { name: "weather" } }],
    messages: [{ role: "user", content: prompt }],
  },
});

function chatOf(KIND, switches) {
  const isSigned = switches.reasoning === "signed";
  return {
    KIND,
    /** With "outgrows", the first model lacks the context for the turn. */
    PLANS: ["calls", "calls", "calls", "has-fallback", "has-fallback", "outgrows"],
    BYTES: 4400,
    EVENTS: 18,
    CALL_BEGUN: /"tool_calls":\[[^\n]*\n\n/,
    /** No chunk shows a server's action. */
    ACTION_BEGUN: /(?!)/,
    ENDED: /"finish_reason":"(stop|tool_calls)"[^\n]*\n\n/,
    ABORTS: true,
    FALLBACK: { from: WITH_FALLBACK, to: SPARE_MODEL },
    ...(!isSigned && { UNSIGNED_THOUGHT: /"reasoning_content":/ }),
    requestOf,
    startSimulator: (fault) =>
      startChatSimulator({
        ...switches,
        keepsRequests: false,
        deltaMs: 40,
        fault: (received) =>
          fault(received) ?? (received.body.model === "leaves" ? { holdAfter: 3 } : undefined),
      }),
    historyIn: ({ messages }) => messages.slice(1),
    expectedItems: () => [
      { of: "thought", text: REASONING },
      { of: "text", text: TEXT_BEFORE_CALLS },
      ...CALL_ARGUMENTS.map((text) => ({ of: "call", text })),
    ],
    itemsIn,
    judgeEvents: (_, outcome, legs) => judgeChunks(outcome, isSigned ? 1 : Math.max(1, legs.length)),
    checkNextTurn,
  };
}

export const byPrefix = chatOf("vllm", { reasoning: "reasoning_content" });
export const byAsking = chatOf("openai", { reasoning: "signed", prefix: "refuses" });
