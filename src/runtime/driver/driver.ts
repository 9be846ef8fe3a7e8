/** Carries out what one run decides, for as long as `ownership.ts` says that it may. */

import type { Config } from "../../config/config.ts";
import { type Canceller, type Failure, failureOf, GatewayError, hasCode } from "../../core/errors.ts";
import { lengthOf } from "../../core/json/slices.ts";
import { bytesHeld } from "../../core/json/text.ts";
import type { Ending, HeaderMap, Mark, Summary, TurnRecord } from "../../core/log/format.ts";
import type { Packed } from "../../core/log/packing.ts";
import type { Playback } from "../../core/log/playback.ts";
import { Recorder } from "../../core/log/recorder.ts";
import { outlineOf } from "../../core/log/report.ts";
import { placeOf } from "../../core/run/conversation.ts";
import { deliveryOf } from "../../core/run/delivery.ts";
import * as failures from "../../core/run/failures.ts";
import { stoppingOf } from "../../core/run/join.ts";
import { Run } from "../../core/run/run.ts";
import type { Effect, Input } from "../../core/run/signals.ts";
import { closeRun } from "../../store/closing.ts";
import type { Lists } from "../../store/lists.ts";
import { type IndexUpdate, type Store, supersedes } from "../../store/store.ts";
import type { Monitor } from "../../telemetry/monitor.ts";
import type { UpstreamRequest } from "../../upstream/connections.ts";
import type { Shortcut } from "../../upstream/leg.ts";
import type { Departure } from "../cluster/departure.ts";
import type { LocalReplica } from "../cluster/local-replica.ts";
import type { MemoryBudget } from "../cluster/memory-budget.ts";
import { handOver } from "../cluster/takeovers.ts";
import { AbandonTimer } from "./abandon-timer.ts";
import type { Assignment } from "./assignment.ts";
import { storedCredentials } from "./credentials.ts";
import type { EarlierTurns } from "./earlier-turns.ts";
import { closePlanOf, endWithoutStore, tidyUp, writeAfterGap } from "./ending.ts";
import { Entries } from "./entries.ts";
import { LogWriter, type WriterOwner } from "./log-writer.ts";
import { MemoryUse } from "./memory-use.ts";
import type { LegOwner } from "./open-leg.ts";
import { after, holdsRun, maySend, mayStartLeg, type Ownership, type OwnershipEvent } from "./ownership.ts";
import { postOf, Requests, requestOf } from "./requests.ts";
import { StoreWait } from "./store-wait.ts";
import type { VendorRecords } from "./vendor-records.ts";

export interface DriverParts {
  replica: LocalReplica;
  departure: Departure;
  config: Config;
  monitor: Monitor;
  memoryBudget: MemoryBudget;
  earlierTurns: EarlierTurns;
  vendorRecords: VendorRecords;
  lists: Lists;
  /** Keeps the ending of a run that the member's store has lost. */
  fallback?: Store;
}

const MEMORY_POLL = 50;

export class Driver implements WriterOwner, LegOwner {
  /** Its open text may lack a streak's deltas. That of `playback` never does. */
  readonly run: Run;
  readonly writer: LogWriter;
  /** A background run needs no reader, and has none of this. */
  readonly abandonTimer?: AbandonTimer;
  ownership: Ownership = "driving";
  /** Whether its replica's time for draining is up. */
  evicted = false;
  upstreamHeaders?: HeaderMap;
  private readonly recorder: Recorder;
  private readonly entries: Entries;
  private readonly requests: Requests;
  private readonly memory: MemoryUse;
  private readonly storeWait: StoreWait;
  private readonly requestBytes: number;
  private readonly effects: Effect[] = [];
  /** A leg is due, and has not been prepared. */
  private due?: { withHistory: boolean };
  /** Kept once read, so that a run outlasts the loss of its conversation. */
  private earlier?: { turns: TurnRecord[]; length: number };
  private attended = false;
  private joiner?: string;
  private marksReported: number;
  private alarm?: NodeJS.Timeout;
  private memoryPoll?: NodeJS.Timeout;
  private done = (_?: Promise<void>) => {};

  constructor(
    private readonly parts: DriverParts,
    readonly assignment: Assignment,
  ) {
    const { config, replica, memoryBudget } = parts;
    const { header, request, upstream, api, replay, records } = assignment;
    const { spec } = header;
    const recorder = new Recorder(replay.playback);
    this.recorder = recorder;
    this.run = new Run(
      spec,
      api.config,
      recorder,
      api.protocol.start(spec, request.body, recorder, api.config),
      upstream.budget,
      Math.random,
    );
    this.writer = new LogWriter(recorder, replay.length, replay.bytes, this);
    this.writer.followedElsewhere = assignment.arrival !== "created";
    this.storeWait = new StoreWait(assignment, recorder.state, this.writer, () => this.carryOut());
    this.entries = new Entries(records);
    this.requests = new Requests(assignment, this, memoryBudget, replica.lease.pause);
    this.memory = new MemoryUse(memoryBudget, config);
    this.marksReported = recorder.state.timeline.marks.length;
    this.requestBytes = bytesHeld(request.body);
    const stopping = stoppingOf(header, api.protocol.isModelApi);
    const wasTakenOver = assignment.arrival === "takeover" || recorder.state.timeline.counts.takeovers > 0;
    if (!spec.background)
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
  drive(attended: boolean): Promise<void> {
    const { arrival: how, cancelled, conversation, driverlessSince } = this.assignment;
    return new Promise<void>((resolve) => {
      this.done = resolve;
      this.note({
        is: "arrived",
        how,
        cancelled,
        driverlessSince,
        place: placeOf(this.run.spec.id, conversation),
      });
      this.setAttended(attended);
      this.fileAsLive();
    }).finally(() => this.memory.release());
  }

  get playback(): Playback {
    this.writer.endStreak();
    return this.assignment.replay.playback;
  }

  get shortcut(): Shortcut {
    return this.writer;
  }

  cancel(by: Canceller | true): void {
    this.fail(failures.cancelled(by));
  }

  setAttended(attended: boolean): void {
    this.attended = attended;
    this.abandonTimer?.setAttended(attended);
    this.carryOut();
  }

  /** A poke does not say what it is about. One reason is a reader that has come to the log. */
  poked(): Promise<void> {
    this.writer.followedElsewhere = true;
    this.abandonTimer?.poked();
    return this.look();
  }

  evict(): void {
    this.evicted = true;
    this.carryOut();
  }

  /** Stops without writing anything more. */
  stop(): void {
    this.become("stop");
  }

  note(input: Input): void {
    this.writer.endStreak();
    if (!this.live) return;
    try {
      const effects = this.run.step(input, Date.now());
      if (effects.length > 0) this.effects.push(...effects);
    } catch (error) {
      if (input.is === "failed") this.breakDown(error);
      else this.note({ is: "failed", failure: this.failureOf(error) });
    }
  }

  carryOut(): void {
    const { run, writer, parts } = this;
    if (!holdsRun(this.ownership)) return;
    const mayRead = this.live && this.checkSize();
    if (this.evicted && !this.canHandOver) this.note({ is: "failed", failure: failures.NO_SUCCESSOR });
    this.upstreamHeaders ??= this.requests.headers;
    writer.commit();
    this.storeWait.watchWrite();
    const { remote } = run.legs;
    if (remote) parts.vendorRecords.follow(this.assignment, remote, run.state.ending);
    const { marks } = run.state.timeline;
    while (this.marksReported < marks.length) parts.monitor.marked(run, marks[this.marksReported++] as Mark);
    for (let effect = this.effects.shift(); effect; effect = this.effects.shift()) this.apply(effect);
    if (writer.hurried && writer.backedUp && this.ownership === "driving") this.troubled("unavailable");
    this.requests.leg?.setPaused(writer.backedUp || !mayRead);

    if (this.live && this.canHandOver && (this.evicted || this.leavesEarly)) this.become("leave");
    if (this.due && this.live && mayStartLeg(this.ownership))
      this.attempt(this.prepare(this.due.withHistory));
  }

  /** Most reads bring only more text. The next write weighs that, so there is nothing to do but send it. */
  onRead(arriving: number): void {
    const { writer } = this;
    const onlyText = arriving === 0 && this.effects.length === 0 && this.recorder.onlyExtends;
    if (onlyText && !writer.backedUp) {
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

  lookBeforeSending(): Promise<void> {
    return this.storeWait.for(this.attempt(this.look()));
  }

  private async look(): Promise<void> {
    const { assignment } = this;
    const { replica, config } = this.parts;
    const { id } = this.run.spec;
    // A run that no longer depends on the store must not wait for it.
    if (this.ownership === "without_store" && !replica.lease.healthy) return;
    const inspect = async () => (this.live ? replica.store.runs.inspect(id) : undefined);
    const stored = await replica.retry(inspect, config.storePatience).catch(() => "unavailable" as const);
    if (!this.live) return;
    if (stored === "unavailable") return this.troubled(stored);
    if (stored && this.ownership !== "without_store" && supersedes(stored.fence, assignment.fence)) {
      return this.troubled("fenced");
    }
    if (stored?.cancelled) return this.cancel(stored.cancelled);
    if (stored?.credential) this.requests.credentials.update(storedCredentials(stored, assignment.records));
    const { joiner = this.joiner } = stored ? deliveryOf(stored) : {};
    if (joiner !== this.joiner) this.note({ is: "retried" });
    this.joiner = joiner;
    assignment.conversation = stored?.conversation;
    this.note({ is: "placed", place: placeOf(id, stored?.conversation) });
    this.carryOut();
  }

  async store(index: number, facts: Packed, ending: Ending | undefined): Promise<void> {
    if (this.ownership === "without_store") return;
    const { run, assignment } = this;
    const { replica, config } = this.parts;
    const { runs } = replica.store;
    try {
      const write = await this.entries.next(index, facts, this.summary());
      const closePlan = ending && (await closePlanOf(run, assignment, config));
      const append = async () => {
        if (this.ownership === "without_store") return "lost";
        return closePlan
          ? closeRun(runs, run.spec.id, assignment, write, closePlan)
          : runs.append(run.spec.id, assignment.fence, write);
      };
      const outcome = await replica.retry(append, config.storePatience);
      if (outcome !== "stored") this.troubled(outcome);
    } catch (error) {
      if (hasCode(error, "store_unavailable")) this.troubled("unavailable");
      else this.breakDown(error);
    }
  }

  onWritten(): void {
    this.storeWait.forgetWrite();
    if (this.requests.leg) this.carryOut();
    else this.storeWait.watchWrite();
  }

  /**
   * Whether its upstream should keep the work, and has not shown that it does. Nothing could then be mended.
   */
  get isUnprotected(): boolean {
    return this.run.legs.remote?.isWorking === false;
  }

  /** Whether another replica would find less of the run than its readers here have had. */
  get isAheadOfStore(): boolean {
    return this.writer.hurried || this.ownership === "without_store";
  }

  private get live(): boolean {
    return holdsRun(this.ownership) && this.run.state.phase !== "ended";
  }

  private get canHandOver(): boolean {
    const { store, lease } = this.parts.replica;
    return store.shared && !this.isAheadOfStore && (lease.healthy || !this.storeWait.isBrief);
  }

  /**
   * A drain might cut the next leg short, so the run goes while there is nothing to cut. Its readers follow
   * the log.
   */
  private get leavesEarly(): boolean {
    const { replica, departure } = this.parts;
    if (replica.status !== "draining") return false;
    const { state, legs } = this.run;
    const nothingToCut = !this.requests.leg || (legs.remote?.isWorking === true && !state.pendingFailure);
    return nothingToCut && (!this.attended || departure.mayHaveSuccessor);
  }

  private get holds(): number {
    const { run, earlier, writer } = this;
    return run.state.size + this.requestBytes + (earlier?.length ?? 0) + (writer.kept?.length ?? 0);
  }

  private apply(effect: Effect): void {
    const { request } = this.assignment;
    if (effect.do === "prepare") this.due = effect;
    else if (effect.do === "send") this.attempt(this.send(postOf(effect, request), effect.repeatable));
    else if (effect.do === "send_beside") this.attempt(this.requests.sendBeside(postOf(effect, request)));
    else if (effect.do === "resume") this.attempt(this.send(requestOf(effect.request, request), true));
    else if (effect.do === "peek") this.attempt(this.requests.sendPeek(effect.request));
    else if (effect.do === "close") this.requests.close(effect.how);
    else if (effect.do === "ask_place") this.attempt(this.askPlace());
    else if (effect.do === "end") this.done(this.finish());
    else {
      clearTimeout(this.alarm);
      this.alarm = setTimeout(() => this.tell({ is: "woken" }), effect.at - Date.now());
    }
  }

  private async prepare(withHistory: boolean): Promise<void> {
    const { header, api } = this.assignment;
    this.due = undefined;
    // A re-attach costs nothing, and a model's client with a key expects to find the answer when it is back.
    const isForAbsentClient =
      this.run.legs.remote?.isWorking || (api.protocol.isModelApi && header.join.keyed);
    if (!this.attended && !isForAbsentClient) await this.abandonTimer?.clientIsBack();
    if (withHistory && !this.earlier) {
      const { earlierTurns, config } = this.parts;
      const { earlier: turns } = await earlierTurns.of(
        this.run.spec,
        this.assignment.slot,
        config.storePatience,
      );
      this.earlier = { turns, length: lengthOf(turns) };
    }
    if (mayStartLeg(this.ownership))
      this.tell({ is: "prepared", replica: this.parts.replica.id, earlier: this.earlier?.turns });
    else this.due = { withHistory };
  }

  private async send(request: UpstreamRequest, repeatable: boolean): Promise<void> {
    const { arrival } = this.assignment;
    const leg = this.requests.open(this.run.state.timeline.counts.legs);
    // A successor that found no trace of the leg would tell its client that nothing had been done.
    const isUntouched = arrival === "created" && this.marksReported === 0;
    await Promise.all([this.storeWait.for(this.writer.flush()), isUntouched || this.lookBeforeSending()]);
    const headers = { ...request.headers, ...this.parts.monitor.traceHeaders(this.run) };
    await leg.send({ ...request, headers }, repeatable);
  }

  private async askPlace(): Promise<void> {
    const { replica } = this.parts;
    await this.look();
    const { behind } = placeOf(this.run.spec.id, this.assignment.conversation);
    if (behind !== undefined && this.live) replica.inBackground(replica.poke(behind));
  }

  private async finish(): Promise<void> {
    const { run, assignment } = this;
    const { replica, config, fallback } = this.parts;
    const ending = run.state.ending as Ending;
    const indexUpdate = this.filer();
    this.clearTimers();
    await this.writer.flush();
    if (!holdsRun(this.ownership)) return;
    if (this.ownership === "without_store") {
      const writeAt = (index: number) =>
        writeAfterGap(assignment.records, index, ending, this.playback.response(), this.summary());
      await endWithoutStore(
        replica,
        fallback,
        assignment,
        await closePlanOf(run, assignment, config),
        writeAt,
        indexUpdate,
      );
    }
    replica.inBackground(tidyUp(replica, assignment.header, ending, config, indexUpdate));
  }

  /** Nothing waits for this. If it never lands, a successor does it again, or the run is filed as it ends. */
  private fileAsLive(): void {
    const { replica, config } = this.parts;
    const indexUpdate = this.filer();
    const open = async () => (this.live ? replica.store.catalog.open(replica.id, indexUpdate()) : undefined);
    replica.inBackground(replica.retry(open, config.storePatience));
  }

  /** How long a run is to be listed depends on when the store is told. */
  private filer(): () => IndexUpdate {
    const { lists, replica } = this.parts;
    const { spec, state } = this.run;
    const outline = outlineOf(spec, state.summary(spec), replica.id);
    return () => lists.indexUpdateOf(outline);
  }

  /** The one place where ownership changes, and what each new state calls for. */
  private become(event: OwnershipEvent): void {
    const before = this.ownership;
    this.ownership = after(before, event);
    if (this.ownership === before) return;
    if (this.ownership === "without_store") {
      this.writer.keepFromHere();
      return;
    }
    this.requests.close("abort");
    if (this.ownership === "handing_over") {
      this.attempt(this.writer.flush().then(() => (this.live ? this.become("stored") : undefined)));
      return;
    }
    this.clearTimers();
    this.storeWait.forgetWrite();
    this.writer.close();
    this.done(this.ownership === "handed_over" ? this.release() : undefined);
  }

  private async release(): Promise<void> {
    const { replica, monitor, departure } = this.parts;
    await handOver(replica, this.run.spec.id, this.assignment.fence);
    monitor.handedOver(this.run.spec);
    replica.inBackground(departure.announce());
  }

  private troubled(trouble: "fenced" | "lost" | "unavailable"): void {
    if (!holdsRun(this.ownership)) return;
    if (this.ownership !== "without_store") this.parts.monitor.troubled(this.run.spec, trouble);
    this.become(trouble === "fenced" ? "superseded" : "store_lost");
    if (trouble === "unavailable" && !this.storeWait.isBrief)
      this.note({ is: "failed", failure: failures.STORE_OUTAGE_TOO_LONG });
    this.carryOut();
  }

  /** Fails a run that has grown too large. False if it must not grow just now. */
  private checkSize(): boolean {
    const { writer, memory, requests } = this;
    const { maxLogBytes } = this.parts.config;
    const verdict =
      writer.bytes > maxLogBytes
        ? failures.logTooLarge(maxLogBytes)
        : memory.weigh(this.holds, writer.backlog, requests.leg?.arriving);
    if (typeof verdict !== "string") this.note({ is: "failed", failure: verdict });
    else if (memory.heavy) this.note({ is: "heavy" });
    if (verdict === "wait") {
      clearTimeout(this.memoryPoll);
      this.memoryPoll = setTimeout(() => this.carryOut(), MEMORY_POLL);
    }
    return verdict === "read";
  }

  private summary(): Summary {
    const { run, assignment } = this;
    return { bytes: this.holds, epoch: assignment.fence.epoch, ...run.state.summary(run.spec) };
  }

  private tell(input: Input): void {
    this.note(input);
    this.carryOut();
  }

  private fail(failure: Failure): void {
    this.tell({ is: "failed", failure });
  }

  private attempt(work: Promise<void>): Promise<void> {
    return work.catch((error) => this.fail(this.failureOf(error)));
  }

  private failureOf(err: unknown): Failure {
    if (!(err instanceof GatewayError))
      this.parts.monitor.log.error({ run: this.run.spec.id, err }, "internal error");
    return failureOf(err);
  }

  /** The run cannot even be ended from here. Another driver starts again from what is stored. */
  private breakDown(error: unknown): void {
    const failure = new GatewayError(this.failureOf(error));
    for (const follower of this.writer.followers) follower.dismiss(failure);
    this.stop();
  }

  private clearTimers(): void {
    clearTimeout(this.alarm);
    clearTimeout(this.memoryPoll);
    this.abandonTimer?.stop();
  }
}
