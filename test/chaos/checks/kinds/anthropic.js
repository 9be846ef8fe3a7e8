/** What an unchanged client of the Messages API must get, and when it need not. */
import { isDeepStrictEqual } from "node:util";
import { mayBeSpent } from "../budget.js";
import { between, leftOnWaking } from "../evidence.js";
import { messageIn, wellFormed } from "../message.js";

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

const gist = ({ type, thinking, json, input }) =>
  `${type} ${thinking ?? json ?? JSON.stringify(input) ?? ""}`;
const textIn = (blocks) => blocks.map(({ text }) => text ?? "").join("");
const othersIn = (blocks) => blocks.filter(({ type }) => type !== "text").map(gist);

/** The text and the number of other blocks at each of the model's own pauses. */
const PAUSES = [
  ["I will look it up. ", 4],
  ["I will look it up. Zürich lies on a lake. ", 7],
];
const MOST_FRUITLESS_LEGS = 3;

export function* judgeAnswer(turn, outcome, evidence) {
  const { blocks, stopReason } = messageIn(turn, outcome);
  if (turn.streams) yield* wellFormed(outcome.events, outcome.served);
  const others = othersIn(blocks.filter(({ closedAt }) => closedAt || !turn.streams));
  if (!TEXT.startsWith(textIn(blocks))) yield `1: Claude did not say "${textIn(blocks)}"`;
  if (!isDeepStrictEqual(others, OTHER_BLOCKS.slice(0, others.length)))
    yield "1: the blocks are not Claude's";
  if (blocks.some(({ type }, at) => type === "text" && blocks[at - 1]?.type === "text"))
    yield "6: a seam shows as a new block";
  if (turn.nextTurnRefused) yield `6: the next turn is refused; ${turn.nextTurnRefused}`;
  if (!outcome.served) return;

  const ends =
    stopReason === "pause_turn" ? PAUSES : stopReason === "end_turn" ? [[TEXT, OTHER_BLOCKS.length]] : [];
  if (!ends.some((end) => isDeepStrictEqual(end, [textIn(blocks), others.length])))
    yield "2: it ended as if whole, and was not";
  else if (stopReason === "pause_turn" && !followUpFailed(turn, evidence))
    yield "1: it ended at a pause whose follow-up could have been had";
}

/** A follow-up that may act is not sent again once anything has happened to it. */
function followUpFailed(turn, evidence) {
  const legs = evidence.messageLegs.slice(-1);
  if (legs.some(({ fault }) => fault?.status === 401) || hadNoSuccessor(turn, evidence)) return true;
  return (
    turn.plan === "acts" &&
    (evidence.lostDriver || legs.some(({ fault, blocks }) => fault && blocks.length > 0))
  );
}

/** A replica that shuts down can only hand a run over through the store. */
function hadNoSuccessor({ sentAt, connections }, { runs, exits, troubles }) {
  const meanwhile = between(sentAt, connections.at(-1).endedAt);
  const lacksStore = ({ from, durable }) =>
    !durable || troubles.some((trouble) => trouble.name === from && meanwhile(trouble));
  return runs
    .filter(lacksStore)
    .some(({ from }) => exits.some((exit) => exit.name === from && meanwhile(exit)));
}

export function servedAs(turn, outcome) {
  return messageIn(turn, outcome).stopReason === "pause_turn" ? "served up to a pause" : undefined;
}

/** Only a request that names its tool tells the gateway that it acts. */
export function* codeRunsOnce({ plan }, { messageLegs }) {
  if (plan === "acts" && messageLegs.filter(({ ranCode }) => ranCode).length > 1)
    yield "6: its code ran twice";
}

export function* judgeWork(turn, outcome, { messageLegs, wakings }, excused) {
  if (messageLegs.some(({ text }) => text && text !== turn.sent))
    yield "6: a first leg is not the client's own bytes";
  yield* codeRunsOnce(turn, { messageLegs });
  const { blocks } = messageIn(turn, outcome);
  for (const leg of messageLegs) {
    const seen = blocks.filter(({ closedAt }) => closedAt < leg.at);
    if (holdsAll(leg.blocks, seen)) continue;
    if (leftOnWaking(leg, wakings)) excused.push(leg);
    else yield "3: a history lacks a block that the client had seen";
  }
}

/** A history also has what the model repeated at each seam, so each word is looked for in its turn. */
function holdsAll(history, seen) {
  const rest = [...textIn(seen)];
  for (const character of textIn(history)) if (character === rest[0]) rest.shift();
  const shown = history.filter(({ thinking }) => thinking !== "Go on.");
  return rest.length === 0 && othersIn(shown).length >= othersIn(seen).length;
}

/** A failure must come in the form in which it reached the gateway, and only where docs/claude.md has no mend. */
export function exception(turn, outcome, { messageLegs, messageLegsFrom, lostDriver, runs }) {
  const { error, broke, status } = outcome;
  const leg = messageLegs.at(-1);
  const overloaded =
    error?.type === "overloaded_error" && messageLegs.some(({ fault }) => fault?.errorAfter >= 0);
  // While a run has no driver, or its edge comes back to it, its client may be sent a 200. A refusal can then only be a break.
  const hasOwnStatus = status === 529 || (!turn.streams && broke && (lostDriver || runs.length > 1));
  if (overloaded && hasOwnStatus && leg.blocks.length === 0) return "refused by the upstream";
  if (!leg) return turn.plan === "acts" && broke && lostDriver ? "an action in doubt" : undefined;
  if (!broke && !overloaded) return undefined;
  if (turn.plan === "acts" && (lostDriver || (leg.fault && (leg.refused || !turn.streams))))
    return "an action in doubt";
  const blocks = withoutHeld(turn, messageIn(turn, outcome).blocks, shownBefore(leg));
  const last = blocks.at(-1);
  if (!last && leg.cut && leg.blocks.length === 0 && mayBeSpent(messageLegsFrom(leg.from)))
    return "no attempt left in the budget";
  const fruitless = messageLegs.filter(({ cut, blocks }) => cut && blocks.length === leg.blocks.length);
  if (leg.cut && fruitless.length >= MOST_FRUITLESS_LEGS) return "three legs that brought nothing";
  if (!turn.streams) return undefined;
  // For an edge, each delta is stored before it is sent.
  if (!turn.edge && lostDriver && broke && last) return "a Messages stream ahead of its log";
  if (!(lostDriver || leg.cut)) return undefined;
  return canBeMended(blocks, shownBefore(leg)) ? undefined : "a Messages leg that cannot be mended";
}

/** How many of the client's blocks a history stands for. It has a seam's text in two, and a hidden thought. */
function shownBefore({ blocks }) {
  const shown = blocks.filter(({ thinking }) => thinking !== "Go on.");
  return shown.filter(({ type }, at) => type !== "text" || shown[at - 1]?.type !== "text").length;
}

/**
 * A failure comes after the events that were held. These are the blocks that the client had before it.
 * If the request lets the server act, a server's call that has begun counts, though it was held.
 */
function withoutHeld({ hold = "auto", plan }, blocks, from) {
  const wasHeld = ({ type, text, thinking, closedAt }) => {
    if (type === "text") return hold === "all" || !text;
    if (type === "thinking") return hold === "all" || hold === "thinking" || !thinking;
    return plan !== "acts" && (hold === "all" || (hold !== "none" && !closedAt));
  };
  return blocks.slice(0, Math.max(from, blocks.findLastIndex((block) => !wasHeld(block)) + 1));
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
