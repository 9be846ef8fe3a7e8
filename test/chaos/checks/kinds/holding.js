/** What a client of any protocol in `../../protocols` must get, and where the rules of holding allow a failure. */
import { isDeepStrictEqual } from "node:util";
import { hadNoAttemptLeft } from "../budget.js";
import { isHeartbeat, isOverload } from "../outcome.js";

const MOST_FRUITLESS_LEGS = 3;

const isThought = ({ of }) => of === "thought";
const callsIn = (items) => items.filter(({ of }) => of === "call");
const isStartOf = (whole, { of, text, closed }) =>
  whole?.of === of && (closed ? text === whole.text : whole.text.startsWith(text));

/** The events that the upstream sent whole in this leg. */
const eventsOf = ({ sent }) =>
  [...sent.matchAll(/^data: (\{.*)\n\n/gm)]
    .map(([, data]) => JSON.parse(data))
    .filter((event) => !isHeartbeat(event));

export const holdingChecks = (protocol) => ({
  judgeAnswer: (turn, outcome, { holdingLegs }) => judgeAnswer(protocol, turn, outcome, holdingLegs),
  judgeWork: (turn, outcome, evidence) => judgeWork(protocol, turn, outcome, evidence),
  // Each attempt may show the same reasoning, so `judgeEvents` checks those frames by what they add up to.
  mayComeAgain: (frame) => protocol.UNSIGNED_THOUGHT?.test(frame),
  exception: (turn, outcome, evidence) => exception(protocol, turn, outcome, evidence),
  servedAs: (_, __, { holdingLegs }) => {
    if (holdingLegs.at(-1)?.fellBack) return "served by the fallback model";
    return holdingLegs.length > 1 ? "served after a mend" : undefined;
  },
});

function* judgeAnswer(protocol, turn, outcome, legs) {
  const items = protocol.itemsIn(outcome.events);
  const [thought, ...expected] = protocol.expectedItems(turn);
  // The model thinks anew in each leg, so a thought may also follow a result or a text.
  const others = items.filter((item) => !isThought(item));
  const [calls, dueCalls] = [callsIn(items), callsIn(expected)];
  if (outcome.served && calls.length < dueCalls.length) yield "6: a call was lost";
  if (calls.length > dueCalls.length || new Set(calls.map(({ id }) => id)).size < calls.length)
    yield "6: a call was doubled";
  if (!others.every((item, at) => isStartOf(expected[at], item))) yield "1: the items are not the model's";
  if (!items.filter(isThought).every((item) => isStartOf(thought, item)))
    yield "1: a thought is not the model's";
  if (items.some((item, at) => at > 0 && isThought(item) && isThought(items[at - 1])))
    yield "6: one attempt's thought stands before another's answer";
  const isWhole =
    others.length === expected.length && isThought(items[0]) && items.every(({ closed }) => closed);
  if (outcome.served && !isWhole) yield "2: it ended as if whole, and was not";
  yield* protocol.judgeEvents(turn, outcome, legs);
  if (turn.nextTurnRefused) yield `6: the next turn is refused; ${turn.nextTurnRefused}`;
}

function* judgeWork({ FALLBACK }, turn, { events, error }, { holdingLegs: legs, lostDriver }) {
  const { model } = JSON.parse(turn.sent);
  const toFallback = turn.sent.replace(`"model":"${model}"`, `"model":"${FALLBACK?.to}"`);
  if (legs.some(({ text, fellBack }) => text && text !== (fellBack ? toFallback : turn.sent)))
    yield "6: a first leg is not the client's own bytes";
  if (legs.some(({ fellBack, isFirst }) => fellBack && (isFirst || !FALLBACK.from.includes(model))))
    yield "6: it went to a fallback model with no cause";
  if (legs.filter(({ acted }) => acted).length > 1) yield "6: its action ran twice";
  if (turn.hold === "all" && turn.plan !== "acts" && !lostDriver && legs.some(({ text }) => !text))
    yield "6: a run that holds everything sent a hidden message";
  if (legs.length !== 1 || lostDriver || !isOverload(error)) return;
  const gistOf = ({ type, choices }) => type ?? choices;
  if (!isDeepStrictEqual(eventsOf(legs[0]).map(gistOf), events.map(gistOf)))
    yield "6: a failure came without the events that the client would have had directly";
}

function exception(protocol, turn, { events, error, broke }, evidence) {
  const { holdingLegs: legs, holdingLegsFrom, lostDriver } = evidence;
  const [items, leg] = [protocol.itemsIn(events), legs.at(-1)];
  if (!broke && !(isOverload(error) && legs.some(({ fault }) => fault?.errorAfter >= 0))) return undefined;
  if (turn.plan === "acts" && (lostDriver || mayHaveActed(protocol, items, leg))) return "an action in doubt";
  if (!leg) return undefined;
  // For an edge, each delta is stored before it is sent.
  if (!turn.edge && lostDriver && broke && items.length > 0) return "a stream ahead of its log";
  const last = withoutHeld(items, turn.hold).at(-1);
  const canBeMended =
    !last || last.of === "text" || last.of === "action" || (isThought(last) && protocol.UNSIGNED_THOUGHT);
  if (!canBeMended)
    return lostDriver || legs.some(({ cut }) => cut) ? "a break past what was held" : undefined;
  if (!last && leg.cut && hadNoAttemptLeft(leg, holdingLegsFrom(leg.from), turn.connections[0].endedAt))
    return "no attempt left in the budget";
  const fruitless = legs.filter(({ cut, history }) => cut && isDeepStrictEqual(history, leg.history));
  return leg.cut && fruitless.length >= MOST_FRUITLESS_LEGS ? "three legs that brought nothing" : undefined;
}

/**
 * A gateway that has read nothing of a leg cannot tell what the server did. If a mend breaks in an action, the
 * client gets the first leg's events, so only the upstream's record shows that action.
 */
function mayHaveActed(protocol, items, leg) {
  const ofLastLeg = leg?.cut ? protocol.itemsIn(eventsOf(leg)) : [];
  const wasUnread = leg?.fault && !leg.sent.includes("\n\n");
  return wasUnread || [...items, ...ofLastLeg].some(({ of, closed }) => of === "action" && !closed);
}

/** A failure comes after the events that were held. These are the items that the client had before it. */
function withoutHeld(items, hold) {
  const wasHeld = ({ of, text, closed }) => {
    if (hold === "all") return true;
    if (hold === "none") return (of === "text" || of === "thought") && !text && !closed;
    if (of === "thought") return hold === "thinking" || !text;
    return of === "call" || (of === "text" && !text);
  };
  return items.slice(0, items.findLastIndex((item) => !wasHeld(item)) + 1);
}
