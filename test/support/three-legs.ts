/** A Supervisor's run of three legs that is short enough to be cut at every byte. */
import { textOf } from "./client.ts";
import { call, checkpoint, DONE, delta, done, message, sse } from "./stage.ts";

/** Each text has a character of several bytes, so that some cuts fall inside one. */
export const SHAPES = [
  { lifecycle: false, text: "café", lineEnd: "\n", dialect: "upstream" },
  { lifecycle: false, text: "日本🙂", lineEnd: "\r\n", dialect: "openai" },
  { lifecycle: true, text: 'é "b"\n', lineEnd: "\r\n", dialect: "upstream" },
  { lifecycle: true, text: "日本🙂", lineEnd: "\n", dialect: "openai" },
];

export const itemsOf = (text) => [
  message(`1 ${text}`),
  call("c"),
  { type: "function_call_output", call_id: "c", output: "2" },
  checkpoint("first"),
  message("3"),
  checkpoint("second"),
  message(`4 ${text}`),
];

/** A stateless agent's next leg: from where the history leaves off to a checkpoint, or to the end. */
export function legAfter(history, { text, lifecycle, lineEnd }) {
  const known = (item) =>
    history.some(
      (one) => one.type === item.type && (item.step ? one.id === item.id : textOf(one) === textOf(item)),
    );
  const all = itemsOf(text);
  const rest = all.slice(all.findLastIndex(known) + 1);
  const items = rest.slice(0, rest.findIndex((item) => item.step) + 1 || undefined);
  const step = lifecycle ? {} : { step: 1 };
  const events = items.flatMap((item) => [
    ...(item.type === "message" ? [delta(textOf(item), "m", step)] : []),
    done(item, { ...step, id: undefined }),
  ]);
  const framed = lifecycle
    ? [{ type: "response.created", response: {} }, ...events, { type: "response.completed", response: {} }]
    : [...events, DONE];
  return Buffer.from(sse(...framed).replaceAll("\n", lineEnd));
}
