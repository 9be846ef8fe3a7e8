/**
 * Writes the report of a run that is not stored, and lists the run for the operator page. Each write is put off
 * a little, so that a short run makes only one, and the writes of many runs go to the store together.
 */
import { setTimeout as sleep } from "node:timers/promises";
import type { Report } from "../../core/log/format.ts";
import type { Delivery } from "../../core/run/delivery.ts";
import type { Records } from "../../store/records.ts";
import type { SharedParts } from "./parts.ts";

export interface Snapshot {
  report: Report;
  /** The upstream's ids for the run. */
  ids: string[];
}

const BEAT = 250;
const LIVE_DELAY = 1000;

export class Reporter {
  private delivery = "";
  /** Set once the run has ended. */
  private last?: Snapshot;
  private liveTimer?: NodeJS.Timeout;
  private written: Promise<unknown> = Promise.resolve();
  private isWaitingToWrite = false;
  private isListedAsLive = false;

  constructor(
    private readonly parts: SharedParts,
    private readonly records: Records,
    private readLive: (() => Snapshot) | undefined,
  ) {}

  reportLive(): void {
    if (this.last || this.liveTimer) return;
    this.liveTimer = setTimeout(() => {
      this.liveTimer = undefined;
      this.queueWrite();
    }, LIVE_DELAY);
  }

  /** From here on this object no longer keeps the run in memory. */
  end(last: Snapshot): void {
    clearTimeout(this.liveTimer);
    this.last ??= last;
    this.readLive = undefined;
    this.queueWrite();
  }

  noteDelivery(delivery: Delivery): void {
    this.delivery = JSON.stringify(delivery);
    if (this.last) this.queueWrite();
  }

  /** One write is in flight at a time, so that none overtakes another. */
  private queueWrite(): void {
    const { replica, config } = this.parts;
    if (this.isWaitingToWrite) return;
    this.isWaitingToWrite = true;
    const writing = Promise.all([this.written, sleep(BEAT - (Date.now() % BEAT))]).then(() => {
      this.isWaitingToWrite = false;
      // Nothing else would correct a report that calls an ended run live, for as long as this replica lasts.
      const patience = this.last && this.isListedAsLive ? Infinity : config.storePatience;
      return replica.retry(() => this.write(), patience);
    });
    this.written = writing.catch(() => {});
    replica.inBackground(writing);
  }

  private async write(): Promise<void> {
    const { replica, lists } = this.parts;
    // A report is not worth holding up a shutdown for.
    if (replica.status !== "serving" && !replica.lease.healthy) return;
    const { runs, catalog } = replica.store;
    const { report, ids } = this.last ?? (this.readLive as () => Snapshot)();
    const update = lists.indexUpdateOf(report, ids);
    const kept = { sealed: this.records.seal("report", report), keepFor: update.keepFor };
    const put = runs.putReport(report.id, kept, this.delivery);
    // On the replica's list, so that a successor reports the run as lost if this process dies.
    const listed =
      report.endedAt === undefined
        ? replica.enlist([report.id]).then(() => catalog.open(replica.id, update))
        : catalog.close(replica.id, update);
    this.isListedAsLive ||= report.endedAt === undefined;
    await Promise.all([put, listed]);
  }
}
