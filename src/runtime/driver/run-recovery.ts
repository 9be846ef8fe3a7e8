/** Starts a new driver for a run that has lost its driver, if this replica has the capacity. */
import { LRUCache } from "lru-cache";
import { type Failure, failureOf, hasCode, isUnreadable } from "../../core/errors.ts";
import type { Ending, Header, Report, Summary } from "../../core/log/format.ts";
import { Playback } from "../../core/log/playback.ts";
import { lostReport, outlineOf, reportOf } from "../../core/log/report.ts";
import { RunState } from "../../core/log/state.ts";
import { placeOf } from "../../core/run/conversation.ts";
import * as failures from "../../core/run/failures.ts";
import { viewOf } from "../../protocols/protocols.ts";
import { closeRun } from "../../store/closing.ts";
import { readOutline, readReport, readUpstreamIds } from "../../store/outlines.ts";
import { Records } from "../../store/records.ts";
import { Replay } from "../../store/replay.ts";
import { type Fence, NOBODY, type StoredRun, StoreRefusal } from "../../store/store.ts";
import type { Upstream } from "../../upstream/upstreams.ts";
import { settleUnbegunRun } from "../cluster/creation-race.ts";
import type { Recovery } from "../cluster/takeovers.ts";
import { storedCredentials } from "./credentials.ts";
import type { Drivers } from "./drivers.ts";
import { keptReport, retentionOf, tidyUp, writeAfterGap } from "./ending.ts";
import { HEAVY } from "./memory-use.ts";
import type { DriverParts } from "./parts.ts";

/** A run as it was found, before it was claimed. */
interface Found {
  header: Header;
  records: Records;
  stored: StoredRun;
  summary?: Summary;
}

/** Claims with no write after them. A handover explains one; two more mean that replicas died reading the log. */
const CLAIMS_WITHOUT_WRITE = 3;

/** How often this replica restarts a run whose driver broke so badly that it could not end the run. */
const RESTARTS = 3;
const KEEPS_BREAKING: Failure = {
  code: "internal_error",
  message: "The run was stopped because the gateway failed on it again and again. Its log has the details.",
};

export class RunRecovery implements Recovery {
  private openOffers = 0;
  /** By run, how often this replica has taken it over from itself. */
  private readonly restarts = new LRUCache<string, number>({ max: 10_000 });

  constructor(
    private readonly parts: DriverParts,
    private readonly drivers: Drivers,
  ) {}

  assess(id: string, stored: StoredRun): ReturnType<Recovery["assess"]> {
    const { keyring, upstreams, memoryBudget, config } = this.parts;
    const records = new Records(keyring, id);
    const header = records.open("header", stored.header);
    const upstream = upstreams.of(header);
    if (!upstream) return "other_upstream";
    // Throws for a view that only a later release knows, before the run is claimed.
    viewOf(header.spec);
    const summary = stored.summary && records.open("summary", stored.summary);
    const found = { header, records, stored, summary };
    const fatal = this.reasonNotToReplay(id, summary, stored.fence);
    if (fatal) return { drive: (fence) => this.endUnread(found, fence, fatal), release() {} };

    if (!memoryBudget.fits(0) || this.isFull()) return "full";
    // Queued turns must not take the last places from the turns that they wait for.
    const waits = placeOf(id, stored.conversation).behind !== undefined;
    if (waits && this.drivers.size + this.openOffers >= config.maxRuns) return "no_room";
    if (!memoryBudget.fits(summary?.bytes ?? 0)) return "no_room";
    const share = memoryBudget.take(summary?.bytes);
    this.openOffers++;
    const release = () => {
      share.release();
      this.openOffers--;
    };
    const drive = (fence: Fence) =>
      this.drive(found, fence, upstream).catch((err: Error) => {
        // The store may come back, and another replica may have the secret or know the format.
        if (hasCode(err, "store_unavailable") || isUnreadable(err)) throw err;
        this.parts.monitor.log.error({ run: id, err: err.cause ?? err }, "internal error");
        return this.endUnread(found, fence, failureOf(err));
      });
    return { drive, release };
  }

  /** The run's driver may have died after ending the run and before updating the operator's lists. */
  async retire(id: string, stored: StoredRun | undefined, listedUnder: string): Promise<void> {
    const { replica, keyring, lists } = this.parts;
    const { runs, roster, catalog } = replica.store;
    let outline = await readOutline(runs, keyring, id, stored).catch((error) => {
      // An unreadable run stays listed as live, until the operator page of a replica that can read it corrects that.
      if (hasCode(error, "store_unavailable")) throw error;
    });
    const isLost = outline && outline.endedAt === undefined && !stored && listedUnder !== replica.id;
    if (isLost) outline = await this.reportLost(id);
    if (outline?.endedAt === undefined) return roster.delist(listedUnder, id);
    const upstreamIds = await readUpstreamIds(runs, keyring, id, stored);
    await catalog.close(listedUnder, lists.indexUpdateOf(outline, upstreamIds)).catch((error) => {
      // If the run stayed on the replica's list, the refused update would be retried until the run expired.
      if (error instanceof StoreRefusal) return roster.delist(listedUnder, id);
      throw error;
    });
  }

  /** For an unstored run whose replica has died. All that is left of it is a report that calls it live. */
  private async reportLost(id: string): Promise<Report | undefined> {
    const { replica, keyring, config } = this.parts;
    const last = await readReport(replica.store.runs, keyring, id);
    if (!last || last.endedAt !== undefined) return last;
    const report = lostReport(last, Date.now());
    const sealed = new Records(keyring, id).seal("report", report);
    await replica.store.runs.putReport(id, { sealed, keepFor: config.retention }, "");
    return report;
  }

  private isFull(): boolean {
    const { drivers, parts } = this;
    const free = parts.config.maxRuns - this.openOffers;
    if (drivers.size < free) return false;
    return drivers.all().filter(({ run }) => run.state.phase !== "queued").length >= free;
  }

  private reasonNotToReplay(id: string, summary: Summary | undefined, fence: Fence): Failure | undefined {
    const { memoryBudget } = this.parts;
    if ((this.restarts.get(id) ?? 0) >= RESTARTS) return KEEPS_BREAKING;
    if (!summary) return undefined;
    const { bytes, epoch } = summary;
    if (bytes > memoryBudget.bytes) return failures.tooLargeToHold(memoryBudget.bytes);
    const isHeavy = bytes > memoryBudget.bytes * HEAVY;
    return isHeavy && fence.epoch - epoch >= CLAIMS_WITHOUT_WRITE ? failures.CRASHES_REPLICAS : undefined;
  }

  private async drive(found: Found, fence: Fence, upstream: Upstream): Promise<void> {
    const { replica } = this.parts;
    const { runs } = replica.store;
    const { header, records } = found;
    const { id } = header.spec;
    if (found.stored.fence.replica === replica.id) this.restarts.set(id, (this.restarts.get(id) ?? 0) + 1);
    const [stored, request, replay, driverlessSince] = await replica.retry(() =>
      Promise.all([
        runs.inspect(id),
        runs.request(id),
        new Replay(header.spec, records).catchUp(runs),
        this.driverlessSince(found.stored),
      ]),
    );
    if (!stored?.credential || !request) return;
    const { slot, previousHead, conversation, cancelled } = stored;
    const withdrawn = replay.length === 0 && (await settleUnbegunRun(replica, header, found.stored));
    this.drivers.start({
      ...{ header, records, upstream, replay, fence, slot, previousHead, conversation, cancelled },
      driverlessSince,
      api: upstream.routes.ofRun(header.spec),
      request: records.openRequest(request),
      credentials: storedCredentials(stored, records),
      arrival: withdrawn ? "withdrawn" : found.stored.fence.replica === NOBODY ? "handover" : "takeover",
    });
  }

  /** When the previous owner last renewed its lease. If that is unknown, the latest possible time. */
  private async driverlessSince({ fence, unreadFor }: StoredRun): Promise<number | undefined> {
    const { replica, config } = this.parts;
    if (fence.replica === NOBODY) return Date.now() - unreadFor;
    if (fence.replica === replica.id) return undefined;
    const { leaseLeft = 0 } = await replica.store.roster.presence(fence.replica);
    return Date.now() + leaseLeft - config.lease;
  }

  /** Fails a run without reading its log. Its turn then counts as missing from its conversation. */
  private async endUnread({ header, records, summary: known }: Found, fence: Fence, failure: Failure) {
    const { replica, config, lists } = this.parts;
    const { runs } = replica.store;
    const { spec } = header;
    const stored = await replica.retry(() => runs.inspect(spec.id));
    if (!stored) return;
    const summary = known ?? { bytes: 0, epoch: fence.epoch, ...new RunState().summary(spec) };
    const ending: Ending = {
      at: Date.now(),
      status: "failed",
      failure,
      opened: true,
      worked: true,
      waiting: 0,
    };
    const playback = new Playback(spec, viewOf(spec));
    playback.play({ type: "run_ended", ending });
    const last = { ...summary, ...playback.state.summary(spec), counts: summary.counts };
    const write = await writeAfterGap(records, stored.length, ending, playback.response(), last);
    const keepRunFor = retentionOf(header, ending, config);
    const outline = outlineOf(spec, last, replica.id);
    const report = keptReport(header, ending, records, config, () => ({
      ...reportOf(spec, playback.state, replica.id),
      ...outline,
      spans: [],
    }));
    const closePlan = { keepRunFor, report, turnResult: { history: "append", keepFor: keepRunFor } } as const;
    await replica.retry(() => closeRun(runs, spec.id, { ...stored, fence }, write, closePlan));
    this.parts.monitor.endedUnread(spec, ending);
    replica.inBackground(tidyUp(this.parts, header, ending, () => lists.indexUpdateOf(outline, [])));
  }
}
