/** One answer goes to one request, among identical requests with no key. */
import { between } from "./evidence.js";
import { KINDS } from "./kinds/kinds.js";
import { outcomeOf } from "./outcome.js";
import { wasHindered } from "./stopping.js";

/** From an answer's leaving until the store knows of that. */
const MOMENT = 250;

/** The upstream's own name for its answer. A Supervisor gives none for a whole turn, so there it is the run's. */
function answerIn({ kind, ids }, { events, body }) {
  if (kind === "databricks") return [...ids].at(-1);
  return (events[0]?.message ?? events[0]?.response ?? body)?.id;
}

/** Why the replica that served this request could not tell the others, if it could not. */
function untold({ kind, connections }, { runs, troubles, exits, moved }) {
  const { id, sentAt, endedAt } = connections.at(-1);
  const isOwn = ({ name }) => runs.some(({ request, from }) => request === id && from === name);
  const own = (wanted) => troubles.filter(({ what }) => what === wanted).filter(isOwn);
  // It serves its client all the same.
  if (own("no store").some(between(sentAt, endedAt + MOMENT))) return "shared by a replica with no store";
  // Nobody can tell whether the answer had left. A model's own driver is then taken to have sent it.
  const lost = [...exits.filter(isOwn).map(({ over }) => over), ...own("frozen").map(({ at }) => at)];
  const wasLost = lost.some((at) => Math.abs(at - endedAt) <= MOMENT);
  return wasLost && (kind === "databricks" || moved) ? "shared by a replica lost as it answered" : undefined;
}

/** A Stop is only known once it has reached the store. */
function stopWasLost(turn, evidence) {
  return wasHindered(turn, turn.connections.at(-1), { ...evidence, moved: true });
}

/** `turns` are the requests of one group, and this judges the one at `position`. */
export function judgeSample(turns, position, evidence) {
  const turn = turns[position];
  const outcome = outcomeOf(turn);
  const faults = [...KINDS[turn.kind].judgeAnswer(turn, outcome, evidence)];
  if (turn.connections.at(-1).leftAt) return { faults, ending: "stopped" };
  if (!outcome.served) return { faults, ending: "failed" };

  const answer = answerIn(turn, outcome);
  const rivals = turns.filter((other) => other !== turn && answerIn(other, outcomeOf(other)) === answer);
  let ending = "served";
  for (const rival of rivals) {
    if (rival.connections.at(-1).leftAt) {
      const joinedAfterStop = turn.connections.at(-1).sentAt >= rival.connections.at(-1).leftAt;
      if (!joinedAfterStop) continue;
      if (stopWasLost(rival, evidence)) ending = "served an answer whose Stop was lost";
      else faults.push("6: it got an answer that had been stopped");
    } else if (outcomeOf(rival).served) {
      const excuse = untold(turn, evidence) ?? untold(rival, evidence);
      if (excuse) ending = excuse;
      else faults.push("6: one answer reached two requests");
    }
  }
  return { faults, ending };
}
