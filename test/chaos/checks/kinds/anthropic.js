/** What an unchanged client of the Messages API must get, and when it need not. */
import { isDeepStrictEqual } from "node:util";
import { leftOnWaking } from "../evidence.js";

const TEXT = "I will look it up. Zürich lies on a lake. It covers 88 km², all told.";
const OTHER_BLOCKS = [
  "thinking Search.",
  'server_tool_use {"query":"Zürich"}',
  "web_search_tool_result ",
  'server_tool_use {"query":"lake"}',
  "web_search_tool_result ",
  'server_tool_use {"command":"area"}',
  "bash_code_execution_tool_result ",
];
/** A letter for each type of event, so that their order can be held to a pattern. */
const LETTERS = {
  message_start: "M",
  content_block_start: "s",
  content_block_delta: "d",
  content_block_stop: "e",
  message_delta: "D",
  message_stop: "S",
  error: "!",
};
const WHOLE = /^M(sd*e)+DS$/;
const BEGUN = /^(M(sd*e)*(sd*|DS?)?)?!?$/;

const gist = ({ type, thinking, json, input }) =>
  `${type} ${thinking ?? json ?? JSON.stringify(input) ?? ""}`;
const textIn = (blocks) => blocks.map(({ text }) => text ?? "").join("");
const othersIn = (blocks) => blocks.filter(({ type }) => type !== "text").map(gist);

function blocksOf(events) {
  const blocks = [];
  for (const { type, at, content_block, delta } of events) {
    if (type === "content_block_start") blocks.push({ ...content_block, deltas: 0 });
    const block = blocks.at(-1) ?? {};
    if (type === "content_block_stop") block.closedAt = at;
    if (type !== "content_block_delta") continue;
    block.deltas++;
    if (delta.text) block.text += delta.text;
    if (delta.thinking) block.thinking += delta.thinking;
    if (delta.partial_json) block.json = (block.json ?? "") + delta.partial_json;
  }
  return blocks;
}

export function* judge(turn, { events, body, served }, { messageLegs, wakings }, excused) {
  const blocks = turn.streams ? blocksOf(events) : (body?.content ?? []);
  if (turn.streams) yield* wellFormed(events, served);
  const others = othersIn(blocks.filter(({ closedAt }) => closedAt || !turn.streams));
  if (!TEXT.startsWith(textIn(blocks))) yield `1: Claude did not say "${textIn(blocks)}"`;
  if (!isDeepStrictEqual(others, OTHER_BLOCKS.slice(0, others.length)))
    yield "1: the blocks are not Claude's";

  const { stop_reason } =
    (turn.streams ? events.find(({ type }) => type === "message_delta")?.delta : body) ?? {};
  const isWhole =
    textIn(blocks) === TEXT && others.length === OTHER_BLOCKS.length && stop_reason === "end_turn";
  if (served && !isWhole) yield "2: it ended as if whole, and was not";

  for (const leg of messageLegs) {
    const seen = blocks.filter(({ closedAt }) => closedAt < leg.at);
    if (textIn(leg.blocks).startsWith(textIn(seen)) && othersIn(leg.blocks).length >= othersIn(seen).length)
      continue;
    if (leftOnWaking(leg, wakings)) excused.push(leg);
    else yield "3: a history lacks a block that the client had seen";
  }
}

function* wellFormed(events, served) {
  const order = events.map(({ type }) => LETTERS[type] ?? "?").join("");
  if (!(served ? WHOLE : BEGUN).test(order)) yield `1: the events are not those of one message (${order})`;
  let current = -1;
  for (const { type, index } of events) {
    if (type === "content_block_start") current++;
    if (type.startsWith("content_block") && index !== current)
      yield `1: block ${current} has the index ${index}`;
  }
}

/** Only a stream can be beyond mending, and only where the table in docs/claude.md says so. */
export function exception(turn, { events, error }, { messageLegs, lostDriver }) {
  const broke = error?.code === "upstream_interrupted" || error?.type === "overloaded_error";
  if (!turn.streams || !broke) return undefined;
  const blocks = blocksOf(events);
  const last = blocks.at(-1);
  // For an edge, each delta is stored before it is sent.
  if (!turn.edge && lostDriver && last?.deltas > 0 && !last.closedAt && /taken over/.test(error.message)) {
    return "a Messages stream ahead of its log";
  }
  const leg = messageLegs.at(-1);
  if (!leg || !(lostDriver || leg.cut)) return undefined;
  return canBeMended(blocks, leg.blocks.length) ? undefined : "a Messages leg that cannot be mended";
}

/** The broken leg's blocks begin at `from`. */
function canBeMended(blocks, from) {
  const last = blocks.at(-1);
  if (blocks.length <= from) return true;
  // The container in which it ran is named only at the leg's end.
  if (blocks.slice(from).some(({ type }) => type.includes("code_execution"))) return false;
  if (last.type.endsWith("_tool_result")) return last.closedAt !== undefined;
  const answered = new Set(blocks.map(({ tool_use_id }) => tool_use_id));
  const allAnswered = blocks.every(({ type, id }) => type !== "server_tool_use" || answered.has(id));
  return last.type === "text" && last.text.trim() !== "" && allAnswered;
}
