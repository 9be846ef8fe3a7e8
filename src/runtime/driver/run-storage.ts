/** Keeps one run in the store, and tells its driver when the store no longer takes the run's writes. */
import { hasCode, unlessStoreIsAway } from "../../core/errors.ts";
import type { Ending, Summary } from "../../core/log/format.ts";
import type { Packed } from "../../core/log/packing.ts";
import type { Recorder } from "../../core/log/recorder.ts";
import { outlineOf } from "../../core/log/report.ts";
import { closeRun } from "../../store/closing.ts";
import { type IndexUpdate, type StoredRun, supersedes } from "../../store/store.ts";
import { promptly, whenSlow } from "../cluster/slow-store.ts";
import type { Assignment } from "./assignment.ts";
import { closePlanOf, endWithoutStore, tidyUp, writeAfterGap } from "./ending.ts";
import { Entries } from "./entries.ts";
import { IdIndexer, type IndexedRun, upstreamIdsOf } from "./id-indexer.ts";
import { LogWriter, type WriterOwner } from "./log-writer.ts";
import { holdsRun, type Ownership } from "./ownership.ts";
import type { DriverParts } from "./parts.ts";
import type { WriteBeat } from "./write-beat.ts";

/** Another driver has claimed the run, the store has lost it, or the store has been away for too long. */
export type StoreProblem = "fenced" | "lost" | "unavailable";

export interface StorageOwner extends IndexedRun {
  readonly ownership: Ownership;
  readonly hasOpenLeg: boolean;
  readonly bytesHeld: number;
  carryOut(): void;
  onRefreshed(stored: StoredRun | undefined): void;
  onStoreProblem(problem: StoreProblem): void;
  dropRun(error: unknown): void;
}

/** What a driver needs from whatever keeps its run: `RunStorage`, or `UnstoredRun`. */
export interface RunKeeper {
  readonly writer: LogWriter;
  readonly waitsBriefly: boolean;
  /** Called each time that the driver has carried out what its run decided. */
  afterStep(): void;
  /** Resolves when a leg may leave. A successor that found no trace of it would tell the client that nothing was done. */
  storeLeg?(): Promise<unknown>;
  /** Resolves when a call to the store has ended, or the run has waited long enough. The call must not reject. */
  waitFor?(call: Promise<unknown>): Promise<void>;
  refresh(): Promise<void>;
  finish(): Promise<void>;
  /** The driver has given the run up before its end. */
  stop(): void;
}

export class RunStorage implements RunKeeper, WriterOwner {
  readonly writer: LogWriter;
  readonly writeBeat: WriteBeat;
  private readonly entries: Entries;
  private readonly idIndexer: IdIndexer;
  private isListed = false;
  private stopWatching?: () => void;

  constructor(
    private readonly parts: DriverParts,
    private readonly assignment: Assignment,
    private readonly recorder: Recorder,
    private readonly owner: StorageOwner,
  ) {
    const { replay, arrival, records } = assignment;
    this.writeBeat = parts.writeBeat;
    this.writer = new LogWriter(recorder, replay.length, replay.bytes, this);
    this.writer.followedElsewhere = arrival !== "created";
    this.entries = new Entries(records);
    this.idIndexer = new IdIndexer(parts, owner);
  }

  /**
   * Most runs wait for a store that hangs for as long as the settings allow. A model's run soon goes on without
   * the store if the run is being cancelled or failed, or if its client has no edge or idempotency key to come back by.
   */
  get waitsBriefly(): boolean {
    const { api, header } = this.assignment;
    const canComeBack = header.join.keyed || header.spec.viaEdge;
    return api.protocol.isModelApi && (!canComeBack || this.recorder.state.pendingFailure !== undefined);
  }

  afterStep(): void {
    this.watchWrite();
    this.idIndexer.check();
    if (!this.isListed) this.listAsLive();
  }

  storeLeg(): Promise<void> {
    return this.waitFor(this.writer.flush());
  }

  stop(): void {
    this.idIndexer.stop();
    this.forgetWrite();
  }

  /** Has the writer bypass the store if the write in flight hangs and the run may wait only briefly. */
  private watchWrite(): void {
    const { writer } = this;
    if (writer.beingWritten === undefined || writer.closed || !this.waitsBriefly) return;
    this.stopWatching ??= whenSlow(() => {
      writer.bypassStore();
      this.owner.carryOut();
    }, writer.beingWritten);
  }

  /** Call when the watched write has finished, or no longer matters. */
  private forgetWrite(): void {
    this.stopWatching?.();
    this.stopWatching = undefined;
  }

  async waitFor(call: Promise<unknown>): Promise<void> {
    if (!this.waitsBriefly) await call;
    else if (!this.writer.hurried) await promptly(call).catch(unlessStoreIsAway);
  }

  /** Lists the run for the operator page. If this fails, a successor tries again, or the run is listed as it ends. */
  private listAsLive(): void {
    this.isListed = true;
    const { replica, config } = this.parts;
    const indexUpdate = this.indexUpdateForLater();
    const open = async () =>
      this.owner.live ? replica.store.catalog.open(replica.id, indexUpdate()) : undefined;
    replica.inBackground(replica.retry(open, config.storePatience));
  }

  async store(index: number, facts: Packed, ending: Ending | undefined): Promise<void> {
    const { owner, assignment } = this;
    if (this.isWithoutStore) return;
    // Deltas that are stored first may come to wait for this write, and they cause no step that would watch it.
    if (!this.recorder.playback.sendsAhead) this.watchWrite();
    const { replica, config } = this.parts;
    const { runs } = replica.store;
    const { id } = owner.run.spec;
    try {
      const write = await this.entries.next(index, facts, this.summary());
      const closePlan = ending && (await closePlanOf(owner.run, assignment, config));
      const append = async () => {
        if (this.isWithoutStore) return "lost";
        return closePlan
          ? closeRun(runs, id, assignment, write, closePlan)
          : runs.append(id, assignment.fence, write);
      };
      const outcome = await replica.retry(append, config.storePatience);
      if (outcome !== "stored") owner.onStoreProblem(outcome);
    } catch (error) {
      if (hasCode(error, "store_unavailable")) owner.onStoreProblem("unavailable");
      else owner.dropRun(error);
    }
  }

  onWritten(): void {
    this.forgetWrite();
    if (this.owner.hasOpenLeg) this.owner.carryOut();
    else this.watchWrite();
  }

  /** Reads what others may have changed in the store: a cancellation, a new turn, a new credential or a new owner. */
  async refresh(): Promise<void> {
    const { owner } = this;
    const { replica, config } = this.parts;
    // A run that no longer depends on the store must not wait for it.
    if (this.isWithoutStore && !replica.lease.healthy) return;
    const inspect = async () => (owner.live ? replica.store.runs.inspect(owner.run.spec.id) : undefined);
    const stored = await replica.retry(inspect, config.storePatience).catch(() => "unavailable" as const);
    if (!owner.live) return;
    if (stored === "unavailable") owner.onStoreProblem(stored);
    else if (stored && !this.isWithoutStore && supersedes(stored.fence, this.assignment.fence))
      owner.onStoreProblem("fenced");
    else owner.onRefreshed(stored);
  }

  /** Stores the ending of a run that has ended, and then updates the indexes in the background. */
  async finish(): Promise<void> {
    const { owner, assignment, writer } = this;
    const { replica, config, lists } = this.parts;
    const ending = owner.run.state.ending as Ending;
    const upstreamIds = upstreamIdsOf(owner);
    this.idIndexer.stop();
    let indexUpdate = this.indexUpdateForLater(upstreamIds);
    await writer.flush();
    if (!holdsRun(owner.ownership)) return;
    if (this.isWithoutStore) {
      const writeAt = (index: number) =>
        writeAfterGap(assignment.records, index, ending, writer.response(), this.summary());
      const closePlan = await closePlanOf(owner.run, assignment, config, true);
      const storeHasRun = await endWithoutStore(this.parts, assignment, closePlan, writeAt, indexUpdate);
      const { id, upstream, model: endpoint } = owner.run.spec;
      // The store's lists must not count a run that the store no longer has.
      if (!storeHasRun) indexUpdate = () => lists.removalOf({ id, upstream, endpoint }, upstreamIds);
    }
    replica.inBackground(tidyUp(this.parts, assignment.header, ending, indexUpdate));
  }

  private get isWithoutStore(): boolean {
    return this.owner.ownership === "without_store";
  }

  /** Outlines the run now, but builds the update only when it is sent, since its expiry counts from then. */
  private indexUpdateForLater(upstreamIds?: string[]): () => IndexUpdate {
    const { lists, replica } = this.parts;
    const { spec, state } = this.owner.run;
    const outline = outlineOf(spec, state.summary(spec), replica.id);
    return () => lists.indexUpdateOf(outline, upstreamIds);
  }

  private summary(): Summary {
    const { run, bytesHeld } = this.owner;
    const upstreamIds = run.state.ending && upstreamIdsOf(this.owner);
    return {
      bytes: bytesHeld,
      epoch: this.assignment.fence.epoch,
      upstreamIds,
      ...run.state.summary(run.spec),
    };
  }
}
