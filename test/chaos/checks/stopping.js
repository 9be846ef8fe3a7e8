/** Stop means stop, for a client with no key that has closed its stream. */
import { isDeepStrictEqual } from "node:util";
import { wholeAnswer } from "../whole-answer.js";
import { between, leftOnWaking } from "./evidence.js";
import { said } from "./supervisor.js";

/** A replica takes up to a lease to get over a trouble. */
const AFTERMATH = 1000;

/**
 * Whether something stood between the client's closing and the run's driver. A driver that has the client's
 * own connection needs no store. From any other, and from an edge, the news goes through the store.
 */
export function wasHindered({ edge }, { leftAt }, { runs, exits, troubles, cuts, moved, promptly }) {
  const meanwhile = between(leftAt - AFTERMATH, leftAt + promptly);
  const isOwn = ({ name }) => edge || moved || runs.some(({ from }) => from === name);
  // A balancer may send the edge to a replica that is down, and it then tries again later.
  const hinders = { frozen: true, "no store": edge || moved, down: edge };
  const inTheWay = troubles.filter(({ what }) => hinders[what]);
  // The edge may tell any replica, and only one knows a run that is not durable.
  const isHidden = edge && runs.some(({ durable }) => !durable);
  return isHidden || [...exits, ...inTheWay].filter(isOwn).some(meanwhile) || cuts.some(meanwhile);
}

function* legsClose(_, deadline, { messageLegs, holdingLegs }) {
  if ([...messageLegs, ...holdingLegs].some(({ closedAt = Infinity }) => closedAt > deadline))
    yield "6: the model went on after its client's Stop";
}

/** Any other upstream stops its work when the leg's connection closes. */
const STOPS = {
  *openai(_, deadline, { requests }) {
    if (!requests.some(({ what, at }) => what === "cancel" && at <= deadline))
      yield "6: the model went on after its client's Stop";
  },
  *databricks({ backAt }, deadline, { legs, wakings }) {
    const isForNobody = ({ at, madeAt = at }) => madeAt > deadline && at < backAt;
    if (legs.some((leg) => isForNobody(leg) && !leftOnWaking(leg, wakings)))
      yield "6: a leg was started for a client that had left";
  },
};

export function* stopMeansStop(turn, evidence) {
  const [answer] = turn.connections;
  if (!answer.leftAt) return;
  if (!wasHindered(turn, answer, evidence))
    yield* (STOPS[turn.kind] ?? legsClose)(turn, answer.leftAt + evidence.promptly, evidence);
  // A run that is not durable is known to one replica alone.
  if (!turn.backAt || evidence.runs.some(({ durable }) => !durable)) return;
  if (!isDeepStrictEqual(said(turn.response?.output ?? []), wholeAnswer(turn.prompt)))
    yield "1: the run did not go on to its end for a client that polled";
}
