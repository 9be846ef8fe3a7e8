/** Keeps one run in the store, and tells its driver when the store no longer takes the run's writes. */
import type { Config } from "../../config/config.ts";
import { hasCode } from "../../core/errors.ts";
import type { Ending, Summary } from "../../core/log/format.ts";
import type { Packed } from "../../core/log/packing.ts";
import type { Recorder } from "../../core/log/recorder.ts";
import { outlineOf } from "../../core/log/report.ts";
import type { Run } from "../../core/run/run.ts";
import { closeRun } from "../../store/closing.ts";
import type { Lists } from "../../store/lists.ts";
import { type IndexUpdate, type Store, type StoredRun, supersedes } from "../../store/store.ts";
import type { LocalReplica } from "../cluster/local-replica.ts";
import type { Assignment } from "./assignment.ts";
import { closePlanOf, endWithoutStore, tidyUp, writeAfterGap } from "./ending.ts";
import { Entries } from "./entries.ts";
import { LogWriter, type WriterOwner } from "./log-writer.ts";
import { holdsRun, type Ownership } from "./ownership.ts";
import { StoreWait } from "./store-wait.ts";

/** Another driver has claimed the run, the store has lost it, or the store has been away for too long. */
export type StoreProblem = "fenced" | "lost" | "unavailable";

export interface StorageParts {
  replica: LocalReplica;
  config: Config;
  lists: Lists;
  /** Keeps the ending of a run that the replica's store has lost. */
  fallback?: Store;
}

export interface StorageOwner {
  readonly run: Run;
  readonly ownership: Ownership;
  readonly live: boolean;
  readonly hasOpenLeg: boolean;
  readonly bytesHeld: number;
  carryOut(): void;
  onRefreshed(stored: StoredRun | undefined): void;
  onStoreProblem(problem: StoreProblem): void;
  dropRun(error: unknown): void;
}

export class RunStorage implements WriterOwner {
  readonly writer: LogWriter;
  readonly wait: StoreWait;
  private readonly entries: Entries;

  constructor(
    private readonly parts: StorageParts,
    private readonly assignment: Assignment,
    recorder: Recorder,
    private readonly owner: StorageOwner,
  ) {
    const { replay, arrival, records } = assignment;
    this.writer = new LogWriter(recorder, replay.length, replay.bytes, this);
    this.writer.followedElsewhere = arrival !== "created";
    this.wait = new StoreWait(assignment, recorder.state, this.writer, () => owner.carryOut());
    this.entries = new Entries(records);
  }

  /** Lists the run for the operator page. If this fails, a successor tries again, or the run is listed as it ends. */
  listAsLive(): void {
    const { replica, config } = this.parts;
    const indexUpdate = this.indexUpdateForLater();
    const open = async () =>
      this.owner.live ? replica.store.catalog.open(replica.id, indexUpdate()) : undefined;
    replica.inBackground(replica.retry(open, config.storePatience));
  }

  async store(index: number, facts: Packed, ending: Ending | undefined): Promise<void> {
    const { owner, assignment } = this;
    if (this.isWithoutStore) return;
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
    this.wait.forgetWrite();
    if (this.owner.hasOpenLeg) this.owner.carryOut();
    else this.wait.watchWrite();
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
    const { replica, config, fallback } = this.parts;
    const ending = owner.run.state.ending as Ending;
    const indexUpdate = this.indexUpdateForLater();
    await writer.flush();
    if (!holdsRun(owner.ownership)) return;
    if (this.isWithoutStore) {
      const writeAt = (index: number) =>
        writeAfterGap(assignment.records, index, ending, writer.response(), this.summary());
      const closePlan = await closePlanOf(owner.run, assignment, config);
      await endWithoutStore(replica, fallback, assignment, closePlan, writeAt, indexUpdate);
    }
    replica.inBackground(tidyUp(replica, assignment.header, ending, config, indexUpdate));
  }

  private get isWithoutStore(): boolean {
    return this.owner.ownership === "without_store";
  }

  /** Outlines the run now, but builds the update only when it is sent, since its expiry counts from then. */
  private indexUpdateForLater(): () => IndexUpdate {
    const { lists, replica } = this.parts;
    const { spec, state } = this.owner.run;
    const outline = outlineOf(spec, state.summary(spec), replica.id);
    return () => lists.indexUpdateOf(outline);
  }

  private summary(): Summary {
    const { run, bytesHeld } = this.owner;
    return { bytes: bytesHeld, epoch: this.assignment.fence.epoch, ...run.state.summary(run.spec) };
  }
}
