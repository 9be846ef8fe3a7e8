/**
 * A run's way out: to the store first, then to the readers on this replica.
 *
 * One write is in flight at a time, and what comes meanwhile makes up the next. Deltas that extend
 * a stored item are the one thing that goes out before it is stored, unless something that must be
 * stored first is waiting ahead of them.
 */
import { failureOf, GatewayError, hasCode } from "../errors.ts";
import type { Run } from "../run/run.ts";
import type { Entry, Records } from "../store/records.ts";
import type { Appended, Closing, Fence } from "../store/store.ts";
import type { Replica } from "./replica.ts";

/** A stretch of the stream, as a reader gets it. */
export type Piece = Pick<Entry, "frames" | "cursor" | "opened" | "ending">;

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
  sent: string;
  held: string;
  storeFirst: boolean;
  cursor: number;
}

const BATCH_DELAY = 500;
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
  detached?: { start: number; pieces: Piece[] };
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
    return sizeOf(this.filling) + sizeOf(this.writing) > BACKLOG_LENGTH;
  }

  /** Whether readers have had all that the run has produced. */
  get caughtUp(): boolean {
    return !this.closed && !this.filling.storeFirst && !this.writing?.storeFirst;
  }

  /** What followers have had beyond the entries written. */
  get ahead(): Piece {
    return {
      frames: (this.writing?.sent ?? "") + this.filling.sent,
      cursor: this.sentCursor,
      opened: this.sentOpened,
    };
  }

  /** Takes up whatever the run has produced since the last call. */
  commit(): void {
    const { frames, storeFirst } = this.run.outbox.take();
    if (this.closed) return;
    const batch = this.filling;
    batch.held += frames;
    batch.cursor = this.run.outbox.cursor;
    batch.storeFirst ||= storeFirst;
    this.advance();
  }

  /** Resolves when everything committed so far has been written, or never will be. */
  async flush(): Promise<void> {
    this.filling.storeFirst ||= sizeOf(this.filling) > 0;
    this.advance();
    await this.written;
    // The write that was in flight was an older one.
    if (this.writing) await this.written;
  }

  detach(): void {
    this.detached ??= { start: this.length, pieces: [] };
  }

  close(): void {
    this.closed = true;
    clearTimeout(this.timer);
    for (const follower of this.followers) follower.wake();
  }

  private advance(): void {
    if (this.closed) return;
    const batch = this.filling;
    const { opened } = this.run.state;
    if (this.caughtUp && (batch.held !== "" || opened !== this.sentOpened)) {
      const frames = batch.held;
      batch.sent += frames;
      batch.held = "";
      this.send({ frames, cursor: batch.cursor, opened });
    }
    if (this.writing) return;
    if (batch.storeFirst || batch.sent.length > BATCH_LENGTH) this.write();
    else if (batch.sent !== "") this.timer ??= setTimeout(() => this.write(), BATCH_DELAY);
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
    const piece = {
      frames: batch.sent + batch.held,
      cursor: batch.cursor,
      opened: run.state.opened,
      ending: run.ending,
    };
    const sealed = this.records.sealEntry(this.length, { ...piece, changes: run.ledger.takeChanges() });
    const outcome = await (this.detached
      ? "stored"
      : this.append(sealed, piece.ending && this.owner.closing()));
    if (this.closed) return;
    if (outcome === "lost" || outcome === "unavailable") this.detach();
    if (outcome !== "stored") this.owner.onTrouble(outcome);
    if (outcome === "fenced") return;

    this.detached?.pieces.push(piece);
    this.length++;
    this.bytes += sealed.length;
    this.writing = undefined;
    // Deltas of the next batch may have gone out already, and the cursor must not fall behind them.
    if (batch.storeFirst) this.send({ ...piece, frames: batch.held });
    if (piece.ending) this.close();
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
    return { sent: "", held: "", storeFirst: false, cursor: this.run.outbox.cursor };
  }
}

function sizeOf(batch: Batch | undefined): number {
  return batch ? batch.sent.length + batch.held.length : 0;
}
