/**
 * A run, as a machine with no I/O and no protocol. `step` takes what happened and when, tells the log
 * the facts that follow from it, and returns what the driver is to do.
 *
 *     queued ──first in line──▶ ready ──prepared──▶ leg ──finished──▶ ended
 *                                 ▲                  │
 *                                 └──────────────────┘
 *              checkpoint, interruption, refusal worth a retry, next visit
 *
 * A failure or a steer ends it from anywhere. In `ready` no request is in flight, so a successor can
 * go on without repeating anything. A successor that finds `leg` must assume that tools have run.
 */
import type { Failure } from "../errors.ts";
import type { DeltaPattern } from "../log/delta-pattern.ts";
import type { Ending, FinalStatus, LegEnd, Mark, Retry, RunSpec, TurnRecord } from "../log/format.ts";
import type { RunLog } from "../log/recorder.ts";
import { type RunState, reasonOf } from "../log/state.ts";
import { Alarms } from "./alarms.ts";
import type { AttemptBudget } from "./attempt-budget.ts";
import { isOutage, type Limits, type Loss, whyNoMoreLegs, whyNotContinue } from "./bounds.ts";
import type { Place } from "./conversation.ts";
import * as failures from "./failures.ts";
import type { Protocol, Signal, Stop, UpstreamReply } from "./protocol.ts";
import { Retries } from "./retries.ts";
import type { Effect, Input } from "./signals.ts";

/** A waiting turn is poked when its time comes. Asking covers for a replica that died before it poked. */
const ASK_PLACE_EVERY = 1000;
/** A final message is followed at once by the leg's end. Waiting that out keeps a whole answer `completed`. */
const AT_BOUNDARY = 10;

const NO_EFFECTS: readonly Effect[] = [];

export class Run {
  readonly state: RunState;
  /** Set if the very first request was too large, or the upstream called it invalid. */
  unacceptable = false;
  private readonly alarms = new Alarms();
  private readonly retries: Retries;
  private effects: Effect[] = [];
  private place: Place = { waiting: 0, steered: false };
  /** What the driver has been asked to do, and has not been told to stop. */
  private asked?: "prepare" | "send" | "end";
  private leftAt?: number;
  private sentBeside = false;
  /** A reply that is the whole answer, and may reach the client as it came. */
  private wholeReply?: Ending["relay"];
  private now = 0;

  /** `random` gives numbers in [0, 1). */
  constructor(
    readonly spec: RunSpec,
    private readonly limits: Limits,
    private readonly log: RunLog,
    readonly protocol: Protocol,
    budget: AttemptBudget,
    random: () => number,
  ) {
    this.state = log.state;
    this.retries = new Retries(log.state, protocol, limits, budget, random);
    this.alarms.keep("timeout", spec.createdAt + limits.runTimeout);
  }

  step(input: Input, now: number): readonly Effect[] {
    this.now = now;
    const wasJustStreaming = input.is === "frame" && this.isJustStreaming;
    if (this.state.phase !== "ended") this.take(input);
    if (!wasJustStreaming || !this.isJustStreaming) this.moveOn();
    const { effects } = this;
    if (effects.length === 0) return NO_EFFECTS;
    this.effects = [];
    return effects;
  }

  /** The frames that `step` would now only tell the log of. */
  get deltas(): DeltaPattern | undefined {
    return this.isJustStreaming ? this.protocol.deltas : undefined;
  }

  private take(input: Input): void {
    if (input.is === "arrived") this.arrive(input);
    else if (input.is === "placed") this.observe(input.place);
    else if (input.is === "failed") this.failOnce(input.failure);
    else if (input.is === "woken") this.wake();
    else if (input.is === "prepared") this.startLeg(input.replica, input.earlier);
    // What a leg brings after its end counts for nothing.
    else if (this.state.phase === "leg") this.takeFromLeg(input);
  }

  private takeFromLeg(input: Input): void {
    if (input.is === "frame") this.handleSignal(this.protocol.readFrame(input.data, input.name));
    else if (input.is === "stray_line") this.handleSignal(this.protocol.readStrayLine(input.line));
    else if (input.is === "left") this.leftAt = this.now;
    else if (input.is === "stream") this.accept(input.requestId);
    else if (input.is === "reply") this.readReply(input.reply, input.requestId);
    else if (input.is === "peeked") this.handleSignal(this.protocol.remote?.readPeek(input.reply));
    else if (input.is === "stopped") this.loseLeg(input.how, failures.brokeOff(input.how));
    else if (input.is === "taken_back") this.sendAgain(input.why);
    else if (input.is === "unsent") this.notSent(input.failure);
    else if (input.is === "retried") this.sendBesideIfOverdue();
    else if (input.is === "heavy" && !this.state.timeline.lastLeg?.heavy) {
      this.log.tell({ type: "leg_noted", notes: { heavy: true } });
    }
  }

  /** So it is for nearly every frame, and then nothing follows from it. */
  private get isJustStreaming(): boolean {
    return this.state.phase === "leg" && this.state.steeredAt === undefined && !this.protocol.leg.lingerFor;
  }

  /** What follows from the state alone, whatever led to it. */
  private moveOn(): void {
    const { state, alarms, now } = this;
    if (state.phase === "queued" && this.place.behind === undefined) {
      this.protocol.begin();
      this.log.tell({ type: "run_began" });
    }
    const nothingInFlight = state.phase === "ready" || (state.phase === "leg" && this.leftAt === undefined);
    if (nothingInFlight && state.steeredAt !== undefined) this.steer();

    const { phase, ending, steeredAt, notBefore } = state;
    if (this.asked === "send" && phase !== "leg") {
      const endedWell = ending ? ending.status === "completed" : state.timeline.lastLeg?.end === "checkpoint";
      this.ask({ do: "close", how: endedWell ? "release" : "abort" }, undefined);
    }
    if (phase === "ready" && now >= notBefore && !this.asked) {
      this.ask({ do: "prepare", withHistory: this.spec.suppliesHistory }, "prepare");
    }
    if (ending && this.asked !== "end") this.ask({ do: "end" }, "end");
    if (ending) return;

    const lingerFor = phase === "leg" ? this.protocol.leg.lingerFor : undefined;
    const steered = phase === "leg" && steeredAt !== undefined;
    alarms.keep("linger", lingerFor && now + lingerFor);
    alarms.keep("grace", steered ? steeredAt + this.limits.steerGrace : undefined);
    alarms.keep("boundary", steered && this.protocol.leg.atBoundary ? now + AT_BOUNDARY : undefined);
    alarms.keep("rest", phase === "ready" && !this.asked ? notBefore : undefined);
    alarms.keep("place", phase === "queued" ? now + ASK_PLACE_EVERY : undefined);
    alarms.keep(
      "quiet",
      phase === "leg" ? this.protocol.remote && now + this.protocol.remote.patience : undefined,
    );
    alarms.keep("queue", this.protocol.remote?.isQueued ? now + this.limits.idleTimeout : undefined);
    alarms.keep("overdue", this.isClientKeptWaiting ? this.overdueAt : undefined);
    const at = alarms.takeNext();
    if (at !== undefined) this.effects.push({ do: "wake", at });
  }

  private ask(effect: Effect, asked: Run["asked"]): void {
    this.effects.push(effect);
    this.asked = asked;
  }

  private wake(): void {
    const alarm = this.alarms.takeDue(this.now);
    if (alarm === "timeout") this.failOnce(failures.timedOut(this.limits.runTimeout));
    else if (alarm === "linger") this.stopLeg("silence");
    else if (alarm === "boundary" || alarm === "grace") this.steer();
    else if (alarm === "place") this.effects.push({ do: "ask_place" });
    else if (alarm === "queue") this.failOnce(failures.STAYED_QUEUED);
    else if (alarm === "overdue") this.sendBesideIfOverdue();
    else if (alarm === "quiet") this.endSilence();
  }

  /** Once the client has its status, its own time-out no longer brings a retry, so the gateway stands in for it. */
  private get isClientKeptWaiting(): boolean {
    const { phase, opened } = this.state;
    return phase === "leg" && opened && !this.sentBeside && this.protocol.mender?.maySendBeside === true;
  }

  /** By default that is five minutes, after which Node's own `fetch` gives up. */
  private get overdueAt(): number | undefined {
    return this.leftAt === undefined ? undefined : this.leftAt + this.limits.idleTimeout / 2;
  }

  /**
   * A leg that does not stream shows no sign of life, so it may be slow or stalled. With no gateway, a
   * retry would mend a stall and lose a slow answer. A second leg beside the first serves in both cases.
   */
  private sendBesideIfOverdue(): void {
    const { protocol, overdueAt = Infinity, limits } = this;
    // The client's clock started a little before the leg left.
    if (this.now < overdueAt - limits.idleTimeout / 10) return;
    this.sentBeside = true;
    if (!protocol.mender?.maySendBeside || limits.onInterrupt === "fail") return;
    this.mark("retry", "overdue");
    this.effects.push({
      do: "send_beside",
      body: protocol.nextLeg(undefined),
      idleLimits: protocol.idleLimits,
    });
  }

  private endSilence(): void {
    const visit = this.protocol.remote?.peekIfQuiet();
    if (this.state.pendingFailure) this.stopLeg("silence");
    else if (visit) this.effects.push({ do: "peek", visit });
  }

  private arrive({ how, place, cancelled, driverlessSince }: Input & { is: "arrived" }): void {
    if (!this.state.began && !this.state.opened) this.protocol.introduce();
    this.observe(place);
    if (how === "withdrawn") {
      this.fail(failures.NOT_ACCEPTED);
      return;
    }
    if (how === "created") this.retries.runCreated();
    else this.log.tell({ type: "marked", at: this.now, kind: how, since: driverlessSince });
    // Its client has its id already, so from here on it cannot be refused, only ended.
    if (this.spec.background || this.spec.queued) this.open();
    if (cancelled && !this.state.pendingFailure) this.fail(failures.cancelled(cancelled));
    else if (how !== "created" && this.state.phase === "leg") this.stopLeg(how);
    else if (place.behind !== undefined) this.effects.push({ do: "ask_place" });
  }

  private observe(place: Place): void {
    this.place = place;
    if (place.steered === (this.state.steeredAt !== undefined)) return;
    if (place.steered) this.mark("steer");
    else this.log.tell({ type: "steer_lifted" });
  }

  private startLeg(replica: string, earlier: TurnRecord[] | undefined): void {
    const { state, limits } = this;
    if (this.asked !== "prepare") return;
    const { remote } = this.protocol;
    const visit = remote?.nextResumeRequest();
    if (visit) this.send({ do: "visit", visit }, replica);
    else if (state.pendingFailure) this.fail(state.pendingFailure);
    if (visit || state.pendingFailure) return;
    const body = this.protocol.nextLeg(earlier);
    const bytes = Buffer.byteLength(body);
    const first = state.timeline.counts.legs === 0;
    const tooMany = whyNoMoreLegs(state.timeline, limits);
    // A client's own first request is the upstream's to refuse.
    if ((!first || earlier) && bytes > limits.maxHistoryBytes) {
      this.unacceptable = !state.worked;
      this.fail(failures.historyTooLarge(bytes, limits.maxHistoryBytes));
    } else if (tooMany) {
      this.fail(tooMany);
    } else {
      const repeatable = first && !remote && state.output.approved.size === 0;
      this.send({ do: "send", body, repeatable, idleLimits: this.protocol.idleLimits }, replica);
    }
  }

  private send(effect: Effect, replica: string): void {
    this.leftAt = undefined;
    this.sentBeside = false;
    this.log.tell({ type: "leg_started", at: this.now, replica });
    this.protocol.legStarted();
    this.ask(effect, "send");
  }

  private accept(requestId: string | undefined): void {
    this.noteWork();
    this.protocol.legAccepted();
    this.noteRequestId(requestId);
    this.open();
  }

  private handleSignal(signal: Signal | undefined): void {
    if (signal === "boundary") this.steer();
    else if (typeof signal === "string") this.stopLeg(signal);
    else if (signal && "lost" in signal) this.loseLeg(signal.lost, failures.inAnswer(signal.failure));
    else if (signal) this.fail(failures.inAnswer(signal));
  }

  private readReply(reply: UpstreamReply, requestId: string | undefined): void {
    const relay = this.mayRelay ? { ...reply, body: reply.body.toString("base64") } : undefined;
    const retryAfter = reply.headers["retry-after"]?.toString();
    const verdict = this.protocol.judgeReply(reply);
    this.noteRequestId(requestId);
    if (verdict.is === "whole") {
      this.readWhole(reply, verdict.relayable ? relay : undefined);
      return;
    }
    if (verdict.is === "torn") {
      this.loseLeg("body_ended", failures.brokeOff("body_ended"));
      return;
    }
    const failure = { ...verdict.failure, upstreamStatus: reply.status };
    if (verdict.is === "unusable" && verdict.wouldMislead) this.end("failed", { failure });
    else if (relay) this.end("failed", { failure, relay, mayRepeat: this.state.worked || undefined });
    else if (verdict.is === "busy") this.retry(failure, String(reply.status), retryAfter);
    else if (verdict.is === "lost") this.loseLeg(`status_${reply.status}`, failure, retryAfter);
    else if (verdict.is === "invalid") {
      this.unacceptable = !this.state.worked;
      const final = this.protocol.rephrase(verdict.failure);
      if (final) this.fail({ ...final, upstreamStatus: reply.status });
      else this.sendAgain("other_field");
    } else this.fail(failure);
  }

  private readWhole(reply: UpstreamReply, relay: Ending["relay"]): void {
    this.accept(undefined);
    const signal = this.protocol.readWhole(reply);
    // A turn needs the gateway's id in its reply, for the next turn to name.
    if (!this.spec.suppliesHistory && !this.state.leg.checkpoint) this.wholeReply = relay;
    this.handleSignal(signal);
    if (this.state.phase === "leg") this.stopLeg("body_ended");
    this.wholeReply = undefined;
  }

  /** A foreground client whose first leg is refused retries by its own policy, as it always did. */
  private get mayRelay(): boolean {
    return !this.state.opened && (!this.state.worked || this.protocol.mender !== undefined);
  }

  private notSent(failure: Failure): void {
    if (!this.mayRelay) this.retry(failure, "unsent");
    else {
      this.rest(this.now);
      this.fail(failure);
    }
  }

  private loseLeg(stop: Stop, failure: Failure, retryAfter?: string): void {
    if (!isOutage(this.lossOf(stop), this.limits)) this.stopLeg(stop);
    else {
      this.noteWork();
      this.retry(failure, stop.replace("status_", ""), retryAfter);
    }
  }

  private lossOf(stop: Stop): Loss {
    const { spec, state } = this;
    const { anyEvent, unmendable } = this.protocol.leg;
    return {
      stop,
      took: this.now - (this.leftAt ?? 0),
      anyEvent,
      unmendable,
      mendsOneStall: this.protocol.mender !== undefined,
      approvedCallInDoubt: state.output.approved.size > 0,
      worthWaiting:
        spec.background || spec.queued || state.output.count + state.timeline.counts.checkpoints > 0,
    };
  }

  private retry(failure: Failure, why: string, retryAfter?: string): void {
    const wait = this.retries.afterRefusal(this.now, retryAfter);
    if (wait) this.sendAgain(why, wait.delay, wait.retry);
    else this.fail(failure);
  }

  /** The upstream did nothing with the leg, so it can go again. */
  private sendAgain(why: string, delay = 0, retry = this.state.retry): void {
    this.mark("retry", why);
    this.rest(this.now + delay, retry);
  }

  private stopLeg(stop: Stop): void {
    const verdict = this.protocol.endLeg(stop);
    if (verdict.is === "checkpoint" || "conclusion" in verdict) this.retries.legEndedWhole();
    if (verdict.is === "failed") this.fail(failures.inAnswer(verdict.failure));
    else if ("conclusion" in verdict) this.end(verdict.is, verdict.conclusion);
    else if (verdict.is === "interrupted") this.interrupt(stop);
    else if (verdict.is === "detached") {
      if (verdict.pause === undefined) this.retry(failures.brokeOff(stop), stop);
      else this.rest(this.now + verdict.pause);
    } else {
      this.endLeg("checkpoint");
      this.mark("checkpoint");
      this.continueAfter("checkpoint");
    }
  }

  private interrupt(stop: Stop): void {
    this.noteWork();
    this.endLeg("interrupted");
    this.mark("interruption", stop);
    const failure = whyNotContinue(this.lossOf(stop), this.state.timeline, this.limits);
    if (this.state.steeredAt !== undefined) this.steer();
    else if (failure) this.fail(failure);
    else {
      this.protocol.mend();
      this.continueAfter(stop);
    }
  }

  private continueAfter(stop: Stop | "checkpoint"): void {
    const wait = this.retries.afterLeg(stop, this.now);
    if ("code" in wait) this.fail(wait);
    else this.rest(this.now + wait.delay, wait.retry, wait.stalls);
  }

  private steer(): void {
    this.end("incomplete", { ...this.protocol.cutShort("steered"), incompleteReason: "steered" });
  }

  /** A doomed run is busy telling its upstream to stop, and no later cause must get in the way of that. */
  private failOnce(failure: Failure): void {
    const { remote } = this.protocol;
    if (this.state.pendingFailure) return;
    const createIsOut =
      remote && !remote.isWorking && this.state.phase === "leg" && this.leftAt !== undefined;
    // Its reply is the only way to learn what there is to cancel.
    if (createIsOut && (failures.isDeliberate(failure) || failure.code === "gateway_restarting"))
      this.log.tell({ type: "run_doomed", failure });
    else if (!this.endedAlready()) this.fail(failure);
  }

  /** A client may leave as soon as it has a model's last event, while the leg is still read for its last words. */
  private endedAlready(): boolean {
    const { mender, remote, leg } = this.protocol;
    if (this.state.phase === "leg" && (mender || remote) && leg.lingerFor) this.stopLeg("done");
    return this.state.ending !== undefined;
  }

  /** Work that the upstream keeps is cancelled before the run ends, so that a successor would see to it too. */
  private fail(cause: Failure): void {
    const { pendingFailure } = this.state;
    if (!pendingFailure && this.protocol.remote?.isWorking) {
      this.log.tell({ type: "run_doomed", failure: cause });
      this.rest(this.now);
      return;
    }
    const { mender } = this.protocol;
    const failure = pendingFailure ?? (failures.isDeliberate(cause) ? cause : (mender?.firstError ?? cause));
    const status = failure.code === "run_cancelled" ? "cancelled" : "failed";
    const atPause = status === "failed" && mender?.endAtPause();
    if (atPause) this.end("incomplete", atPause);
    else this.end(status, { ...this.protocol.cutShort(failure), failure });
  }

  private end(status: FinalStatus, how: Partial<Ending>): void {
    const { state } = this;
    const ending: Ending = {
      at: this.now,
      status,
      opened: state.opened || !how.failure,
      // A leg in flight may have started tools. One that was refused or never left has not.
      worked: state.worked || (state.phase === "leg" && !how.relay),
      waiting: this.place.waiting,
      relay: this.wholeReply,
      ...how,
    };
    this.open();
    this.endLeg("ended");
    this.mark("ending", reasonOf(ending) ?? status);
    this.log.tell({ type: "run_ended", ending });
  }

  private open(): void {
    if (!this.state.opened) this.log.tell({ type: "stream_opened", waiting: this.place.waiting });
  }

  private noteWork(): void {
    if (!this.state.worked) this.log.tell({ type: "work_begun" });
  }

  private noteRequestId(requestId: string | undefined): void {
    // A visit is part of the create's leg, and it is the create that a vendor is asked about.
    if (requestId !== undefined && !this.protocol.remote?.isWorking)
      this.log.tell({ type: "leg_noted", notes: { requestId } });
  }

  private endLeg(end: LegEnd): void {
    if (this.state.timeline.legIsOpen) this.log.tell({ type: "leg_ended", at: this.now, end });
  }

  private mark(kind: Mark["kind"], detail?: string): void {
    this.log.tell({ type: "marked", at: this.now, kind, detail });
  }

  private rest(until: number, retry?: Retry, stalls = this.state.stalls): void {
    this.log.tell({ type: "resting", until, stalls, retry });
  }
}
