/** How a request ended, as an unchanged client would tell. */
import { parse } from "./evidence.js";

function bodyOf(text) {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}

const isEmptyChunk = ({ choices: [choice] = [] }) =>
  choice && !choice.finish_reason && Object.keys(choice.delta).length === 0;
export const isHeartbeat = (event) =>
  event.type === "ping" || event.type === "keepalive" || isEmptyChunk(event);

/** `served` means that the client saw no sign of trouble, whatever it was given. */
export function outcomeOf({ streams, connections }) {
  const answer = connections.at(-1);
  const events = parse(answer.events).filter((event) => !isHeartbeat(event));
  const body = bodyOf(answer.text);
  // The chunks of Chat Completions have no type.
  const error =
    events.find(({ type, error }) => (type ? type === "error" : error))?.error ?? body?.error ?? undefined;
  // A stream may have arrived whole though its client closed it unread.
  const served = answer.whole && !answer.leftAt && answer.status === 200 && !(streams && error);
  // No client reads a JSON body that is cut short, whatever it says.
  const broke = !answer.whole && !(streams && error);
  return { events, body, error, served, broke, status: answer.status };
}

export const isOverload = (error) =>
  error?.type === "overloaded_error" || error?.code === "server_is_overloaded";
