/**
 * A run, as a machine with no I/O: the driver tells it what happened and when, then takes the
 * frames to send and the changes to store.
 *
 *     queued ──begin──▶ ready ──startLeg──▶ leg ──finished──▶ ended
 *                         ▲                  │
 *                         └──────────────────┘
 *                 checkpoint, interruption, refusal worth a retry
 *
 * `fail` and `steer` end it from anywhere. In `ready` no request is in flight, so a successor can
 * go on without repeating anything. A successor that finds `leg` must assume that tools have run.
 */
import type { Failure } from "../errors.ts";
import type { Ledger } from "../json/ledger.ts";
import { parseObject } from "../json/value.ts";
import { isFinal, readEvent, readItem, TEXT_DELTA } from "../responses/events.ts";
import { type FinalStatus, Lifecycle, type Standing } from "../responses/lifecycle.ts";
import { Outbox } from "../responses/outbox.ts";
import { Stitcher } from "../responses/stitcher.ts";
import { DONE } from "../sse/frames.ts";
import { answerTo, CONTINUE_MESSAGE, mentionsCheckpoint } from "../supervisor/checkpoint.ts";
import { errorInReply, errorInStream } from "../supervisor/error-forms.ts";
import { interruptedOutput, Transcript } from "../supervisor/transcript.ts";
import { nextTry, type Retry } from "./back-off.ts";
import { isOutage, type Loss, whyNoMoreLegs, whyNotContinue } from "./bounds.ts";
import type { Place } from "./conversation.ts";
import type { Setback } from "./doubts.ts";
import * as failures from "./failures.ts";
import { FollowUpField } from "./follow-up-field.ts";
import { Reading } from "./reading.ts";
import { type Ending, type Limits, type Reply, type RunSpec, relaysAll } from "./spec.ts";
import { Timeline } from "./timeline.ts";
import type { Stop } from "./verdict.ts";

export type Phase = "queued" | "ready" | "leg" | "ended";

export interface RunState {
  phase: Phase;
  /** Whether the turn ever reached the front of its conversation. */
  began: boolean;
  /** Whether the client's stream has begun. Until then, a refusal is simply passed on. */
  opened: boolean;
  worked: boolean;
  /** Set if the very first request was too large, or the upstream called it invalid. */
  unacceptable?: boolean;
  /** Legs in a row that finished nothing. */
  stalls: number;
  /** Set while a refused leg waits to be sent again. */
  retry?: Retry;
  /** The next leg must not leave before this time. */
  notBefore: number;
  steeredAt?: number;
  /** `reason` is an error code, or why the run is incomplete. */
  end?: { at: number; status: FinalStatus; reason?: string };
}

type Relay = Ending["relay"];

const STALL_PAUSE = 200;

export class Run {
  readonly outbox: Outbox;
  readonly timeline: Timeline;
  readonly transcript: Transcript;
  readonly field: FollowUpField;
  ending?: Ending;
  private readonly current: RunState;
  private readonly stitcher: Stitcher;
  private readonly lifecycle: Lifecycle;
  private readonly reading: Reading;
  private waiting = 0;
  private leftAt = 0;

  constructor(
    readonly spec: RunSpec,
    private readonly limits: Limits,
    readonly ledger: Ledger,
  ) {
    this.current = ledger.record("run", {
      phase: "queued",
      began: false,
      opened: false,
      worked: false,
      stalls: 0,
      notBefore: 0,
    });
    this.outbox = new Outbox(ledger, spec.dialect);
    this.timeline = new Timeline(ledger);
    this.transcript = new Transcript(ledger);
    this.field = new FollowUpField(ledger, spec.field, limits.followUpField);
    this.stitcher = new Stitcher(ledger, this.outbox, spec.id, spec.dialect);
    this.lifecycle = new Lifecycle(ledger, this.outbox, spec);
    const { outbox, stitcher, lifecycle, transcript, timeline } = this;
    this.reading = new Reading(ledger, spec, { outbox, stitcher, lifecycle, transcript, timeline });
  }

  get state(): Readonly<RunState> {
    return this.current;
  }

  get upstreamId(): string | undefined {
    return this.reading.upstreamId;
  }

  get atCheckpoint(): boolean {
    return this.current.phase === "leg" && this.reading.seen.checkpoint !== undefined;
  }

  /** The leg's outcome is known, and it is only read on for its last words. */
  get lingers(): boolean {
    return this.atCheckpoint || (this.current.phase === "leg" && this.reading.noticed.error !== undefined);
  }

  /** Nothing is half-streamed, no call is unsettled, and the leg is not about to end by itself. */
  get atBoundary(): boolean {
    if (this.current.phase !== "leg") return this.current.phase === "ready";
    // A terminal event that is about to come has the leg's usage.
    const about = this.lingers ? this.reading.noticed.inLifecycle : this.reading.seen.last === "terminal";
    const ending = this.transcript.awaitsApproval || about;
    return !ending && !this.stitcher.items.anyOpen && !this.transcript.anyUnsettled;
  }

  /** The response object as it stands. */
  snapshot(): string {
    return this.lifecycle.reply(this.standing());
  }

  /** Begins the client's stream. From here on a failure is told in events. */
  open(): void {
    if (this.current.opened) return;
    this.current.opened = true;
    this.outbox.urge();
    this.lifecycle.open(this.standing());
  }

  /** The turn has reached the front of its conversation. */
  begin(input: string[]): void {
    this.transcript.readInput(input);
    this.current.phase = "ready";
    this.current.began = true;
  }

  observe({ waiting, steered }: Place, now: number): void {
    this.waiting = waiting;
    if (steered && this.current.steeredAt === undefined) this.timeline.mark(now, "steer");
    this.current.steeredAt = steered ? (this.current.steeredAt ?? now) : undefined;
  }

  /** A new driver carries on from what the last one stored. A leg that was in flight is its to stop. */
  resume(how: "takeover" | "handover", now: number): void {
    this.outbox.jump();
    this.outbox.urge();
    this.timeline.mark(now, how);
    if (how === "handover") this.current.retry = undefined;
  }

  startLeg(bodyBytes: number, replica: string, now: number): void {
    const { maxHistoryBytes } = this.limits;
    const tooMany = whyNoMoreLegs(this.timeline, this.limits);
    // A client's own first request is the upstream's to refuse.
    const built = this.timeline.counts.legs > 0 || this.spec.suppliesHistory;
    if (built && bodyBytes > maxHistoryBytes) {
      this.current.unacceptable = !this.current.worked;
      this.fail(failures.historyTooLarge(bodyBytes, maxHistoryBytes), now);
    } else if (tooMany) {
      this.fail(tooMany, now);
    } else {
      this.current.phase = "leg";
      this.timeline.startLeg(now, replica);
      this.reading.startLeg();
    }
  }

  /** The leg has its connection, and leaves. */
  legLeft(now: number): void {
    this.leftAt = now;
  }

  /** The upstream answered the leg with a stream. */
  accept(requestId: string | undefined): void {
    this.current.worked = true;
    this.field.accepted(this.timeline.counts.checkpoints > 0);
    this.timeline.updateLeg({ requestId });
    this.open();
  }

  receive(data: string, name: string | undefined, now: number): void {
    if (this.current.phase !== "leg" || this.stitcher.receiveQuickly(data, name)) return;
    if (data.trim() === DONE) {
      this.reading.noteDone();
      this.stopLeg("done", now);
      return;
    }
    const event = readEvent(data, name);
    const step = this.reading.stepOf(event);
    // The next message may be long, and nothing is lost by not starting it.
    if (this.current.steeredAt !== undefined && event.type === TEXT_DELTA && this.atBoundary) {
      this.steer(now);
      return;
    }
    this.suffer(this.reading.read(event, step), now);
  }

  receiveStrayLine(line: string, now: number): void {
    if (this.current.phase === "leg") this.suffer(this.reading.readStrayLine(line), now);
  }

  /** The upstream answered the leg with anything but a stream. */
  receiveReply(reply: Reply, requestId: string | undefined, now: number, random: number): void {
    const relay = this.mayRelay ? { ...reply, body: reply.body.toString("base64") } : undefined;
    const body = new TextDecoder().decode(reply.body);
    const response = parseObject(body);
    this.timeline.updateLeg({ requestId });
    if (reply.status >= 300) this.refuse(reply, relay, now, random);
    else if (Array.isArray(response?.output) && isFinal(response))
      this.receiveWhole(body, requestId, relay, now);
    else {
      const unfinished = Array.isArray(response?.output) ? failures.NOT_FINAL : failures.NOT_A_RESPONSE;
      // Passed on, a checkpoint in some other format would look like the end.
      const shown = mentionsCheckpoint(body) ? undefined : relay;
      this.end("failed", now, { failure: errorInStream(readEvent(body)) ?? unfinished, relay: shown });
    }
  }

  /** The leg never reached the upstream. */
  unsent(failure: Failure, now: number, random: number): void {
    this.rest(now);
    if (this.mayRelay) this.fail(failure, now);
    else this.retry(failure, "unsent", undefined, now, random);
  }

  /** The leg's connection or body has ended, or a proxy on the way says that it did. */
  loseLeg(
    stop: Stop,
    now: number,
    random: number,
    failure = failures.brokeOff(stop),
    retryAfter?: string,
  ): void {
    if (isOutage(this.lossOf(stop, now), this.limits)) {
      this.current.worked = true;
      this.retry(failure, stop.replace("status_", ""), retryAfter, now, random);
    } else this.stopLeg(stop, now);
  }

  stopLeg(stop: Stop, now: number): void {
    const verdict = this.reading.judge(stop);
    if (verdict === "interrupted") this.interrupt(stop, now);
    else if (typeof verdict !== "string") this.fail(verdict, now);
    else {
      if (verdict === "cut_after_approval") this.closeLooseEnds("discard");
      else this.reading.finishOpen(stop);
      if (verdict === "checkpoint") this.passCheckpoint(now);
      else this.finish(now);
    }
  }

  steer(now: number): void {
    if (this.atCheckpoint) this.reading.finishOpen();
    this.closeLooseEnds("discard");
    this.end("incomplete", now, { incompleteReason: "steered" });
  }

  fail(failure: Failure, now: number): void {
    if (this.current.phase === "ended") return;
    this.closeLooseEnds("keep");
    const terminal = this.reading.noticed.soleTerminal;
    const soleTerminal = terminal?.type === "response.failed" ? terminal : undefined;
    this.end(failure.code === "run_cancelled" ? "cancelled" : "failed", now, { failure, soleTerminal });
  }

  /** A foreground client whose first leg is refused retries by its own policy, as it always did. */
  private get mayRelay(): boolean {
    return !this.current.opened && !this.current.worked;
  }

  private lossOf(stop: Stop, now: number): Loss {
    const { spec, reading, timeline } = this;
    return {
      stop,
      took: now - this.leftAt,
      anyEvent: reading.noticed.anything === true || reading.noticed.error !== undefined,
      approvedCallInDoubt: this.transcript.approvedCallInDoubt,
      unmendable: reading.seen.foreign === true && relaysAll(spec),
      worthWaiting:
        spec.background || spec.queued || this.stitcher.items.count + timeline.counts.checkpoints > 0,
    };
  }

  private suffer(setback: Setback | undefined, now: number): void {
    if (setback === "unreadable") this.stopLeg(setback, now);
    else if (setback) this.fail(setback, now);
  }

  private receiveWhole(body: string, requestId: string | undefined, relay: Relay, now: number): void {
    this.accept(requestId);
    this.suffer(this.reading.readWhole(body), now);
    if (this.current.phase === "leg") this.stopLeg("body_ended", now);
    // A turn needs the gateway's id in its reply, for the next turn to name.
    if (this.ending && !this.spec.suppliesHistory && this.reading.seen.checkpoint === undefined) {
      this.ending.relay = relay;
    }
  }

  private refuse({ status, headers, body }: Reply, relay: Relay, now: number, random: number): void {
    // A body that could not be unpacked has no words to quote.
    const failure = errorInReply(status, headers["content-encoding"] ? "" : new TextDecoder().decode(body));
    const retryAfter = headers["retry-after"]?.toString();
    if (relay) {
      this.end("failed", now, { failure, relay });
    } else if (status === 408 || status === 429 || status === 503) {
      this.retry(failure, String(status), retryAfter, now, random);
    } else if (status === 502 || status === 504) {
      this.loseLeg(`status_${status}`, now, random, failure, retryAfter);
    } else if ((status === 400 || status === 422) && failure.code === "upstream_error") {
      this.current.unacceptable = !this.current.worked;
      const final = this.field.refused(this.timeline.counts.checkpoints > 0, failure);
      if (final) this.fail(final, now);
      else this.sendAgain("other_field", now, 0);
    } else {
      this.fail(failure, now);
    }
  }

  private retry(failure: Failure, why: string, retryAfter: string | undefined, now: number, random: number) {
    this.current.retry ??= { since: now, refusals: 0 };
    const delay = nextTry(this.current.retry, this.limits.retryFor, retryAfter, now, random);
    this.current.retry.refusals++;
    if (delay === undefined) this.fail(failure, now);
    else this.sendAgain(why, now, delay);
  }

  /** The upstream did nothing with the leg, so it can go again. */
  sendAgain(why: string, now: number, delay: number): void {
    this.timeline.mark(now, "retry", why);
    this.rest(now + delay);
  }

  private finish(now: number): void {
    const { seen, noticed, doubts } = this.reading;
    const { anyUnknown, incompleteReason } = doubts;
    const nothingToShow = anyUnknown && seen.finishedItems === 0 && seen.last !== "terminal";
    const status = seen.incomplete || incompleteReason ? "incomplete" : "completed";
    if (nothingToShow && !relaysAll(this.spec)) this.fail(failures.NOT_ASSEMBLED, now);
    else
      this.end(status, now, {
        soleTerminal: noticed.soleTerminal,
        incompleteReason,
        toldOtherwise: seen.foreign,
      });
  }

  private passCheckpoint(now: number): void {
    const checkpoint = readItem(this.reading.seen.checkpoint as string);
    this.transcript.settleAll();
    for (const text of [checkpoint.text, answerTo(checkpoint)]) {
      this.transcript.addHidden(text, this.stitcher.items.count);
    }
    this.timeline.endLeg(now, "checkpoint");
    this.timeline.mark(now, "checkpoint");
    this.continueUnlessStalled("checkpoint", now);
  }

  private interrupt(stop: Stop, now: number): void {
    this.current.worked = true;
    this.timeline.endLeg(now, "interrupted");
    this.timeline.mark(now, "interruption", stop);
    const failure = whyNotContinue(this.lossOf(stop, now), this.timeline, this.limits);
    if (this.current.steeredAt !== undefined) this.steer(now);
    else if (failure) this.fail(failure, now);
    else {
      const { last, finishedItems } = this.reading.seen;
      // The agent may say its last message again, and that must not run on from the first time.
      if (finishedItems > 0 && last !== "other") this.stitcher.items.breakDue = true;
      this.stitcher.cutOpen("discard");
      // A leg that finished nothing goes again as it was, and has no calls of its own to close.
      if (finishedItems > 0) {
        this.closeLooseEnds("discard");
        this.transcript.addHidden(CONTINUE_MESSAGE, this.stitcher.items.count);
      }
      this.continueUnlessStalled(stop, now);
    }
  }

  private continueUnlessStalled(stop: Stop | "checkpoint", now: number): void {
    this.current.retry = undefined;
    if (this.reading.seen.finishedItems > 0) this.current.stalls = 0;
    // Losing a driver says nothing about whether the upstream is getting anywhere.
    else if (stop !== "takeover" && stop !== "handover") this.current.stalls++;
    const { stalls } = this.current;
    if (stalls < this.limits.maxStalledLegs) this.rest(now + stalls * STALL_PAUSE);
    else this.fail(failures.noProgress(stalls, stop), now);
  }

  private rest(until: number): void {
    this.current.phase = "ready";
    this.current.notBefore = until;
    this.outbox.urge();
  }

  /** The client sees each closing too, so that a history which it sends back has no orphan call. */
  private closeLooseEnds(openItems: "discard" | "keep"): void {
    this.stitcher.cutOpen(openItems);
    if (!this.current.opened) return;
    for (const callId of this.transcript.unsettled()) {
      const output = readItem(interruptedOutput(callId));
      this.transcript.add(output, this.stitcher.insert(output), undefined);
    }
  }

  private end(status: FinalStatus, now: number, how: Partial<Standing> & Pick<Ending, "relay">): void {
    const { relay, ...told } = how;
    const { failure, incompleteReason } = told;
    const opened = this.current.opened || !failure;
    // A leg in flight may have started tools. One that was refused or never left has not.
    const worked = this.current.worked || (this.current.phase === "leg" && !relay);
    this.open();
    this.current.phase = "ended";
    this.timeline.endLeg(now, "ended");
    this.current.end = { at: now, status, reason: failure?.code ?? incompleteReason };
    this.timeline.mark(now, "ending", this.current.end.reason ?? status);
    const standing = { ...this.standing(), ...told, status };
    this.lifecycle.end(standing);
    this.outbox.urge();
    const response = this.lifecycle.reply(standing);
    this.ending = { status, response, failure, opened, worked, relay, upstreamId: this.reading.upstreamId };
  }

  private standing(): Standing {
    return {
      status: this.current.phase === "queued" && this.spec.queued ? "queued" : "in_progress",
      output: this.stitcher.outputSoFar(),
      throughline: this.timeline.describe(this.spec.isSteeredTurn, this.waiting),
    };
  }
}
