/** Judges the one request of an unchanged client, of any kind. */
import { between } from "./evidence.js";
import { KINDS } from "./kinds/kinds.js";
import { isOverload, outcomeOf } from "./outcome.js";
import { stopMeansStop } from "./stopping.js";

const RUN_IS_GONE = ["run_log_lost", "gateway_restarting"];

/** Returns the promises that were broken, and a few words for how the request ended. */
export function judgeUnchanged(turn, evidence, excused) {
  const outcome = outcomeOf(turn);
  const ending = endingOf(turn, outcome, evidence);
  const faults = [
    ...oneRun(turn, evidence),
    ...eachFrameOnce(turn.connections[0], outcome, KINDS[turn.kind]),
    ...KINDS[turn.kind].judgeAnswer(turn, outcome, evidence),
    ...KINDS[turn.kind].judgeWork(turn, outcome, evidence, excused),
    ...stopMeansStop(turn, evidence),
  ];
  if (!ending)
    faults.push(`1: it failed (${outcome.error?.code ?? "cut off"}), and no exception covers that`);
  return { faults, ending: ending ?? "failed without excuse" };
}

/** A run that was withdrawn before its first leg did nothing. */
function* oneRun({ ids }, { runs, withdrawn }) {
  const given = new Set(runs.map(({ run }) => run));
  if ([...given].filter((run) => !withdrawn.includes(run)).length > 1) yield "4: one request made two runs";
  if ([...ids].some((id) => !given.has(id))) yield "4: it got the id of a run that no replica gave it";
}

function* eachFrameOnce({ garbled, dones, whole, text }, { events, body }, { mayComeAgain }) {
  if (garbled || (whole && text.trim() && !body)) yield `1: a part of a frame came: ${garbled ?? text}`;
  const frames = events
    .map(({ at, ...event }) => JSON.stringify(event))
    .filter((frame) => !mayComeAgain?.(frame));
  if (new Set(frames).size < frames.length || dones > 1) yield "4: a frame came twice";
  const numbers = events.flatMap(({ sequence_number }) => sequence_number ?? []);
  if (numbers.some((number, at) => number <= numbers[at - 1])) yield "4: its sequence numbers do not rise";
}

/** Nothing means that it had no right to end as it did. */
function endingOf(turn, outcome, evidence) {
  const { served, error, broke } = outcome;
  if (served) return KINDS[turn.kind].servedAs?.(turn, outcome, evidence) ?? "served";
  if (turn.connections[0].leftAt && !error) return "left";
  const exception = KINDS[turn.kind].exception(turn, outcome, evidence);
  if (exception) return exception;
  const { untried } = evidence;
  // A model's client gets a broken connection, or the failure that was being mended.
  const isHandedOver = turn.kind !== "databricks" && (broke || isOverload(error));
  const isGone = RUN_IS_GONE.includes(error?.code) || isHandedOver;
  if (turn.edge) return isGone ? withoutRedis(turn, evidence, untried) : undefined;
  if (untried && error?.code === "store_unavailable") return "not accepted";
  const wasCut =
    (!error || error.code === "gateway_restarting" || isHandedOver) && lostItsReplica(turn, evidence);
  return wasCut ? "cut off" : undefined;
}

/** A failure that the gateway hands over is a broken connection too, so being cut off needs a cause. */
function lostItsReplica({ sentTo, sentAt, connections: [{ endedAt }] }, { exits, cuts, troubles }) {
  const atReplica = [...exits, ...troubles.filter(({ what }) => what === "slow clients")];
  return [...atReplica.filter(({ name }) => name === sentTo), ...cuts].some(between(sentAt, endedAt));
}

/**
 * Only its own replica has a run that is not durable, so it is lost with that replica, or with the way to it.
 * Nor can anyone else tell whether a request that was to become such a run had arrived.
 */
function withoutRedis({ sentAt, connections: [{ endedAt }] }, evidence, untried) {
  const { runs, withdrawn, exits, cuts, reattached, turnedAway } = evidence;
  const meanwhile = between(sentAt, endedAt);
  const home = runs.find(({ durable }) => !durable)?.from;
  if (!home) {
    const neverRan = untried && runs.every(({ run }) => withdrawn.includes(run));
    return turnedAway && neverRan && [...cuts, ...exits].some(meanwhile)
      ? "not durable, and cut off before it began"
      : undefined;
  }
  if (exits.some((exit) => exit.name === home && meanwhile(exit))) return "not durable, and its replica died";
  return reattached || cuts.some(meanwhile) ? "not durable, and the way to it was lost" : undefined;
}
