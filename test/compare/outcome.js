/** Names what a client ended up with, in the judge's terms. */
import { inspect, isDeepStrictEqual } from "node:util";
import { callsOf, textsOf } from "./tasks.js";
import { CHAT_ERRORS } from "./upstreams/chat.js";
import { MESSAGES_ERRORS } from "./upstreams/messages.js";
import { RESPONSES_ERRORS } from "./upstreams/response-events.js";

const WORDINGS = [MESSAGES_ERRORS, RESPONSES_ERRORS, CHAT_ERRORS]
  .flatMap(Object.values)
  .map(([, , message]) => message);

/**
 * Many clients put a line break between two blocks, so a text that was split over two is corrupted.
 * Others join all blocks into one, which is right.
 */
export function answerOf({ texts, calls }, task) {
  const shown = texts.filter(Boolean).join("\n");
  const forms = ["\n", ""].map((between) => textsOf(task).join(between));
  const due = callsOf(task);
  const made = calls.map(({ name, input }) => ({ name, input }));
  if (forms.includes(shown) && isDeepStrictEqual(made, due)) return "whole";
  const textBegins = forms.some((form) => form.startsWith(shown));
  const callsBegin =
    made.length === 0 || (forms.includes(shown) && isDeepStrictEqual(made, due.slice(0, made.length)));
  return textBegins && callsBegin ? "short" : "corrupted";
}

/** For agents, which report on their work before they answer: only the last line is the answer. */
export function finalAnswerOf({ texts }, due) {
  const last = texts.join("\n").trim().split("\n").at(-1);
  if (last === due) return "whole";
  // An answer that reaches its end, but differs, has been split or has something twice.
  return last !== "" && (due.endsWith(last) || last.endsWith(due)) ? "corrupted" : "short";
}

export function failureOf(error) {
  const text = describe(error);
  if (WORDINGS.some((wording) => text.includes(wording))) return "upstream's error";
  return /other side closed|ECONNRESET/.test(text) ? "broken connection" : "other";
}

/** An error with its causes. Some SDKs throw an event as it came. */
export function describe(error) {
  if (!(error instanceof Error)) return inspect(error, { depth: 4, breakLength: Infinity });
  const cause = error.cause ?? error.lastError;
  return cause ? `${error.message} < ${describe(cause)}` : error.message;
}
