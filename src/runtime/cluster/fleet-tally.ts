/**
 * Adds this process's tally to the fleet's, a few seconds after each change. No request waits for that.
 *
 * The process sends each bucket's whole counts and not their increase, so a write that arrives twice or late
 * does no harm. While the store is away the buckets stay in the process, and are sent when it is back.
 */
import { unlessStoreIsAway } from "../../core/errors.ts";
import { addCounts, bucketsIn, type Counts, type Tally, type Window } from "../../telemetry/tally.ts";
import type { LocalReplica } from "./local-replica.ts";

const FLUSH_AFTER = 5000;

export interface WindowCounts {
  since: number;
  counts: Counts;
  /** Set if the store is away, so that the counts are only this replica's. */
  onlyHere: boolean;
}

export class FleetTally {
  private timer?: NodeJS.Timeout;
  private flushing?: Promise<void>;

  constructor(
    private readonly own: Tally,
    private readonly replica: LocalReplica,
  ) {
    if (!replica.store.tallies) return;
    own.onChange = () => {
      this.timer ??= setTimeout(() => this.flush(), FLUSH_AFTER).unref();
    };
  }

  /** Resolves once all that has been counted so far is stored, or has been kept for another try. */
  flush(): Promise<void> {
    const { own, replica } = this;
    clearTimeout(this.timer);
    this.timer = undefined;
    const buckets = own.takeChanged();
    const writing = buckets.length > 0 && replica.store.tallies?.raise(replica.id, buckets);
    if (writing) {
      const written = writing.catch(() => own.putBack(buckets));
      this.flushing = Promise.all([this.flushing, written]).then(() => {});
    }
    return this.flushing ?? Promise.resolve();
  }

  async read(window: Window, now: number): Promise<WindowCounts> {
    const { tallies } = this.replica.store;
    const { since, names } = bucketsIn(window, now);
    const stored = await tallies?.read(names).catch(unlessStoreIsAway);
    const counts = (stored ?? this.own.read(names)).reduce(addCounts, {});
    return { since, counts, onlyHere: tallies !== undefined && !stored };
  }

  close(): Promise<void> {
    this.own.onChange = undefined;
    return this.flush();
  }
}
