/**
 * A run, as a machine with no I/O and no protocol. `step` takes what happened and when, tells the log
 * the facts that follow from it, and returns what the driver is to do.
 *
 *     queued ──first in line──▶ ready ──prepared──▶ leg ──finished──▶ ended
 *                                 ▲                  │
 *                                 └──────────────────┘
 *              checkpoint, interruption, refusal worth a retry, re-attach
 *
 * A failure, a cancel or a steer ends it from any phase, always through `early-end.ts`.
 *
 * In `ready` no request is in flight, so a successor can go on without repeating anything. A successor
 * that finds the run in `leg` must assume that tools have run.
 */
import type { Failure } from "../errors.ts";
import type { DeltaPattern } from "../log/delta-pattern.ts";
import type { Ending, RunSpec, TurnRecord } from "../log/format.ts";
import type { RunLog } from "../log/recorder.ts";
import type { OpenDelay } from "../log/spans.ts";
import type { RunState } from "../log/state.ts";
import { Alarms } from "./alarms.ts";
import type { AttemptBudget } from "./attempt-budget.ts";
import { isOutage, type Limits, type Loss, whyNoMoreLegs, whyNotContinue } from "./bounds.ts";
import type { Place } from "./conversation.ts";
import { EarlyEnd } from "./early-end.ts";
import * as failures from "./failures.ts";
import type { Legs, Signal, Stop, UpstreamReply } from "./legs.ts";
import { OverdueLeg } from "./overdue.ts";
import { Progress } from "./progress.ts";
import { Reattaching } from "./reattaching.ts";
import { Retries, type Wait } from "./retries.ts";
import type { Effect, Input } from "./signals.ts";

/** A waiting turn is poked when its time comes. It also asks, in case a replica died before it poked. */
const ASK_PLACE_EVERY = 1000;
/** A leg ends just after its final message. A steer waits this long for that, so that a whole answer stays `completed`. */
const AT_BOUNDARY = 10;

const NO_EFFECTS: readonly Effect[] = [];

export class Run {
  readonly state: RunState;
  /** Set if the very first request was too large, or the upstream called it invalid. */
  unacceptable = false;
  private readonly alarms = new Alarms();
  private readonly progress: Progress;
  private readonly retries: Retries;
  private readonly exit: EarlyEnd;
  private readonly overdue: OverdueLeg;
  private readonly reattaching?: Reattaching;
  private effects: Effect[] = [];
  /** The turn that this one waits for, if any. */
  private behind: Place["behind"];
  /** What the driver has been asked to do, and has not been told to stop. */
  private asked?: "prepare" | "send" | "end";

  /** `random` gives numbers in [0, 1). */
  constructor(
    readonly spec: RunSpec,
    private readonly limits: Limits,
    private readonly log: RunLog,
    readonly legs: Legs,
    budget: AttemptBudget,
    random: () => number,
  ) {
    this.state = log.state;
    this.progress = new Progress(log, legs);
    this.retries = new Retries(log.state, legs, limits, budget, random);
    this.exit = new EarlyEnd(log, legs, this.progress);
    this.overdue = new OverdueLeg(log.state, legs, limits);
    this.reattaching = legs.remote && new Reattaching(legs.remote, log.state, limits);
    this.alarms.keep("timeout", spec.createdAt + limits.runTimeout);
  }

  step(input: Input, now: number): readonly Effect[] {
    this.progress.now = now;
    if (input.is === "waiting") {
      this.progress.beginDelay(input.for);
      return NO_EFFECTS;
    }
    const wasJustStreaming = input.is === "frame" && this.isJustStreaming;
    if (this.state.phase !== "ended") this.take(input);
    if (!wasJustStreaming || !this.isJustStreaming) this.moveOn();
    const { effects } = this;
    if (effects.length === 0) return NO_EFFECTS;
    this.effects = [];
    return effects;
  }

  /** The pattern of the frames for which `step` would now do nothing but tell the log. */
  get deltas(): DeltaPattern | undefined {
    return this.isJustStreaming ? this.legs.deltas : undefined;
  }

  /** What keeps the next request from leaving now. The log only learns of a delay when it is over. */
  get delay(): OpenDelay | undefined {
    return this.progress.delay;
  }

  private get now(): number {
    return this.progress.now;
  }

  /** True for most frames. They need no effects, so `step` can skip `moveOn`. */
  private get isJustStreaming(): boolean {
    return this.state.phase === "leg" && this.state.steeredAt === undefined && !this.legs.lingerFor;
  }

  private get isLegOut(): boolean {
    return this.state.phase === "leg" && this.overdue.leftAt !== undefined;
  }

  /** Whether a refusal can still reach the client as it came. The client then retries by its own policy. */
  private get mayRelay(): boolean {
    return !this.state.opened && (!this.state.worked || this.legs.mender !== undefined);
  }

  private take(input: Input): void {
    if (input.is === "arrived") this.arrive(input);
    else if (input.is === "placed") this.takePlace(input.place);
    else if (input.is === "failed") this.failFromOutside(input.failure);
    else if (input.is === "woken") this.wake();
    else if (input.is === "prepared") this.startLeg(input.replica, input.earlier);
    // Whatever a leg brings after its end is ignored.
    else if (this.state.phase === "leg") this.takeFromLeg(input);
  }

  private takeFromLeg(input: Input): void {
    if (input.is === "frame") this.handleSignal(this.legs.readFrame(input.data, input.name));
    else if (input.is === "stray_line") this.handleSignal(this.legs.readStrayLine?.(input.line));
    else if (input.is === "left") this.noteLeft();
    else if (input.is === "stream") this.accept(input.requestId);
    else if (input.is === "reply") this.readReply(input.reply, input.requestId);
    else if (input.is === "peeked") this.handleSignal(this.legs.remote?.readPeek(input.reply));
    else if (input.is === "stopped") this.loseLeg(input.how, failures.closedUnanswered(input.how));
    else if (input.is === "taken_back") this.sendAgain(input.why);
    else if (input.is === "unsent") this.notSent(input.failure);
    else if (input.is === "short_of_memory") this.handleSignal(this.legs.hold?.holdLess());
    else if (input.is === "retried") this.sendBesideIfOverdue();
    else if (input.is === "heavy" && !this.state.timeline.lastLeg?.heavy) {
      this.log.tell({ type: "leg_noted", notes: { heavy: true } });
    }
  }

  /** Does what follows from the state alone, whichever input led to that state. */
  private moveOn(): void {
    const { state, now } = this;
    if (state.phase === "queued" && this.behind === undefined) {
      this.legs.conversation?.begin();
      this.log.tell({ type: "run_began" });
    }
    const nothingInFlight = state.phase === "ready" || (state.phase === "leg" && !this.isLegOut);
    if (nothingInFlight && state.steeredAt !== undefined && !state.pendingFailure) this.exit.end("steered");

    const { phase, ending, notBefore } = state;
    if (this.asked === "send" && phase !== "leg") {
      const endedWell = ending ? ending.status === "completed" : state.timeline.lastLeg?.end === "checkpoint";
      this.ask({ do: "close", how: endedWell ? "release" : "abort" }, undefined);
    }
    if (phase === "ready" && now >= notBefore && !this.asked) {
      this.ask({ do: "prepare", withHistory: this.spec.suppliesHistory }, "prepare");
    }
    if (!ending) this.setAlarms();
    else if (this.asked !== "end") this.ask({ do: "end" }, "end");
  }

  private setAlarms(): void {
    const { alarms, legs, now } = this;
    const { phase, steeredAt, notBefore, pendingFailure } = this.state;
    const lingerFor = phase === "leg" ? legs.lingerFor : undefined;
    const steered = phase === "leg" && steeredAt !== undefined && !pendingFailure;
    alarms.keep("linger", lingerFor && now + lingerFor);
    alarms.keep("grace", steered ? steeredAt + this.limits.steerGrace : undefined);
    alarms.keep("boundary", steered && legs.conversation?.atBoundary ? now + AT_BOUNDARY : undefined);
    alarms.keep("rest", phase === "ready" && !this.asked ? notBefore : undefined);
    alarms.keep("place", phase === "queued" ? now + ASK_PLACE_EVERY : undefined);
    this.reattaching?.setAlarms(alarms, now);
    alarms.keep(
      "life",
      legs.hold?.showLife && this.state.opened ? now + this.limits.heartbeat / 2 : undefined,
    );
    alarms.keep("overdue", this.overdue.alarmAt);
    const at = alarms.takeNext();
    if (at !== undefined) this.effects.push({ do: "wake", at });
  }

  private wake(): void {
    const alarm = this.alarms.takeDue(this.now);
    if (alarm === "timeout") this.failFromOutside(failures.timedOut(this.limits.runTimeout));
    else if (alarm === "linger") this.stopLeg("silence");
    else if (alarm === "boundary" || alarm === "grace") this.exit.end("steered");
    else if (alarm === "place") this.effects.push({ do: "ask_place" });
    else if (alarm === "life") this.legs.hold?.showLife?.();
    else if (alarm === "overdue") this.sendBesideIfOverdue();
    else if (alarm === "quiet" || alarm === "queue") {
      const { failure, stop, effect } = this.reattaching?.atAlarm(alarm) ?? {};
      if (failure) this.failFromOutside(failure);
      if (stop) this.stopLeg(stop);
      if (effect) this.effects.push(effect);
    }
  }

  private ask(effect: Effect, asked: Run["asked"]): void {
    this.effects.push(effect);
    this.asked = asked;
  }

  private arrive({ how, place, cancelled, driverlessSince }: Input & { is: "arrived" }): void {
    if (!this.state.began && !this.state.opened) this.legs.conversation?.introduce();
    this.takePlace(place);
    if (how === "withdrawn") {
      this.exit.end(failures.NOT_ACCEPTED);
      return;
    }
    if (how === "created") this.retries.runCreated();
    else this.log.tell({ type: "marked", at: this.now, kind: how, since: driverlessSince });
    // The client has the run's id already, so from here on the run can be ended but not refused.
    if (this.spec.background || this.spec.queued) this.progress.openStream();
    if (cancelled && !this.state.pendingFailure) this.exit.end(failures.cancelled(cancelled));
    else if (how !== "created" && this.state.phase === "leg") this.stopLeg(how);
    else if (place.behind !== undefined) this.effects.push({ do: "ask_place" });
  }

  private takePlace({ behind, waiting, steered, waitingTurns, steeredBy }: Place): void {
    this.behind = behind;
    this.progress.waiting = waiting;
    this.progress.waitingTurns = waitingTurns;
    if (steered === (this.state.steeredAt !== undefined)) return;
    if (steered) this.progress.markSteer(steeredBy);
    else this.log.tell({ type: "steer_lifted" });
  }

  /** For a cause that is not the leg's own doing, such as a cancel, a time limit or a shutdown. */
  private failFromOutside(failure: Failure): void {
    const { state, legs } = this;
    // The run is already telling its upstream to stop, and no later cause must get in the way of that.
    if (state.pendingFailure || (this.isLegOut && this.exit.waitsForReply(failure))) return;
    // A client may leave as soon as it has the last event. With no turn to follow, that answer is whole.
    if (state.phase === "leg" && legs.lingerFor && !legs.conversation) this.stopLeg("done");
    if (!state.ending) this.exit.end(failure);
  }

  private startLeg(replica: string, earlier: TurnRecord[] | undefined): void {
    if (this.asked !== "prepare") return;
    const request = this.reattaching?.nextRequest() ?? this.state.pendingFailure ?? this.newLeg(earlier);
    if ("code" in request) {
      this.exit.end(request);
      return;
    }
    this.overdue.legStarted();
    const reattaches = request.do === "resume" && !this.state.pendingFailure;
    this.progress.startLeg(replica, this.legs.continuation?.nextLegIs, reattaches);
    this.legs.legStarted();
    this.ask(request, "send");
  }

  private noteLeft(): void {
    this.overdue.leftAt = this.now;
    this.progress.endDelay();
  }

  private newLeg(earlier: TurnRecord[] | undefined): Effect | Failure {
    const { state, limits, legs } = this;
    const body = legs.nextLeg(earlier);
    const first = state.timeline.counts.legs === 0;
    // Only the upstream may refuse a client's own first request for its size.
    const bytes = first && !earlier ? 0 : Buffer.byteLength(body);
    if (bytes > limits.maxHistoryBytes) {
      this.unacceptable = !state.worked;
      return failures.historyTooLarge(bytes, limits.maxHistoryBytes);
    }
    const repeatable = first && legs.continuation !== undefined && state.output.approved.size === 0;
    return (
      whyNoMoreLegs(state.timeline, limits) ?? { do: "send", body, repeatable, idleLimits: legs.idleLimits }
    );
  }

  private sendBesideIfOverdue(): void {
    if (!this.overdue.callsForSecondRequest(this.now)) return;
    this.progress.mark("retry", "overdue");
    this.effects.push({ do: "send_beside", body: this.legs.nextLeg(), idleLimits: this.legs.idleLimits });
  }

  private accept(requestId?: string): void {
    this.progress.noteWork();
    this.legs.legAccepted?.();
    this.noteRequestId(requestId);
    this.progress.openStream();
  }

  private noteRequestId(requestId: string | undefined): void {
    // A vendor is asked about the request that began the work, and not about a re-attach.
    if (requestId !== undefined && !this.legs.remote?.isWorking)
      this.log.tell({ type: "leg_noted", notes: { requestId } });
  }

  private handleSignal(signal: Signal | undefined): void {
    if (signal === "boundary") this.exit.end("steered");
    else if (typeof signal === "string") this.stopLeg(signal);
    else if (signal && "lost" in signal) this.loseLeg(signal.lost, failures.withStatus200(signal.failure));
    else if (signal) this.exit.end(failures.withStatus200(signal));
  }

  private readReply(reply: UpstreamReply, requestId: string | undefined): void {
    const { state, exit } = this;
    const relay = this.mayRelay ? { ...reply, body: reply.body.toString("base64") } : undefined;
    const retryAfter = reply.headers["retry-after"]?.toString();
    const verdict = this.legs.judgeReply(reply);
    this.noteRequestId(requestId);
    if (verdict.is === "whole") this.readWhole(reply, verdict.relayable ? relay : undefined);
    else if (verdict.is === "torn") this.loseLeg("body_ended", failures.closedUnanswered("body_ended"));
    if (!("failure" in verdict)) return;

    const failure = { ...verdict.failure, upstreamStatus: reply.status };
    const { fallback } = this.legs;
    const asItCame = relay && { relay, mayRepeat: state.worked || undefined };
    const isUnfit = fallback?.isTaken === false && fallback.helpsWith(failure);
    const triesOn = isUnfit || (fallback && (verdict.is === "busy" || verdict.is === "lost"));
    if (asItCame && triesOn && !fallback?.isTaken) exit.firstRefusal ??= { ...asItCame, failure };
    if (verdict.is === "unusable" && verdict.wouldMislead) exit.end(failure, {});
    else if (asItCame && !triesOn && !fallback?.isTaken) exit.end(failure, asItCame);
    else if (isUnfit) this.sendAgain("unfit", this.retries.fallBack());
    else if (verdict.is === "busy") this.retry(failure, String(reply.status), retryAfter);
    else if (verdict.is === "lost") this.loseLeg(`status_${reply.status}`, failure, retryAfter);
    else if (verdict.is === "invalid") {
      this.unacceptable = !state.worked;
      const final = verdict.rephrase();
      if (final) exit.end({ ...final, upstreamStatus: reply.status });
      else this.sendAgain("other_field");
    } else exit.end(failure);
  }

  private readWhole(reply: UpstreamReply, relay: Ending["relay"]): void {
    const { progress, state } = this;
    this.accept();
    const signal = this.legs.readWhole(reply);
    // A turn's reply must have the gateway's id, for the next turn to name.
    if (!this.spec.suppliesHistory && !state.leg.checkpoint) progress.wholeReply = relay;
    this.handleSignal(signal);
    if (state.phase === "leg") this.stopLeg("body_ended");
    progress.wholeReply = undefined;
  }

  private notSent(failure: Failure): void {
    if (!this.mayRelay || this.legs.fallback?.isTaken === false) this.retry(failure, "unsent");
    else {
      this.progress.rest();
      this.exit.end(failure);
    }
  }

  private loseLeg(stop: Stop, failure: Failure, retryAfter?: string): void {
    if (!isOutage(this.lossOf(stop), this.limits)) this.stopLeg(stop, retryAfter);
    else {
      this.progress.noteWork();
      this.retry(failure, stop.replace("status_", ""), retryAfter);
    }
  }

  private lossOf(stop: Stop): Loss {
    const { spec, state } = this;
    const { continuation, mender } = this.legs;
    return {
      stop,
      took: this.now - (this.overdue.leftAt ?? 0),
      anyEvent: continuation?.anyEvent === true,
      canContinue: () => continuation?.canContinue === true,
      mendsOneStall: mender !== undefined,
      approvedCallInDoubt: state.output.approved.size > 0,
      worthWaiting:
        spec.background || spec.queued || state.output.count + state.timeline.counts.checkpoints > 0,
    };
  }

  private retry(failure: Failure, why: string, retryAfter?: string): void {
    const wait = this.retries.afterRefusal(this.now, retryAfter);
    if (wait) this.sendAgain(why, wait);
    else this.exit.end(failure);
  }

  /** The upstream did nothing with the leg, so the same leg can be sent again. */
  private sendAgain(
    why: string,
    wait: Wait = { delay: 0, retry: this.state.retry, stalls: this.state.stalls },
  ): void {
    this.progress.mark("retry", why);
    this.progress.waitFor(wait);
  }

  private stopLeg(stop: Stop, retryAfter?: string): void {
    const { progress } = this;
    const verdict = this.legs.endLeg(stop);
    if (verdict.is === "checkpoint" || "conclusion" in verdict) this.retries.legEndedWhole();
    if (verdict.is === "failed") this.exit.end(failures.withStatus200(verdict.failure));
    else if ("conclusion" in verdict) progress.endRun(verdict.is, verdict.conclusion);
    else if (verdict.is === "interrupted") this.interrupt(stop, retryAfter);
    else if (verdict.is === "detached") {
      if (verdict.pause === undefined) this.retry(failures.closedUnanswered(stop), stop);
      else progress.rest(verdict.pause);
    } else {
      progress.endLeg("checkpoint");
      progress.mark("checkpoint");
      this.continueAfter("checkpoint");
    }
  }

  private interrupt(stop: Stop, retryAfter?: string): void {
    const { progress, state } = this;
    progress.noteWork();
    progress.endLeg("interrupted");
    progress.mark("interruption", stop);
    const failure = whyNotContinue(this.lossOf(stop), state.timeline, this.limits);
    const cause = state.steeredAt === undefined ? failure : "steered";
    if (cause) this.exit.end(cause);
    else {
      this.legs.continuation?.prepareNextLeg?.();
      this.continueAfter(stop, retryAfter);
    }
  }

  private continueAfter(stop: Stop | "checkpoint", retryAfter?: string): void {
    const wait = this.retries.afterLeg(stop, this.now, retryAfter);
    if ("code" in wait) this.exit.end(wait);
    else this.progress.waitFor(wait);
  }
}
