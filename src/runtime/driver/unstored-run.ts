/**
 * A model's stream with no edge and no key has nobody to come back for it. If its replica dies, its client's
 * connection dies too. So unless it may pause, and leave a finished leg for a retry, it is not stored: its request
 * and its answer stay in this process, and no step of it waits for the store. It is never taken or handed over.
 * The store gets only its report, for the operator page (`reporter.ts`).
 */
import type { Recorder } from "../../core/log/recorder.ts";
import { lostReport, reportOf } from "../../core/log/report.ts";
import type { Assignment } from "./assignment.ts";
import { upstreamIdsOf } from "./id-indexer.ts";
import { LogWriter, type WriterOwner } from "./log-writer.ts";
import type { DriverParts } from "./parts.ts";
import { Reporter, type Snapshot } from "./reporter.ts";
import type { RunKeeper, StorageOwner } from "./run-storage.ts";
import type { WriteBeat } from "./write-beat.ts";

export class UnstoredRun implements RunKeeper, WriterOwner {
  readonly writer: LogWriter;
  readonly writeBeat: WriteBeat;
  readonly waitsBriefly = true;
  readonly reporter: Reporter;
  /** How many marks and ids the run had when its report was last due. */
  private reported = -1;

  constructor(
    private readonly parts: DriverParts,
    assignment: Assignment,
    recorder: Recorder,
    private readonly owner: StorageOwner,
  ) {
    this.writeBeat = parts.writeBeat;
    this.writer = new LogWriter(recorder, 0, 0, this);
    this.writer.keepForOneReader();
    this.reporter = new Reporter(parts, assignment.records, () => this.snapshot());
  }

  onWritten(): void {
    if (this.owner.hasOpenLeg) this.owner.carryOut();
  }

  afterStep(): void {
    const { timeline, upstreamIds } = this.owner.run.state;
    const news = timeline.marks.length + upstreamIds.size;
    if (news !== this.reported) this.reporter.reportLive();
    this.reported = news;
  }

  /** The replica may have seemed dead, and another may have reported this run as lost. */
  async refresh(): Promise<void> {
    this.reporter.reportLive();
  }

  async finish(): Promise<void> {
    await this.writer.flush();
    this.reporter.end(this.snapshot());
  }

  stop(): void {
    const { report, ids } = this.snapshot();
    this.reporter.end({
      report: report.endedAt === undefined ? lostReport(report, Date.now()) : report,
      ids,
    });
  }

  private snapshot(): Snapshot {
    const { spec, state } = this.owner.run;
    return { report: reportOf(spec, state, this.parts.replica.id), ids: upstreamIdsOf(this.owner) };
  }
}
