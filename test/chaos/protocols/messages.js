/** A Messages turn with a thought, a text and two parallel calls. `protocols.js` explains the exports. */
import {
  BEFORE_CALLS,
  CALL_INPUTS,
  startMessagesSimulator,
} from "../../../dist/simulator/messages/simulator.js";
import { blocksOf, messageIn, wellFormed } from "../checks/message.js";

export { checkNextMessagesTurn as checkNextTurn } from "../next-turn.js";

export const KIND = "anthropic";
/** Claude's server tools are in the turns of the upstream `anthropic`. */
export const PLANS = ["calls", "calls", "thinks"];
export const [BYTES, EVENTS] = [2700, 21];
export const CALL_BEGUN = /"type":"tool_use"[^\n]*\n\n/;
export const ACTION_BEGUN = /"type":"server_tool_use"[^\n]*\n\n/;
export const ENDED = /"stop_reason":"[^\n]*\n\n/;

const SORTS = { thinking: "thought", text: "text", tool_use: "call" };

export const requestOf = ({ prompt, plan }, token) => ({
  path: "/v1/messages",
  headers: { "x-api-key": token, "anthropic-version": "2023-06-01" },
  body: {
    model: "claude",
    max_tokens: 1000,
    thinking: { type: "adaptive", display: plan === "thinks" ? "summarized" : "omitted" },
    tools: [{ name: "weather", input_schema: { type: "object" } }],
    messages: [{ role: "user", content: prompt }],
  },
});

export const startSimulator = (fault) =>
  startMessagesSimulator({
    keepsRequests: false,
    deltaMs: 40,
    fault(received) {
      const stalls = received.headers["x-turn"].startsWith("leaves");
      return fault(received) ?? (stalls ? { holdAfter: 3, until: new Promise(() => {}) } : undefined);
    },
  });

export const historyIn = ({ messages }) => messages.slice(1);

export const expectedItems = ({ plan }) => [
  { of: "thought", text: plan === "thinks" ? "Ask twice." : "" },
  { of: "text", text: BEFORE_CALLS },
  ...CALL_INPUTS.map((input) => ({ of: "call", text: JSON.stringify(input) })),
];

export const itemsIn = (events) =>
  blocksOf(events).map(({ type, text, thinking, json, id, closedAt }) => ({
    of: SORTS[type] ?? type,
    text: text ?? thinking ?? json ?? "",
    id,
    closed: closedAt !== undefined,
  }));

export function* judgeEvents(turn, outcome) {
  yield* wellFormed(outcome.events, outcome.served);
  const { stopReason } = messageIn(turn, outcome);
  if (outcome.served && stopReason !== "tool_use") yield `2: it ended with ${stopReason}`;
}
