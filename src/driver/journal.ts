/**
 * A run's way out: to the store first, then to the readers on this replica.
 *
 * One write is in flight at a time, and what comes meanwhile makes up the next. Deltas that extend
 * a stored item are the one thing that goes out before it is stored, unless something that must be
 * stored first is waiting ahead of them.
 */
import { failureOf, GatewayError, hasCode } from "../errors.ts";
import { standAlone, unpack } from "../responses/packed.ts";
import type { Run } from "../run/run.ts";
import type { Entry, Records } from "../store/records.ts";
import type { Appended, Closing, Fence } from "../store/store.ts";
import type { Replica } from "./replica.ts";

/** A stretch of the stream, as a reader gets it. */
export type Piece = Pick<Entry, "cursor" | "opened" | "ending"> & { frames: string };

export interface Follower {
  receive(piece: Piece): void;
  /** The journal has closed without an ending. */
  wake(): void;
  dismiss(error: GatewayError): void;
}

export interface JournalOwner {
  closing(): Closing;
  /** After each write, so that a paused leg can go on. */
  onWritten(): void;
  onTrouble(trouble: "fenced" | "lost" | "unavailable"): void;
}

interface Batch {
  packed: string;
  /** How much of `packed` has gone out. */
  sent: number;
  /** The frames of the rest. */
  held: string;
  /** The length of all its frames. */
  size: number;
  /** Whether it has anything to store, be it only a change of state. */
  due: boolean;
  storeFirst: boolean;
  cursor: number;
}

const BATCH_DELAY = 500;
/** Batches fall due on a common beat, so that those of many runs go to the store together. */
const BATCH_BEAT = 50;
const BATCH_LENGTH = 1024 * 1024;
const BACKLOG_LENGTH = 4 * BATCH_LENGTH;

export class Journal {
  readonly followers = new Set<Follower>();
  /** Entries written and sent. */
  length: number;
  bytes: number;
  closed = false;
  /**
   * Set once the store has lost the run or stayed away too long. The run then finishes in this
   * process, and entries from `start` on are kept here for readers that have fallen behind.
   */
  detached?: { start: number; entries: Omit<Entry, "changes">[] };
  private filling: Batch;
  private writing?: Batch;
  private written: Promise<void> = Promise.resolve();
  private timer?: NodeJS.Timeout;
  private sentCursor: number;
  private sentOpened: boolean;

  constructor(
    private readonly replica: Replica,
    private readonly run: Run,
    private readonly records: Records,
    private readonly seat: { fence: Fence; length: number; bytes: number },
    private readonly owner: JournalOwner,
  ) {
    this.length = seat.length;
    this.bytes = seat.bytes;
    this.sentCursor = run.outbox.cursor;
    this.sentOpened = run.state.opened;
    this.filling = this.emptyBatch();
  }

  get backedUp(): boolean {
    return this.filling.size + (this.writing?.size ?? 0) > BACKLOG_LENGTH;
  }

  /** Whether readers have had all that the run has produced. */
  get caughtUp(): boolean {
    return !this.closed && !this.filling.storeFirst && !this.writing?.storeFirst;
  }

  /** What followers have had beyond the entries written. */
  get ahead(): Piece {
    const sentOf = (batch?: Batch) => (batch ? unpack(batch.packed.slice(0, batch.sent)) : "");
    return {
      frames: sentOf(this.writing) + sentOf(this.filling),
      cursor: this.sentCursor,
      opened: this.sentOpened,
    };
  }

  /** Takes up whatever the run has produced since the last call. */
  commit(): void {
    const { frames, packed, storeFirst } = this.run.outbox.take();
    if (this.closed) return;
    const batch = this.filling;
    batch.packed += batch.size === 0 ? standAlone(packed, frames) : packed;
    batch.due ||= frames !== "";
    batch.size += frames.length;
    batch.held += frames;
    batch.cursor = this.run.outbox.cursor;
    batch.storeFirst ||= storeFirst;
    this.advance();
  }

  /** Has the run's state stored with the next batch, even if no frames come. */
  storeSoon(): void {
    this.filling.due = true;
    this.advance();
  }

  /** Resolves when everything committed so far has been written, or never will be. */
  async flush(): Promise<void> {
    this.filling.storeFirst ||= this.filling.due;
    this.advance();
    await this.written;
    // The write that was in flight was an older one.
    if (this.writing) await this.written;
  }

  detach(): void {
    this.detached ??= { start: this.length, entries: [] };
  }

  close(): void {
    this.closed = true;
    clearTimeout(this.timer);
    for (const follower of this.followers) follower.wake();
  }

  private advance(): void {
    if (this.closed) return;
    const batch = this.filling;
    if (this.caughtUp && batch.held !== "") {
      const frames = batch.held;
      batch.sent = batch.packed.length;
      batch.held = "";
      this.send({ frames, cursor: batch.cursor, opened: true });
    }
    if (this.writing) return;
    if (batch.storeFirst || batch.size > BATCH_LENGTH) this.write();
    else if (batch.due) {
      this.timer ??= setTimeout(() => this.write(), BATCH_DELAY - (Date.now() % BATCH_BEAT));
    }
  }

  private write(): void {
    clearTimeout(this.timer);
    this.timer = undefined;
    const batch = this.filling;
    this.writing = batch;
    this.filling = this.emptyBatch();
    this.written = this.store(batch).catch((err) => {
      this.replica.services.monitor.log.error({ run: this.run.spec.id, err }, "internal error");
      for (const follower of this.followers) follower.dismiss(new GatewayError(failureOf(err)));
      this.owner.onTrouble("fenced");
    });
  }

  private async store(batch: Batch): Promise<void> {
    const { run } = this;
    const entry = {
      packed: batch.packed,
      cursor: batch.cursor,
      opened: run.state.opened,
      ending: run.ending,
    };
    const sealed = this.records.sealEntry(this.length, { ...entry, changes: run.ledger.takeChanges() });
    const outcome = await (this.detached
      ? "stored"
      : this.append(sealed, entry.ending && this.owner.closing()));
    if (this.closed) return;
    if (outcome !== "stored") this.owner.onTrouble(outcome);
    if (outcome === "fenced") return;

    this.detached?.entries.push(entry);
    this.length++;
    this.bytes += sealed.length;
    this.writing = undefined;
    // Any other batch went out before it was written.
    if (batch.storeFirst) this.send({ ...entry, frames: batch.held });
    if (entry.ending) this.close();
    this.advance();
    this.owner.onWritten();
  }

  private async append(sealed: Buffer, closing: Closing | undefined): Promise<Appended | "unavailable"> {
    const { replica, run, seat, length } = this;
    const append = () => replica.store.runs.append(run.spec.id, seat.fence, length, sealed, closing);
    try {
      return await replica.persist(append, replica.services.config.storePatience);
    } catch (error) {
      if (hasCode(error, "store_unavailable")) return "unavailable";
      throw error;
    }
  }

  private send(piece: Piece): void {
    this.sentCursor = piece.cursor;
    this.sentOpened = piece.opened;
    for (const follower of this.followers) follower.receive(piece);
  }

  private emptyBatch(): Batch {
    return {
      packed: "",
      sent: 0,
      held: "",
      size: 0,
      due: false,
      storeFirst: false,
      cursor: this.run.outbox.cursor,
    };
  }
}
