/** Whether a run may ask its upstream again, and how long it must wait first. */
import type { Failure } from "../errors.ts";
import type { Retry } from "../log/format.ts";
import type { RunState } from "../log/state.ts";
import type { AttemptBudget } from "./attempt-budget.ts";
import { askedDelay, backOff, modelBackOff, nextTry } from "./back-off.ts";
import type { Limits } from "./bounds.ts";
import * as failures from "./failures.ts";
import type { Legs, Stop } from "./legs.ts";

const STALL_PAUSE = 200;
/** Follow-ups are outside the attempt budget, so a client that does not stream needs a cap of its own. */
const MAX_UNSTREAMED_RETRIES = 10;
/** How long a run with a pending failure keeps trying to stop its upstream before the client is told. */
const TELL_FAILURE_AFTER = 5000;

/** How often a run with a fallback asks its first model again. */
const RETRIES_BEFORE_FALLBACK = 2;

export interface Wait {
  /** The next request goes to the other model. */
  fallsBack?: true;
  delay: number;
  retry?: Retry;
  stalls: number;
}

export class Retries {
  /** Whether the leg in flight, or the next one, was charged to the attempt budget. */
  private chargedToBudget = false;
  private failedAttempts = 0;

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
    if (this.chargedToBudget) this.budget.refund();
    this.chargedToBudget = false;
  }

  /** The wait after a request that the upstream did nothing with. Undefined if it is time to give up. */
  afterRefusal(now: number, retryAfter?: string): Wait | undefined {
    return this.orFallback(() => this.wait(this.state.retry, this.state.stalls, now, retryAfter));
  }

  /** Turns to the other model, if there is one that has not been tried. That takes no wait and no budget. */
  fallBack(): Wait | undefined {
    const { fallback } = this.legs;
    if (!fallback || fallback.isTaken) return undefined;
    fallback.take();
    this.chargedToBudget = false;
    return { delay: 0, stalls: 0, fallsBack: true };
  }

  /** The wait after a leg that ended at a checkpoint or was interrupted, or else the failure that ends the run. */
  afterLeg(stop: Stop | "checkpoint", now: number, retryAfter?: string): Wait | Failure {
    const { mender } = this.legs;
    const { leg, retry } = this.state;
    const gotFurther = mender && stop !== "checkpoint" ? mender.showedMore : leg.finishedItems > 0;
    // Losing a driver says nothing about whether the upstream is getting anywhere.
    const lostDriver = stop === "takeover" || stop === "handover";
    const stalls = gotFurther ? 0 : this.state.stalls + Number(!lostDriver);
    const stuck = stalls >= this.limits.maxStalledLegs ? failures.noProgress(stalls, stop) : undefined;
    if (!mender || lostDriver || stop === "checkpoint")
      return stuck ?? { delay: stalls * STALL_PAUSE, stalls };
    const again = () =>
      stuck ? undefined : this.wait(gotFurther ? undefined : retry, stalls, now, retryAfter);
    const isUnfit = mender.firstError && this.legs.fallback?.helpsWith(mender.firstError);
    // A silence has cost minutes already, so the same model is not asked again if there is another.
    const wait = ((stop === "silence" || isUnfit) && this.fallBack()) || this.orFallback(again);
    return wait ?? stuck ?? failures.interrupted(stop);
  }

  private orFallback(retry: () => Wait | undefined): Wait | undefined {
    const isTime = ++this.failedAttempts > RETRIES_BEFORE_FALLBACK;
    return (isTime && this.fallBack()) || (retry() ?? this.fallBack());
  }

  private wait(
    outage: Retry | undefined,
    stalls: number,
    now: number,
    retryAfter?: string,
  ): Wait | undefined {
    const { since = now, refusals = 0 } = outage ?? {};
    const { mender, remote } = this.legs;
    if (mender && !mender.streams && refusals >= MAX_UNSTREAMED_RETRIES) return undefined;
    const asked = askedDelay(retryAfter, now);
    const pause = (mender || remote ? modelBackOff : backOff)(refusals, asked, this.random());
    const delay = nextTry(pause, asked, since + this.retryWindow - now);
    if (delay === undefined || !this.chargeBudget()) return undefined;
    return { delay, retry: { since, refusals: refusals + 1 }, stalls };
  }

  private get retryWindow(): number {
    const { pendingFailure } = this.state;
    const { retryFor, mendFor } = this.limits;
    if (pendingFailure && pendingFailure.code !== "run_cancelled")
      return Math.min(retryFor, TELL_FAILURE_AFTER);
    // A model's follow-up is retried no longer than a mend, since the client can be given the pause and
    // continue by itself.
    return this.legs.mender ? mendFor : retryFor;
  }

  private chargeBudget(): boolean {
    const { output, timeline } = this.state;
    const hasShownNothing = output.count + timeline.counts.checkpoints === 0;
    const { fallback, mender } = this.legs;
    const hasNoContent = hasShownNothing || mender?.hasOnlyReasoning;
    // Both models are away, and the client can retry as well as the gateway could.
    if (hasNoContent && fallback?.isTaken && this.failedAttempts > RETRIES_BEFORE_FALLBACK) return false;
    this.chargedToBudget = mender !== undefined && hasShownNothing;
    return !this.chargedToBudget || this.budget.spend();
  }
}
