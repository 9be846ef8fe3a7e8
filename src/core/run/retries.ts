/** Whether a run may ask its upstream again, and how long it must wait first. */
import type { Failure } from "../errors.ts";
import type { Retry } from "../log/format.ts";
import type { RunState } from "../log/state.ts";
import type { AttemptBudget } from "./attempt-budget.ts";
import { backOff, modelBackOff, nextTry } from "./back-off.ts";
import type { Limits } from "./bounds.ts";
import * as failures from "./failures.ts";
import type { Legs, Stop } from "./legs.ts";

const STALL_PAUSE = 200;
/** A follow-up is outside the budget, but a client that has seen nothing gains too little to be worth more. */
const MOST_UNSEEN_RETRIES = 10;
/** How long a client may wait for the news of a failure, while its upstream cannot be told to stop. */
const TELL_FAILURE_AFTER = 5000;

export interface Wait {
  delay: number;
  retry?: Retry;
  stalls: number;
}

export class Retries {
  /** Whether the leg in flight, or the next, came out of the budget. */
  private paidFor = false;

  /** `random` gives numbers in [0, 1). */
  constructor(
    private readonly state: RunState,
    private readonly legs: Legs,
    private readonly limits: Limits,
    private readonly budget: AttemptBudget,
    private readonly random: () => number,
  ) {}

  runCreated(): void {
    this.budget.countRequest();
  }

  legEndedWhole(): void {
    if (this.paidFor) this.budget.refund();
    this.paidFor = false;
  }

  /** For a request that the upstream did nothing with. Nothing if it is time to give up. */
  afterRefusal(now: number, retryAfter?: string): Wait | undefined {
    return this.wait(this.state.retry, this.state.stalls, now, retryAfter);
  }

  /** For a leg that ended at a checkpoint, or was interrupted. */
  afterLeg(stop: Stop | "checkpoint", now: number): Wait | Failure {
    const { mender } = this.legs;
    const { leg, retry } = this.state;
    const gotFurther = mender && stop !== "checkpoint" ? mender.showedMore : leg.finishedItems > 0;
    // Losing a driver says nothing about whether the upstream is getting anywhere.
    const lostDriver = stop === "takeover" || stop === "handover";
    const stalls = gotFurther ? 0 : this.state.stalls + Number(!lostDriver);
    if (stalls >= this.limits.maxStalledLegs) return failures.noProgress(stalls, stop);
    if (!mender || lostDriver || stop === "checkpoint") return { delay: stalls * STALL_PAUSE, stalls };
    return this.wait(gotFurther ? undefined : retry, stalls, now) ?? failures.interrupted(stop);
  }

  private wait(
    outage: Retry | undefined,
    stalls: number,
    now: number,
    retryAfter?: string,
  ): Wait | undefined {
    const { since = now, refusals = 0 } = outage ?? {};
    const { mender, remote } = this.legs;
    if (mender && !mender.streams && refusals >= MOST_UNSEEN_RETRIES) return undefined;
    const pause = (mender || remote ? modelBackOff : backOff)(refusals, retryAfter, now, this.random());
    const delay = nextTry(pause, since + this.patience, retryAfter, now);
    if (delay === undefined || !this.pay()) return undefined;
    return { delay, retry: { since, refusals: refusals + 1 }, stalls };
  }

  private get patience(): number {
    const { pendingFailure } = this.state;
    const { retryFor, mendFor } = this.limits;
    if (pendingFailure && pendingFailure.code !== "run_cancelled")
      return Math.min(retryFor, TELL_FAILURE_AFTER);
    // A follow-up gets no longer than a mend, since its client can have the pause and go on by itself.
    return this.legs.mender ? mendFor : retryFor;
  }

  private pay(): boolean {
    const { output, timeline } = this.state;
    const hasShownNothing = output.count + timeline.counts.checkpoints === 0;
    this.paidFor = this.legs.mender !== undefined && hasShownNothing;
    return !this.paidFor || this.budget.spend();
  }
}
