/** Whether a run may go on, and how: its limits, and what is safe to send twice. */
import type { Failure } from "../errors.ts";
import type { Timeline } from "../log/timeline.ts";
import * as failures from "./failures.ts";
import type { Stop } from "./legs.ts";

export interface Limits {
  maxLegs: number;
  maxStalledLegs: number;
  maxInterruptions: number;
  maxHistoryBytes: number;
  runTimeout: number;
  retryFor: number;
  mendFor: number;
  idleTimeout: number;
  steerGrace: number;
  onInterrupt: "continue" | "fail";
}

/** A leg that fails sooner than this, with no event, met an outage. One that fails later may have run tools. */
const PROMPTLY = 5000;

/** What is known of a leg that has been lost. */
export interface Loss {
  stop: Stop;
  /** Milliseconds since it left. */
  took: number;
  anyEvent: boolean;
  approvedCallInDoubt: boolean;
  unmendable: boolean;
  /** Whether one stall is all that is worth mending, since each costs the client minutes. */
  mendsOneStall: boolean;
  /** A client that waits for a run with no work behind it is better told of an outage at once. */
  worthWaiting: boolean;
}

/** The leg may have arrived, so it is only sent again where an interrupted one would be. */
export function isOutage(loss: Loss, { onInterrupt }: Limits): boolean {
  const prompt = loss.took < PROMPTLY && loss.stop !== "silence" && !loss.anyEvent;
  const isSafe = !loss.approvedCallInDoubt && !loss.unmendable;
  return prompt && loss.worthWaiting && isSafe && onInterrupt === "continue";
}

export function whyNotContinue(loss: Loss, timeline: Timeline, limits: Limits): Failure | undefined {
  const { onInterrupt, maxInterruptions } = limits;
  if (loss.approvedCallInDoubt) return failures.outcomeUnknown(loss.stop);
  if (onInterrupt === "fail" || loss.unmendable) return failures.interrupted(loss.stop);
  if (loss.mendsOneStall && interruptedBy("silence", timeline) > 1) return failures.interrupted(loss.stop);
  if (loss.stop === "takeover" && killsReplicas(timeline)) return failures.KILLS_REPLICAS;
  const tooMany = timeline.counts.interruptions - lostToDeploys(timeline) > maxInterruptions;
  return tooMany ? failures.tooManyInterruptions(maxInterruptions) : undefined;
}

export function whyNoMoreLegs(timeline: Timeline, { maxLegs }: Limits): Failure | undefined {
  const tooMany = !timeline.legIsOpen && timeline.counts.legs - lostToDeploys(timeline) >= maxLegs;
  return tooMany ? failures.tooManyLegs(maxLegs) : undefined;
}

/** Legs that a shutdown cut short. The gateway's own deploys use up none of a run's bounds. */
function lostToDeploys(timeline: Timeline): number {
  return interruptedBy("handover", timeline);
}

function interruptedBy(stop: Stop, { marks }: Timeline): number {
  return marks.filter(({ kind, detail }) => kind === "interruption" && detail === stop).length;
}

/** Whether this leg and an earlier one each took much of a replica's memory, and lost that replica. */
function killsReplicas({ legs, marks }: Timeline): boolean {
  const stops = marks.filter(({ kind }) => kind === "interruption").map(({ detail }) => detail);
  const deaths = legs.filter(({ end }) => end === "interrupted").filter((_, at) => stops[at] === "takeover");
  return deaths.at(-1)?.heavy === true && deaths.filter(({ heavy }) => heavy).length > 1;
}
