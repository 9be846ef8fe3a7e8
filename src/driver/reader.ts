/**
 * One client connection's place in a run. While it keeps up with a driver on this replica it is fed
 * from memory. Otherwise it reads the log a page at a time, so that it never holds a growing buffer.
 */
import { GatewayError } from "../errors.ts";
import { framesAfter } from "../responses/cursor.ts";
import { unpack } from "../responses/packed.ts";
import type { Ending, HeaderMap } from "../run/spec.ts";
import type { Entry, Records } from "../store/records.ts";
import { Bell } from "./bell.ts";
import type { Driver } from "./driver.ts";
import type { Follower, Journal, Piece } from "./journal.ts";
import type { Replica } from "./replica.ts";

/** The client's end of a reader. */
export interface Sink {
  /** False if the client only wants the ending. */
  readonly streams: boolean;
  readonly closed: boolean;
  readonly congested: boolean;
  /** Called when `closed` or `congested` may have changed. */
  onChange(listener: () => void): void;
  /** The run's stream has begun. */
  open(upstreamHeaders: HeaderMap | undefined): void;
  write(frames: string): void;
}

/** The last frames come with the ending, since a client that has had nothing may get a status instead. */
export interface Finale {
  frames: string;
  ending: Ending;
}

/** Hints can be lost, so the log is also polled. */
const LONGEST_POLL = 1000;

export class Reader implements Follower {
  private readonly bell = new Bell();
  private readonly records: Records;
  /** Kept after the driver has gone, since it may hold entries that the store does not. */
  private driver?: Driver;
  private following?: Journal;
  private index = 0;
  /** Whether what comes next is known to lie wholly after the cursor. */
  private inStep = false;
  private finale?: Finale;
  private dismissal?: GatewayError;
  private stopWatching?: () => void;

  constructor(
    private readonly replica: Replica,
    private readonly id: string,
    private readonly sink: Sink,
    /** The last sequence number that the client has. */
    public cursor: number,
  ) {
    this.records = replica.recordsOf(id);
  }

  /** Nothing means that the client left. Throws if the run cannot be followed from here any more. */
  async read(): Promise<Finale | undefined> {
    const leave = this.replica.attend(this.id, this);
    this.sink.onChange(() => this.bell.ring());
    try {
      while (!this.finale && !this.sink.closed) {
        if (this.dismissal) throw this.dismissal;
        await this.step();
      }
      return this.finale;
    } finally {
      this.following?.followers.delete(this);
      this.stopWatching?.();
      leave();
    }
  }

  receive(piece: Piece): void {
    this.deliver(piece);
    if (this.finale || this.sink.congested) this.wake();
  }

  /** Leaves the live feed, if on it, and looks again at where to read from. */
  wake(): void {
    if (this.following) {
      this.following.followers.delete(this);
      this.index = this.following.length;
      this.inStep = false;
      this.following = undefined;
    }
    this.bell.ring();
  }

  dismiss(error: GatewayError): void {
    this.dismissal = error;
    this.wake();
  }

  private async step(): Promise<void> {
    this.driver = this.replica.drivers.get(this.id) ?? this.driver;
    const journal = this.driver?.journal;
    const kept = journal?.detached?.entries[this.sink.streams ? this.index - journal.detached.start : -1];
    const ending = journal?.detached?.entries.at(-1)?.ending;

    if (this.following) await this.bell.wait();
    else if (this.sink.congested) await this.waitForClient();
    else if (journal && !journal.closed && (this.index === journal.length || !this.sink.streams)) {
      this.follow(journal);
    } else if (kept) this.deliverEntry(kept);
    else if (ending && !this.sink.streams) this.finale = { frames: "", ending };
    else await this.readLog();
  }

  private follow(journal: Journal): void {
    this.stopWatching?.();
    this.stopWatching = undefined;
    this.following = journal;
    journal.followers.add(this);
    this.receive(journal.ahead);
  }

  private async waitForClient(): Promise<void> {
    await this.bell.wait(this.poll);
    const { drivers, store, services } = this.replica;
    if (drivers.has(this.id)) return;
    // A slow reader is still a reader: its run must neither be taken for abandoned nor expire under it.
    const keeping = { bound: "at_least", time: services.config.abandonAfter, conversation: false } as const;
    await Promise.allSettled([store.runs.inspect(this.id, true), store.runs.keep(this.id, keeping)]);
  }

  private async readLog(): Promise<void> {
    const { store, services } = this.replica;
    if (!this.replica.drivers.has(this.id)) {
      this.stopWatching ??= store.runs.watch(this.id, () => this.bell.ring());
    }
    const page = await this.replica.persist(() => this.readPage(), services.config.storePatience);
    if (page === "left") return;
    if (
      !page ||
      (page.length < this.index && this.sink.streams) ||
      (page.ended && page.entries.length === 0)
    ) {
      throw logLost();
    }
    // A detached run's entries are not the store's, even where the store has one at the same index.
    const detachedAt = this.driver?.journal.detached?.start ?? Infinity;
    for (const sealed of page.entries) {
      if (this.index >= detachedAt) break;
      this.deliverEntry(this.records.openEntry(this.index, sealed));
      if (this.sink.congested) break;
    }
    if (page.entries.length === 0) await this.bell.wait(this.poll);
  }

  private async readPage() {
    const { runs } = this.replica.store;
    if (this.sink.closed || this.dismissal) return "left";
    if (this.sink.streams) return runs.read(this.id, this.index, true);
    // Asking for what lies past the end costs little, and tells where the last entry is.
    const end = await runs.read(this.id, Number.MAX_SAFE_INTEGER, true);
    if (!end?.ended) return end;
    this.index = end.length - 1;
    return runs.read(this.id, this.index);
  }

  private deliverEntry(entry: Omit<Entry, "changes">): void {
    if (entry.afterGap && this.sink.streams) {
      throw entry.ending?.failure ? new GatewayError(entry.ending.failure) : logLost();
    }
    this.index++;
    this.deliver({
      ...entry,
      frames: this.sink.streams && entry.cursor >= this.cursor ? unpack(entry.packed) : "",
    });
  }

  private deliver({ frames: all, cursor, opened, ending }: Piece): void {
    let frames = "";
    if (this.sink.streams && cursor >= this.cursor) {
      frames = this.inStep ? all : framesAfter(all, this.cursor);
      this.inStep ||= cursor > this.cursor;
      this.cursor = cursor;
    }
    if (ending) {
      this.finale = { frames, ending };
      return;
    }
    if (opened) this.sink.open(this.driver?.upstreamHeaders);
    if (frames !== "") this.sink.write(frames);
  }

  private get poll(): number {
    return Math.min(LONGEST_POLL, this.replica.services.config.abandonAfter / 3);
  }
}

function logLost(): GatewayError {
  const message =
    "The store no longer has all of this run's events. The response itself may still be retrievable.";
  return new GatewayError({ code: "run_log_lost", message });
}
