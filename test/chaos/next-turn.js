/** A Messages client's next turn sends back exactly what it was given. */
import { InvalidRequest, readRequest } from "../../dist/simulator/messages/request.js";
import { checkHistory } from "../../dist/simulator/messages/rules.js";
import { DEFAULT_SWITCHES } from "../../dist/simulator/messages/switches.js";
import { messageIn } from "./checks/message.js";
import { outcomeOf } from "./checks/outcome.js";

/** Why the simulated API would refuse that turn, if it would. */
export function nextTurnAfter(turn) {
  const outcome = outcomeOf(turn);
  if (!outcome.served) return undefined;
  const { blocks, stopReason, container } = messageIn(turn, outcome);
  const content = blocks.map(({ closedAt, deltas, json, ...block }) =>
    json ? { ...block, input: JSON.parse(json) } : block,
  );
  const first = JSON.parse(turn.sent);
  const more = stopReason === "pause_turn" ? [] : [{ role: "user", content: "Thanks." }];
  const messages = [...first.messages, { role: "assistant", content }, ...more];
  try {
    checkHistory(readRequest({ ...first, messages, container }), DEFAULT_SWITCHES);
    return undefined;
  } catch (error) {
    if (error instanceof InvalidRequest) return error.message;
    throw error;
  }
}
