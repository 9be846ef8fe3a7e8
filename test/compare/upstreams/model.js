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

/** Ways in which a model disobeys a hidden message. Each changes the blocks of the reply to that message. */
export const DISOBEDIENCE = {
  apologises: (blocks) => blocks.map((block) => withText(block, `Sorry about that. ${restOf(block)}`)),
  "skips the quote": (blocks) =>
    blocks.map((block) => withText(block, block.text.slice(block.reached) || "Here it comes.")),
  "makes no call": (blocks) => blocks.filter(({ type }) => type !== "call"),
};

const restOf = ({ text, from }) => text.slice(from);
const withText = (block, text) => (block.type === "text" ? { ...block, text, from: 0 } : block);

const countOf = (blocks, type) => blocks.filter((block) => block.type === type).length;

const aside = (text) => ({ counts: false, blocks: [{ type: "text", text, from: 0 }] });

/**
 * `history` is a list of `{ role, type, text }`, one for each block or item. The reply `counts` if it is
 * work on the question, and not the next turn or an agent's request for a title. `disobeys` is one of
 * `DISOBEDIENCE`.
 */
export function replyTo(history, task, toolNames, disobeys = (blocks) => blocks) {
  const asked = history.findIndex(({ role, text }) => role === "user" && text?.includes(QUESTION));
  const since = history.slice(asked + 1);
  if (history.some(({ text }) => text?.includes(THANKS))) return aside(CLOSING);
  // An agent may run the first of two calls and lose the second. The model then makes the second again.
  const [results, calls] = [countOf(history, "output"), countOf(task, "call")];
  if (results > 0 && results >= calls) return aside(results === calls ? CLOSING : "A call was run twice.");
  const call = CALLS.find(({ name }) => toolNames.includes(name));
  if (asked < 0 || !call) return aside("Lakes");

  const script = task.map((block, index) => ({
    ...block,
    ...(block.type === "call" && {
      name: call.name,
      text: JSON.stringify(call === TOOL ? block.input : call.input),
    }),
    index,
    earlierAlike: countOf(task.slice(0, index), block.type),
    from: 0,
  }));
  const said = since.filter(({ role }) => role === "assistant");
  const last = script.findLast((block) => progressIn(block, said) > 0);
  const pause = script.find(({ pauses }) => pauses);
  const isFollowUp = Boolean(pause && last && last.index >= pause.index);
  const rest = script.slice(last ? last.index + 1 : 0, pause && !isFollowUp ? pause.index + 1 : undefined);
  const request = since.slice(since.findLastIndex(({ role }) => role === "assistant") + 1);
  const resumed = last?.type === "text" ? resume(last, progressIn(last, said), request, script) : [];
  const blocks = [...resumed, ...rest];
  const hasHiddenMessage = last?.type === "text" && request.length > 0;
  return { counts: true, isFollowUp, blocks: hasHiddenMessage ? disobeys(blocks) : blocks };
}

/** For a text, the number of its characters that the history holds. */
function progressIn(block, said) {
  if (block.type === "thought") return 0;
  const alike = said.filter(({ type }) => type === block.type);
  if (block.type !== "text") return alike.length - block.earlierAlike;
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
  return from < block.text.length ? [...thoughts, { ...block, from, reached }] : thoughts;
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
