/**
 * The shell around one run. It tells the run what happens (`note`), and then acts on what the run has
 * decided (`carryOut`), for as long as `ownership.ts` allows. Each of its parts has one job:
 * `effects.ts` sends legs and sets timers, `run-storage.ts` keeps the run in the store (or
 * `unstored-run.ts` in the process), `handover.ts` gives it to another replica, and `memory-use.ts` keeps it
 * within its limits.
 */
import { type Canceller, type Failure, failureOf, GatewayError } from "../../core/errors.ts";
import type { HeaderMap, Mark } from "../../core/log/format.ts";
import type { Playback } from "../../core/log/playback.ts";
import { Recorder } from "../../core/log/recorder.ts";
import { placeOf } from "../../core/run/conversation.ts";
import { deliveryOf } from "../../core/run/delivery.ts";
import * as failures from "../../core/run/failures.ts";
import { stoppingOf } from "../../core/run/join.ts";
import { Run } from "../../core/run/run.ts";
import type { Effect, Input } from "../../core/run/signals.ts";
import type { StoredRun } from "../../store/store.ts";
import { AbandonTimer } from "./abandon-timer.ts";
import type { Assignment } from "./assignment.ts";
import { storedCredentials } from "./credentials.ts";
import { Effects, type EffectsOwner } from "./effects.ts";
import { Handover, type HandoverOwner } from "./handover.ts";
import type { LogWriter } from "./log-writer.ts";
import { MemoryUse } from "./memory-use.ts";
import { after, holdsRun, maySend, type Ownership, type OwnershipEvent } from "./ownership.ts";
import type { DriverParts } from "./parts.ts";
import type { Reporter } from "./reporter.ts";
import { type RunKeeper, RunStorage, type StorageOwner, type StoreProblem } from "./run-storage.ts";
import { UnstoredRun } from "./unstored-run.ts";

/** Held events cause no write, so they are counted each time that they have grown by this much. */
const HELD_UNCOUNTED = 16 * 1024;

export class Driver implements EffectsOwner, StorageOwner, HandoverOwner {
  /** During a streak, the run's state lacks the latest deltas. Read `playback` for the whole text. */
  readonly run: Run;
  readonly writer: LogWriter;
  /** Set for a run that is not stored. */
  readonly reporter?: Reporter;
  /** A background run needs no reader, and an unstored run ends as soon as its reader leaves. */
  readonly abandonTimer?: AbandonTimer;
  ownership: Ownership;
  /** Whether the run has a reader on this replica. */
  hasReader = false;
  /** Whether the replica is shutting down and has used up its time for draining. */
  drainIsOver = false;
  upstreamHeaders?: HeaderMap;
  private readonly recorder: Recorder;
  private readonly storage: RunKeeper;
  private readonly effects: Effects;
  private readonly handover: Handover;
  private readonly memory: MemoryUse;
  private readonly requestBytes: number;
  private readonly pendingEffects: Effect[] = [];
  /** The retry that last joined the run. */
  private joiner?: string;
  private marksReported: number;
  private lastReadAt = 0;
  /** The size of the held events at the last check of memory. */
  private countedEventBytes = 0;
  private done = (_?: Promise<void>) => {};

  constructor(
    private readonly parts: DriverParts,
    readonly assignment: Assignment,
  ) {
    const { config, replica, memoryBudget } = parts;
    const { header, request, upstream, api, replay } = assignment;
    const { spec } = header;
    this.recorder = new Recorder(replay.playback);
    const legs = api.protocol.start(spec, request.body, this.recorder, api.config);
    this.run = new Run(spec, api.config, this.recorder, legs, upstream.budget, Math.random);
    const unstored = header.unstored && new UnstoredRun(parts, assignment, this.recorder, this);
    this.ownership = unstored ? "without_store" : "driving";
    this.reporter = unstored?.reporter;
    this.storage = unstored ?? new RunStorage(parts, assignment, this.recorder, this);
    this.writer = this.storage.writer;
    this.effects = new Effects(parts, assignment, this.storage, this);
    this.handover = new Handover(parts, assignment, this.storage, this);
    this.memory = new MemoryUse(memoryBudget, config, this);
    this.requestBytes = request.body.bytes.length;
    const { timeline } = this.run.state;
    this.marksReported = timeline.marks.length;
    const stopping = stoppingOf(header, api.protocol.isModelApi);
    const wasTakenOver = assignment.arrival === "takeover" || timeline.counts.takeovers > 0;
    if (!spec.background && !unstored)
      this.abandonTimer = new AbandonTimer(
        replica,
        spec.id,
        stopping,
        config.abandonAfter,
        wasTakenOver,
        () => this.cancel("no_reader"),
      );
  }

  /** Resolves once the run has ended and is stored, or has gone to another driver. */
  drive(hasReader: boolean): Promise<void> {
    const { arrival: how, cancelled, conversation, driverlessSince } = this.assignment;
    const place = placeOf(this.run.spec.id, conversation);
    return new Promise<void>((resolve) => {
      this.done = resolve;
      this.note({ is: "arrived", how, cancelled, driverlessSince, place });
      this.setHasReader(hasReader);
    }).finally(() => this.memory.release());
  }

  get playback(): Playback {
    this.writer.endStreak();
    return this.assignment.replay.playback;
  }

  /** Whether the run has not ended, and this driver may still change it. */
  get live(): boolean {
    return holdsRun(this.ownership) && this.run.state.phase !== "ended";
  }

  get hasOpenLeg(): boolean {
    return this.effects.leg !== undefined;
  }

  /** Whether the upstream was asked to keep the work and has not confirmed it, so that a break cannot be mended. */
  get isUnprotected(): boolean {
    return this.run.legs.remote?.isWorking === false;
  }

  /** Whether heartbeats would only keep the client from noticing a stall. An SSE comment shows that there is none. */
  get wouldHideStall(): boolean {
    const isSilent = Date.now() - this.lastReadAt >= this.parts.config.heartbeat;
    return this.isUnprotected || (isSilent && this.run.legs.mender?.leavesStallToClient === true);
  }

  /** Whether readers here have had more of the run than another replica would find in the store. */
  get isAheadOfStore(): boolean {
    return this.writer.hurried || this.ownership === "without_store";
  }

  /** The memory that the run needs until it ends. */
  get bytesHeld(): number {
    const { run, effects, writer } = this;
    return run.state.size + this.requestBytes + effects.historyLength + (writer.kept?.length ?? 0);
  }

  cancel(by: Canceller | true): void {
    this.tell({ is: "failed", failure: failures.cancelled(by) });
  }

  setHasReader(hasReader: boolean): void {
    this.hasReader = hasReader;
    this.abandonTimer?.setHasReader(hasReader);
    this.carryOut();
  }

  /** A poke does not say what has changed, so assume that a reader may have begun to follow the log. */
  poked(): Promise<void> {
    this.writer.followedElsewhere = true;
    this.abandonTimer?.poked();
    return this.storage.refresh();
  }

  endDrain(): void {
    this.drainIsOver = true;
    this.carryOut();
  }

  /** Stops without writing anything more. */
  stop(): void {
    this.changeOwnership("stop");
  }

  note(input: Input): void {
    this.writer.endStreak();
    if (!this.live) return;
    try {
      const effects = this.run.step(input, Date.now());
      if (effects.length > 0) this.pendingEffects.push(...effects);
    } catch (error) {
      if (input.is === "failed") this.dropRun(error);
      else this.note({ is: "failed", failure: this.failureOf(error) });
    }
  }

  carryOut(): void {
    const { run, writer, effects, pendingEffects, handover, parts } = this;
    if (!holdsRun(this.ownership)) return;
    const mayRead = this.live && this.checkMemory();
    if (this.drainIsOver && !handover.isPossible) this.note({ is: "failed", failure: failures.NO_SUCCESSOR });
    this.upstreamHeaders ??= effects.upstreamHeaders;
    writer.commit();
    this.storage.afterStep();
    const { remote } = run.legs;
    if (remote) parts.vendorRecords.follow(this.assignment, remote, run.state.ending);
    const { marks } = run.state.timeline;
    while (this.marksReported < marks.length) parts.monitor.marked(run, marks[this.marksReported++] as Mark);
    for (let effect = pendingEffects.shift(); effect; effect = pendingEffects.shift()) effects.apply(effect);
    if (writer.hurried && writer.backedUp && this.ownership === "driving") this.onStoreProblem("unavailable");
    effects.leg?.setPaused(writer.backedUp || !mayRead);

    if (this.live && handover.isDue) this.changeOwnership("leave");
    effects.prepareDueLeg();
  }

  tell(input: Input): void {
    this.note(input);
    this.carryOut();
  }

  /** Most reads bring only more text, which just needs sending. Its size is checked after the next write. */
  onRead(arriving: number): void {
    const { writer } = this;
    this.lastReadAt = Date.now();
    const onlyText = arriving === 0 && this.pendingEffects.length === 0 && this.recorder.onlyExtends;
    if (onlyText && !writer.backedUp && this.heldEventBytes < this.countedEventBytes + HELD_UNCOUNTED) {
      writer.commit();
      writer.beginStreak(this.run.deltas);
    } else this.carryOut();
  }

  onFirstEvent(): void {
    this.parts.monitor.firstEventOfLeg(this.run, Date.now());
  }

  maySend(): boolean {
    return maySend(this.ownership, this.parts.replica.lease.confirmed || this.writer.hurried);
  }

  async refreshBeforeSending(): Promise<void> {
    await this.storage.waitFor?.(this.failOnError(this.storage.refresh()));
  }

  onRefreshed(stored: StoredRun | undefined): void {
    const { assignment } = this;
    if (stored?.cancelled) {
      this.cancel(stored.cancelled);
      return;
    }
    if (stored?.credential) this.effects.credentials.update(storedCredentials(stored, assignment.records));
    const { joiner = this.joiner } = stored ? deliveryOf(stored) : {};
    if (joiner !== this.joiner) this.note({ is: "retried" });
    this.joiner = joiner;
    assignment.conversation = stored?.conversation;
    this.tell({ is: "placed", place: placeOf(this.run.spec.id, stored?.conversation) });
  }

  onStoreProblem(problem: StoreProblem): void {
    if (!holdsRun(this.ownership)) return;
    if (this.ownership !== "without_store") this.parts.monitor.storeProblem(this.run.spec, problem);
    this.changeOwnership(problem === "fenced" ? "superseded" : "store_lost");
    if (problem === "unavailable" && !this.storage.waitsBriefly)
      this.note({ is: "failed", failure: failures.STORE_OUTAGE_TOO_LONG });
    this.carryOut();
  }

  onRunEnded(): void {
    this.clearTimers();
    this.done(this.storage.finish());
  }

  failOnError(work: Promise<void>): Promise<void> {
    return work.catch((error) => this.tell({ is: "failed", failure: this.failureOf(error) }));
  }

  /** For an error that keeps this driver even from ending the run. Another driver starts again from the log. */
  dropRun(error: unknown): void {
    const failure = new GatewayError(this.failureOf(error));
    for (const follower of this.writer.followers) follower.dismiss(failure);
    this.stop();
  }

  private get heldEventBytes(): number {
    return this.run.legs.hold?.heldBytes ?? 0;
  }

  /** Returns whether the leg may be read any further. Held events that do not fit are released to the client. */
  private checkMemory(): boolean {
    const { memory, writer, effects } = this;
    if (this.heldEventBytes > 0 && !memory.fits(this.bytesHeld + this.heldEventBytes))
      this.note({ is: "short_of_memory" });
    this.countedEventBytes = this.heldEventBytes;
    return memory.check(this.bytesHeld + this.countedEventBytes, writer, effects.leg?.arriving);
  }

  /** The one place where ownership changes. Does what each new state calls for. */
  private changeOwnership(event: OwnershipEvent): void {
    const before = this.ownership;
    this.ownership = after(before, event);
    if (this.ownership === before) return;
    if (this.ownership === "without_store") {
      this.writer.keepFromHere();
      return;
    }
    this.effects.closeRequests("abort");
    if (this.ownership === "handing_over") {
      this.failOnError(
        this.writer.flush().then(() => (this.live ? this.changeOwnership("stored") : undefined)),
      );
      return;
    }
    this.clearTimers();
    this.storage.stop();
    this.writer.close();
    this.done(this.ownership === "handed_over" ? this.handover.release() : undefined);
  }

  private failureOf(err: unknown): Failure {
    if (!(err instanceof GatewayError))
      this.parts.monitor.log.error({ run: this.run.spec.id, err }, "internal error");
    return failureOf(err);
  }

  private clearTimers(): void {
    this.effects.clearTimer();
    this.memory.clearTimer();
    this.abandonTimer?.stop();
  }
}
