/**
 * Judges what clients got, and what the upstream was sent, against the five promises in
 * docs/behaviour.md. It imports nothing of the gateway's.
 */
import { isDeepStrictEqual } from "node:util";
import { taskOf } from "./task.js";

/** A request that was being written as its process was stopped still leaves when it wakes. */
const JUST_WOKEN = 300;

const parse = (events) => events.map(({ at, data }) => ({ at, ...JSON.parse(data) }));
const textOf = (item) =>
  item.output ?? (Array.isArray(item.content) ? item.content.map(({ text }) => text).join("") : item.content);
const isFinished = (item) =>
  item.status !== "incomplete" && item.role !== "user" && / (says|has) /.test(textOf(item) ?? "");
const said = (items) => items.filter(isFinished).map(textOf);
const doneItems = (events) => events.filter(({ type }) => type === "response.output_item.done");
const saidInStream = (events) => said(doneItems(events).map(({ item }) => item));
const isEnding = ({ type }) => /^response\.(completed|incomplete|failed)$/.test(type);

function wholeAnswer(prompt) {
  const { steps, answer } = taskOf(prompt);
  return [...steps.flatMap(({ say, result }) => [say, result]), answer];
}

function* transparentAndNeverShort(turn, later) {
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

function* finishedWorkKept(turn, legs, wakings, excused) {
  if (turn.response?.status === "failed" && legs.at(-1)?.refused) yield "3: a passing outage ended it";
  const seen = doneItems(parse(turn.connections.flatMap(({ events }) => events))).filter(({ item }) =>
    isFinished(item),
  );
  for (const leg of legs) {
    const missing = seen.find(({ at, item }) => at < leg.at && !said(leg.history).includes(textOf(item)));
    const justWoken = wakings.some(
      ({ name, at }) => name === leg.from && leg.at >= at && leg.at < at + JUST_WOKEN,
    );
    if (missing && justWoken) excused.push(leg);
    else if (missing) yield `3: a history lacks "${textOf(missing.item)}", which the client had seen`;
  }
}

function* oneWriterOneOrder(turn, earlier, legs) {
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

/** Returns each broken promise, with the turn that it was broken to. */
export function check(conversations, world) {
  const legsByPrompt = new Map(conversations.flatMap(({ turns }) => turns.map(({ prompt }) => [prompt, []])));
  for (const leg of world.legs) legsByPrompt.get(leg.prompt).push(leg);
  const broken = [...new Set(world.leaks)].map((leak) => ({ what: `5: ${leak}` }));
  const excused = [];

  for (const { turns, stuck } of conversations) {
    if (stuck) broken.push(...turns.map((turn) => ({ turn, what: `2: it never ended (${stuck})` })));
    for (const [position, turn] of stuck ? [] : turns.entries()) {
      const legs = legsByPrompt.get(turn.prompt);
      const faults = [
        ...transparentAndNeverShort(turn, turns.slice(position + 1)),
        ...finishedWorkKept(turn, legs, world.wakings, excused),
        ...oneWriterOneOrder(turn, turns.slice(0, position), legs),
        ...(turn.once || turn.strangerGot === 404 ? [] : [`5: a stranger got ${turn.strangerGot}`]),
      ];
      if (faults.length > 0) broken.push({ turn, what: [...new Set(faults)].slice(0, 3).join("; ") });
    }
  }
  return { broken, excused };
}

export function timelineOf(turn, world) {
  const own = [
    ...turn.connections.flatMap(({ events }, n) =>
      parse(events)
        .filter((event) => event.item || event.response || event.error)
        .map(({ at, type, sequence_number, item, message }) => [
          at,
          `connection ${n} got ${sequence_number} ${type} ${message ?? (item && textOf(item)) ?? ""}`,
        ]),
    ),
    ...world.legs
      .filter(({ prompt }) => prompt === turn.prompt)
      .map(({ at, from, history }) => [at, `${from} sent a leg of ${history.length} items`]),
    ...world.logs
      .filter(({ run }) => turn.ids.has(run))
      .map(({ at, from, msg, detail }) => [at, `${from}: ${msg} ${detail ?? ""}`]),
  ].sort(([a], [b]) => a - b);
  const [start, end] = [own[0]?.[0], own.at(-1)?.[0]];
  const faults = world.faults
    .filter(({ at }) => at > start - 5000 && at <= end)
    .map(({ at, what }) => [at, `FAULT ${what}`]);
  return [...own, ...faults]
    .sort(([a], [b]) => a - b)
    .map(([at, what]) => `${String(at - start).padStart(7)} ms  ${what}`)
    .join("\n");
}
