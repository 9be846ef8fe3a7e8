/** A Responses turn with `store: false`: reasoning, a text and two parallel calls. `protocols.js` explains the exports. */
import { isDeepStrictEqual } from "node:util";
import {
  CALL_ARGUMENTS,
  startBackgroundSimulator,
  TEXT_BEFORE_CALLS,
} from "../../../dist/simulator/responses/simulator.js";
import { checkStatelessInput } from "../../../dist/simulator/responses/stateless-rules.js";

export const KIND = "openai";
/** With "acts", an MCP server is called before the text. */
export const PLANS = ["calls", "calls", "thinks", "acts"];
export const [BYTES, EVENTS] = [8500, 30];
export const CALL_BEGUN = /"type":"function_call"[^\n]*\n\n/;
export const ACTION_BEGUN = /"type":"mcp_call"[^\n]*\n\n/;
export const ENDED = /"type":"response\.completed"[^\n]*\n\n/;

const SORTS = { reasoning: "thought", message: "text", function_call: "call", mcp_call: "action" };
const [ADDED, DONE] = ["response.output_item.added", "response.output_item.done"];
const MCP_SERVER = { type: "mcp", server_label: "mail", server_url: "https://mail.invalid" };

export const requestOf = ({ prompt, name, plan }, token) => ({
  path: "/v1/responses",
  headers: { authorization: `Bearer ${token}` },
  body: {
    // A response echoes its model, which tells `beforeEvent` the plan.
    model: name,
    store: false,
    include: ["reasoning.encrypted_content"],
    ...(plan === "thinks" && { reasoning: { summary: "auto" } }),
    tools: [{ type: "function", name: "weather" }, ...(plan === "acts" ? [MCP_SERVER] : [])],
    input: [{ role: "user", content: prompt }],
  },
});

export const startSimulator = (fault) =>
  startBackgroundSimulator({
    keepsRequests: false,
    deltaMs: 25,
    fault,
    beforeEvent: ({ type }, { events }) =>
      type === DONE && events[0].response.model.startsWith("leaves") ? new Promise(() => {}) : undefined,
  });

export const historyIn = ({ input }) => input.slice(1);

export const expectedItems = ({ plan }) => [
  { of: "thought", text: plan === "thinks" ? "Look it up." : "" },
  ...(plan === "acts" ? [{ of: "action", text: "" }] : []),
  { of: "text", text: TEXT_BEFORE_CALLS },
  ...CALL_ARGUMENTS.map((text) => ({ of: "call", text })),
];

const itemsOf = (events, wanted) => events.filter(({ type }) => type === wanted).map(({ item }) => item);

export const itemsIn = (events) =>
  itemsOf(events, ADDED).map(({ type, id, call_id }, index) => {
    const own = events.filter(({ output_index }) => output_index === index);
    return {
      of: SORTS[type] ?? type,
      text: own.map(({ delta }) => delta ?? "").join(""),
      id: call_id ?? id,
      closed: own.at(-1)?.type === DONE,
    };
  });

function finalText({ type, content, summary, arguments: input }) {
  return type === "function_call" ? input : (content ?? summary ?? []).map(({ text }) => text).join("");
}

export function* judgeEvents(_, { events, served }) {
  const [opened, finished] = [itemsOf(events, ADDED), itemsOf(events, DONE)];
  if (events.filter(({ type }) => type === "response.created").length > 1) yield "1: it has two openings";
  if (new Set(events.flatMap(({ response }) => response?.id ?? [])).size > 1)
    yield "1: the response has two ids";
  for (const { output_index, item, item_id = item?.id } of events) {
    if (item_id !== opened[output_index]?.id) yield "1: an event's index and its item's id disagree";
  }
  const streamed = itemsIn(events).filter(({ closed }) => closed);
  if (
    !isDeepStrictEqual(
      finished.map(finalText),
      streamed.map(({ text }) => text),
    )
  )
    yield "1: the deltas do not add up to the items";
  if (!served) return;
  const { type, response } = events.at(-1) ?? {};
  if (type !== "response.completed") yield `2: it ended with ${type}`;
  else if (!isDeepStrictEqual(response.output, finished)) yield "1: the stream and the response differ";
}

export function checkNextTurn({ sent }, { events }) {
  const items = itemsOf(events, DONE);
  const results = items
    .filter(({ type }) => type === "function_call")
    .map(({ call_id }) => ({ type: "function_call_output", call_id, output: "Sunny." }));
  checkStatelessInput([...JSON.parse(sent).input, ...items, ...results]);
}
