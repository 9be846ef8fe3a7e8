/** Promises 1 to 4, for a turn of the Supervisor. */
import { isDeepStrictEqual } from "node:util";
import { wholeAnswer } from "../whole-answer.js";
import { leftOnWaking, parse } from "./evidence.js";

export const textOf = (item) =>
  item.output ?? (Array.isArray(item.content) ? item.content.map(({ text }) => text).join("") : item.content);
const isFinished = (item) =>
  item.status !== "incomplete" && item.role !== "user" && / (says|has) /.test(textOf(item) ?? "");
export const said = (items) => items.filter(isFinished).map(textOf);
const doneItems = (events) => events.filter(({ type }) => type === "response.output_item.done");
export const saidInStream = (events) => said(doneItems(events).map(({ item }) => item));
const isEnding = ({ type }) => /^response\.(completed|incomplete|failed)$/.test(type);

export function* transparentAndNeverShort(turn, later) {
  const whole = wholeAnswer(turn.prompt);
  const streamed = parse(turn.connections.flatMap(({ events }) => events));
  const last = turn.connections.at(-1);
  const warned =
    last && parse(last.events).some(({ type }) => type === "error" || type === "response.incomplete");
  if (last?.whole && last.status === 200 && !warned && !isDeepStrictEqual(saidInStream(streamed), whole)) {
    yield "2: a stream ended as if whole, and was not";
  }
  if (turn.reply?.status === 200 && !isDeepStrictEqual(said(JSON.parse(turn.reply.text).output), whole)) {
    yield "2: a reply was not whole";
  }
  if (turn.once) return;

  const { status, output = [], message } = turn.response;
  if (!status) yield `3: it cannot be retrieved (${message})`;
  const expected = status === "completed" ? whole : whole.slice(0, said(output).length);
  if (!isDeepStrictEqual(said(output), expected)) yield `1: the ${status} output is not what the agent said`;
  if (!isDeepStrictEqual(saidInStream(parse(turn.replay)), said(output))) {
    yield "1: the log and the response differ";
  }
  if (last && !isDeepStrictEqual(saidInStream(streamed), said(output))) {
    yield "1: the stream and the response differ";
  }
  if (status === "cancelled" && !turn.cancelled) yield "1: it was cancelled, though nobody had left or asked";
  if (status === "incomplete" && !later.some(({ policy }) => policy === "steer")) {
    yield "1: it was steered by nothing";
  }
}

export function* finishedWorkKept(turn, legs, wakings, excused) {
  if (turn.response?.status === "failed" && legs.at(-1)?.refused) yield "3: a passing outage ended it";
  const seen = doneItems(parse(turn.connections.flatMap(({ events }) => events))).filter(({ item }) =>
    isFinished(item),
  );
  for (const leg of legs) {
    const missing = seen.find(({ at, item }) => at < leg.at && !said(leg.history).includes(textOf(item)));
    if (missing && leftOnWaking(leg, wakings)) excused.push(leg);
    else if (missing) yield `3: a history lacks "${textOf(missing.item)}", which the client had seen`;
  }
}

export function* oneWriterOneOrder(turn, earlier, legs) {
  if (turn.ids.size > 1) yield "4: one key made two runs";
  const named = new Map();
  const streamed = turn.connections.flatMap(({ events }) => events);
  for (const events of [streamed, turn.replay ?? []]) {
    let previous = -1;
    for (const { data } of events) {
      const number = JSON.parse(data).sequence_number;
      if (number === undefined) continue;
      if (number <= previous) yield `4: sequence number ${number} came after ${previous}`;
      if ((named.get(number) ?? data) !== data) yield `4: sequence number ${number} names two events`;
      named.set(number, data);
      previous = number;
    }
  }
  if (parse(turn.replay ?? []).filter(isEnding).length > 1) yield "4: it has two endings";

  const before = earlier.flatMap(({ prompt, response }) => [prompt, ...said(response.output ?? [])]);
  for (const { history } of legs) {
    const told = history
      .filter((item) => isFinished(item) || (item.role === "user" && item.content !== "continue"))
      .map(textOf);
    if (!isDeepStrictEqual(told.slice(0, before.length + 1), [...before, turn.prompt])) {
      yield "4: a turn ran without all of those before it, in order";
    }
  }
}
