/** What an unchanged client of the kind `openai` must get, what its upstream must be spared, and the exception. */
import { isDeepStrictEqual } from "node:util";
import { between } from "../evidence.js";
import { outcomeOf } from "../outcome.js";

const TEXTS = {
  "response.reasoning_summary_text.delta": "Look it up.",
  "response.output_text.delta": "The lake is 88 km² in all.",
};

const ofType = (events, wanted) => events.filter(({ type }) => type === wanted);

export function* judgeAnswer(turn, { events, body, served }, { responses }) {
  if (ofType(events, "response.created").length > 1) yield "1: it has two openings";
  for (const [type, whole] of Object.entries(TEXTS)) {
    const text = ofType(events, type)
      .map(({ delta }) => delta)
      .join("");
    if (!whole.startsWith(text)) yield `1: the model did not say "${text}"`;
    else if (served && turn.streams && text !== whole) yield "2: a text ended short";
  }
  if (served && turn.plan !== "leaves") yield* isTheUpstreams(turn, events, body, responses);
}

/** Background mode sets three fields. Any other request goes as it came. */
function isClientsOwn({ sent, plan }, text) {
  if (plan === "passes") return text === sent;
  const inBackground = { ...JSON.parse(sent), background: true, stream: true, store: true };
  return isDeepStrictEqual(JSON.parse(text), inBackground);
}

export function* judgeWork(turn, _, evidence) {
  const creates = evidence.requests.filter(({ what }) => what === "create");
  if (creates.length > 1) yield "3: the create was sent twice";
  if (creates.some(({ text }) => text && !isClientsOwn(turn, text)))
    yield "6: the create is not what the client wrote";
  if (owesCancel(turn, evidence)) yield "1: work that nobody waits for was not cancelled upstream";
}

function* isTheUpstreams({ streams }, events, body, responses) {
  const response = streams ? ofType(events.slice(-1), "response.completed")[0]?.response : body;
  const upstream = responses.find(({ id }) => id === response?.id);
  const own = upstream?.events.at(-1).response;
  if (
    upstream?.status !== "completed" ||
    !isDeepStrictEqual(
      { ...response, background: true, throughline: 0 },
      { ...own, background: true, throughline: 0 },
    )
  ) {
    yield "2: it ended as if whole, and not with the upstream's response";
    return;
  }
  if (response.background) yield "1: it was shown as a background response";
  if (!streams) return;
  const items = (type) => ofType(events, `response.output_item.${type}`).map(({ item }) => item);
  const opened = items("added").map(({ id }) => id);
  if (!isDeepStrictEqual([opened, items("done")], [own.output.map(({ id }) => id), own.output])) {
    yield "1: the stream and the response differ";
  }
}

/** Nobody can cancel a response whose name was lost, or was known only to a replica that has died. */
export function owesCancel(turn, evidence) {
  const { responses, runs, exits } = evidence;
  if (!responses.some(({ status }) => status === "queued" || status === "in_progress")) return false;

  const died = runs.some(({ durable, from }) => !durable && exits.some(({ name }) => name === from));
  return !createWasLost(turn, evidence) && !died;
}

/** A gateway that passed on an event, or ever came back for the response, knew its name. */
function createWasLost(turn, { requests, lostDriver }) {
  const unnamed =
    outcomeOf(turn).events.every(({ type }) => type === "error") &&
    requests.every(({ what }) => what === "create");
  return unnamed && (lostDriver || requests[0]?.cutBeforeAnyEvent);
}

/** What broke the stream is handed over as a break, and not the refusal that its mend met. */
export function exception(turn, { error, broke }, evidence) {
  if (turn.plan === "passes")
    return (broke || error?.code === "outcome_unknown") && wasInTheWay(turn, evidence)
      ? "passed through, and cut off"
      : undefined;
  if (!broke) return undefined;
  if (evidence.requests.some(({ fault }) => fault?.code === "access_revoked"))
    return "refused by the upstream";
  if (createWasLost(turn, evidence)) return "a lost create";
  return wentAheadOfLog(turn, evidence) ? "a stream ahead of its log" : undefined;
}

/** With no edge and no key, a stream does not wait for the store, and a successor cannot tell what it has had. */
function wentAheadOfLog({ edge, streams, sentTo, sentAt, connections: [{ endedAt }] }, { moved, troubles }) {
  return (
    !edge && streams && moved && troubles.filter(({ name }) => name === sentTo).some(between(sentAt, endedAt))
  );
}

/** A request that is passed through has no run, so it ends with its replica or with the way to it. */
function wasInTheWay({ sentAt, connections: [{ endedAt }] }, { exits, cuts, troubles }) {
  return [...exits, ...cuts, ...troubles.filter(({ what }) => what === "frozen")].some(
    between(sentAt, endedAt),
  );
}
