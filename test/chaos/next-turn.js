/** A client's next turn sends back exactly what it was given, with a result for each of its calls. */
import { readRequest } from "../../dist/simulator/messages/request.js";
import { checkHistory } from "../../dist/simulator/messages/rules.js";
import { DEFAULT_SWITCHES } from "../../dist/simulator/messages/switches.js";
import { Refusal } from "../../dist/simulator/model-api.js";
import { messageIn } from "./checks/message.js";
import { outcomeOf } from "./checks/outcome.js";

/** Why the simulated API would refuse that turn, if it would. */
export function nextTurnAfter(turn, checkNextTurn) {
  const outcome = outcomeOf(turn);
  if (!outcome.served) return undefined;
  try {
    checkNextTurn(turn, outcome);
    return undefined;
  } catch (error) {
    // A call's input that does not parse cannot be sent back at all.
    if (error instanceof Refusal || error instanceof SyntaxError) return error.message;
    throw error;
  }
}

export function checkNextMessagesTurn(turn, outcome) {
  const { blocks, stopReason, container } = messageIn(turn, outcome);
  const content = blocks.map(({ closedAt, deltas, json, ...block }) =>
    json ? { ...block, input: JSON.parse(json) } : block,
  );
  const results = blocks
    .filter(({ type }) => type === "tool_use")
    .map(({ id }) => ({ type: "tool_result", tool_use_id: id, content: "Sunny." }));
  const first = JSON.parse(turn.sent);
  const reply = { role: "user", content: results.length > 0 ? results : "Thanks." };
  const more = stopReason === "pause_turn" ? [] : [reply];
  const messages = [...first.messages, { role: "assistant", content }, ...more];
  checkHistory(readRequest({ ...first, messages, container }), DEFAULT_SWITCHES);
}
