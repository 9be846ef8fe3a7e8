/** What an unchanged client of the Supervisor must get, and when it need not. */
import { isDeepStrictEqual } from "node:util";
import { wholeAnswer } from "../../whole-answer.js";
import { finishedWorkKept, oneWriterOneOrder, said, saidInStream, textOf } from "../supervisor.js";

export function* judgeAnswer(turn, { events, body, served }) {
  const whole = wholeAnswer(turn.prompt);
  const got = turn.streams ? saidInStream(events) : said(body?.output ?? []);
  if (!isDeepStrictEqual(got, served ? whole : whole.slice(0, got.length))) {
    yield served ? "2: it ended as if whole, and was not" : "1: it is not what the agent said";
  }
  if (served && turn.streams && turn.connections.at(-1).dones === 0) yield "2: it ended without [DONE]";
  yield* deltasAddUp(events);
}

export function* judgeWork(turn, _, { legs, approvedCalls, wakings }, excused) {
  if (approvedCalls.length > 1) yield "3: an approved call ran twice";
  yield* finishedWorkKept(turn, legs, wakings, excused);
  yield* oneWriterOneOrder(turn, [], legs);
}

function* deltasAddUp(events) {
  const texts = new Map();
  for (const { type, item_id, delta, item } of events) {
    if (type === "response.output_text.delta") texts.set(item_id, (texts.get(item_id) ?? "") + delta);
    if (type !== "response.output_item.done" || !texts.has(item.id)) continue;
    if (item.status !== "incomplete" && texts.get(item.id) !== textOf(item)) {
      yield `1: the deltas of "${textOf(item)}" were "${texts.get(item.id)}"`;
    }
    // The Supervisor gives all of a leg's messages one id.
    texts.delete(item.id);
  }
}

/** The call is in doubt only if its leg broke, and its result reached neither the client nor a later leg. */
export function exception(turn, { events, error }, { legs, lostDriver }) {
  if (turn.plan !== "approves" || error?.code !== "outcome_unknown") return undefined;
  const [result] = wholeAnswer(turn.prompt);
  const known = [...saidInStream(events), ...legs.flatMap(({ history }) => said(history))].includes(result);
  return !known && (lostDriver || legs.some(({ cut }) => cut)) ? "an approved call in doubt" : undefined;
}
