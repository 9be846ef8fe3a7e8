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
  heartbeat: number;
  steerGrace: number;
  onInterrupt: "continue" | "fail";
}

/** A leg that fails sooner than this, with no event, met an outage. One that fails later may have run tools. */
const OUTAGE_WITHIN = 5000;

/** What is known of a leg that has been lost. */
export interface Loss {
  stop: Stop;
  /** Milliseconds since the leg was sent. */
  took: number;
  anyEvent: boolean;
  approvedCallInDoubt: boolean;
  /** May read the whole request, so ask last. A leg that has ended well is also judged as a loss first. */
  canContinue(): boolean;
  /** True if a second silence ends the run, since each one costs the client minutes. */
  mendsOneStall: boolean;
  /** Whether to wait out an outage. A waiting client whose run has done no work is better told at once. */
  worthWaiting: boolean;
}

/**
 * Whether to treat a lost leg as a refusal, and retry it. The leg may have reached the upstream, so this is
 * only allowed where an interrupted leg could be continued too.
 */
export function isOutage(loss: Loss, { onInterrupt }: Limits): boolean {
  const prompt = loss.took < OUTAGE_WITHIN && loss.stop !== "silence" && !loss.anyEvent;
  const mayRepeat = !loss.approvedCallInDoubt && onInterrupt === "continue";
  return prompt && loss.worthWaiting && mayRepeat && loss.canContinue();
}

export function whyNotContinue(loss: Loss, timeline: Timeline, limits: Limits): Failure | undefined {
  const { onInterrupt, maxInterruptions } = limits;
  if (loss.approvedCallInDoubt) return failures.outcomeUnknown(loss.stop);
  if (onInterrupt === "fail" || !loss.canContinue()) return failures.interrupted(loss.stop);
  if (loss.mendsOneStall && interruptedBy("silence", timeline) > 1) return failures.interrupted(loss.stop);
  if (loss.stop === "takeover" && crashesReplicas(timeline)) return failures.CRASHES_REPLICAS;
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

/** Whether this leg and an earlier one each used much memory, and then lost their replica. */
function crashesReplicas({ legs, marks }: Timeline): boolean {
  const stops = marks.filter(({ kind }) => kind === "interruption").map(({ detail }) => detail);
  const deaths = legs.filter(({ end }) => end === "interrupted").filter((_, at) => stops[at] === "takeover");
  return deaths.at(-1)?.heavy === true && deaths.filter(({ heavy }) => heavy).length > 1;
}
