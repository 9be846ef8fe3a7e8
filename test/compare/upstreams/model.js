/** The stand-in model. It reads from a history how far its task has come, and says the rest. */
import { CLOSING, QUESTION, THANKS, TOKEN_SIZE, TOOL } from "../tasks.js";

/** A shorter match between a message and the end of the text could be chance. */
const SHORTEST_QUOTE = 8;

/** Tools that change nothing, for the coding agents, which bring their own. */
const CALLS = [
  TOOL,
  { name: "Read", input: { file_path: "lakes.txt" } },
  { name: "read", input: { filePath: "lakes.txt" } },
  { name: "exec_command", input: { cmd: "cat lakes.txt" } },
];

const aside = (text) => ({ counts: false, blocks: [{ type: "text", text, from: 0 }] });

/**
 * `history` is a list of `{ role, type, text }`, one for each block or item. The reply `counts` if it is
 * work on the question, and not the next turn or an agent's request for a title.
 */
export function replyTo(history, task, toolNames) {
  const asked = history.findIndex(({ role, text }) => role === "user" && text?.includes(QUESTION));
  const since = history.slice(asked + 1);
  if (history.some(({ type, text }) => type === "output" || text?.includes(THANKS))) return aside(CLOSING);
  const call = CALLS.find(({ name }) => toolNames.includes(name));
  if (asked < 0 || !call) return aside("Lakes");

  const script = task.map((block, index) => ({
    ...block,
    ...(block.type === "call" && { name: call.name, text: JSON.stringify(call.input) }),
    index,
    from: 0,
  }));
  const said = since.filter(({ role }) => role === "assistant");
  const last = script.findLast((block) => progressIn(block, said) > 0);
  const pause = script.find(({ pauses }) => pauses);
  const isFollowUp = Boolean(pause && last && last.index >= pause.index);
  const rest = script.slice(last ? last.index + 1 : 0, pause && !isFollowUp ? pause.index + 1 : undefined);
  const request = since.slice(since.findLastIndex(({ role }) => role === "assistant") + 1);
  const resumed = last?.type === "text" ? resume(last, progressIn(last, said), request, script) : [];
  return { counts: true, isFollowUp, blocks: [...resumed, ...rest] };
}

/** For a text, the number of its characters that the history holds. */
function progressIn(block, said) {
  if (block.type === "thought") return 0;
  const alike = said.filter(({ type }) => type === block.type);
  if (block.type !== "text") return alike.length;
  const pieces = alike.filter(({ text }) => block.text.includes(text));
  return Math.max(0, ...pieces.map(({ text }) => block.text.indexOf(text) + text.length));
}

/** Goes on with a text. If the request quotes the text's end, the model begins by repeating that quote. */
function resume(block, reached, request, script) {
  const words = request.map(({ text }) => text).join("");
  const sofar = block.text.slice(0, reached).trimEnd();
  let from = 0;
  while (!words.includes(sofar.slice(from))) from++;
  if (sofar.length - from < SHORTEST_QUOTE) from = reached;
  // A model that thinks does so at the start of every reply. No fault is placed in this thought.
  const thoughts = script.filter(({ type }) => type === "thought").map((one) => ({ ...one, index: "again" }));
  return from < block.text.length ? [...thoughts, { ...block, from }] : thoughts;
}

/** A block's deltas. They end at the same offsets in every reply, so that a place means one thing. */
export function deltasOf({ text, from, index }) {
  const deltas = [];
  for (let start = from; start < text.length; ) {
    const end = start - (start % TOKEN_SIZE) + TOKEN_SIZE;
    deltas.push({ piece: text.slice(start, end), at: `${index}:${start}` });
    start = end;
  }
  return deltas;
}

export const inputTokensOf = (...parts) => Math.ceil(JSON.stringify(parts).length / TOKEN_SIZE);
