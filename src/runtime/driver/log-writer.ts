/**
 * Sends a run's output to the store first, and then to the readers on this replica.
 *
 * One write is in flight at a time, and what comes meanwhile makes up the next batch. Only deltas that extend
 * a stored item go to readers before they are stored, and only if no other frame is waiting ahead of them. In
 * a streak, deltas go out even before the recorder has been told of them. Where a view wants even those deltas
 * stored first, `write-beat.ts` says when they are written.
 *
 * Some clients must never wait for the store (see `run-storage.ts`). If a write hangs, the writer bypasses the
 * store for them: until that write has finished, every frame goes to the readers at once.
 */
import type { GatewayError } from "../../core/errors.ts";
import type { DeltaPattern } from "../../core/log/delta-pattern.ts";
import type { Ending, Json } from "../../core/log/format.ts";
import type { Packed } from "../../core/log/packing.ts";
import type { Recorder } from "../../core/log/recorder.ts";
import type { Streak } from "../../core/log/streak.ts";
import { FrameList } from "../../core/sse/frame-list.ts";
import type { Piece } from "../../store/replay.ts";
import type { Shortcut } from "../../upstream/leg.ts";
import type { WriteBeat } from "./write-beat.ts";

export interface Follower {
  receive(piece: Piece): void;
  /** The writer has closed without an ending, or another has taken its place. */
  wake(): void;
  /** The run has ended without its store, so this writer is the only place that has all of it. */
  keep(writer: LogWriter): void;
  dismiss(error: GatewayError): void;
}

/** What a reader keeps of a closed writer. The writer itself holds a whole run, outside the memory budget. */
export interface EndedWriter {
  /** Whether readers got events that were never stored. A successor may give other events the same numbers. */
  leftReadersAhead: boolean;
}

export interface WriterOwner {
  readonly writeBeat: WriteBeat;
  /** Resolves, and never rejects, once the write is stored or never will be. */
  store?(index: number, write: Packed, ending: Ending | undefined): Promise<void>;
  /** After each write, so that a paused leg can go on. */
  onWritten(): void;
}

interface Batch {
  /** The frames that have gone to readers. `held` has the frames that are still to go. */
  sent: (FrameList | Streak)[];
  sentLength: number;
  held: FrameList;
  storeFirst: boolean;
  /** Whether the write must begin as soon as it can. */
  isUrgent: boolean;
  /** Whether frames have gone out that should have been stored first. */
  sentUnstored?: true;
  cursor: number;
  /** The batch's size. Zero until its write begins. */
  length: number;
}

const BATCH_DELAY = 500;
/** While deltas keep coming, a write that nobody waits for is put off so many times. It costs the CPU of five deltas. */
const POSTPONEMENTS = 3;
/** Batches fall due on a common beat, so that those of many runs go to the store together. */
const BATCH_BEAT = 125;
/** For an unstored run, a write stores nothing. It only frees the frames that have been sent. */
const UNSTORED_DELAY = 10_000;
const BATCH_LENGTH = 1024 * 1024;
const BACKLOG_LENGTH = 4 * BATCH_LENGTH;

export class LogWriter implements Shortcut {
  readonly followers = new Set<Follower>();
  closed = false;
  readonly afterClose: EndedWriter = { leftReadersAhead: false };
  /** Whether a reader may be following the log, and so gets no delta before it is stored. */
  followedElsewhere = false;
  /** For a run without its store: the pieces from write `start` on, for readers that have fallen behind. */
  kept?: { start: number; pieces: Piece[]; length: number };
  hurried = false;
  /** Set for a run that is not stored. */
  hasOneReader = false;
  /** During a streak, readers have had deltas that the recorder has not been told of. */
  private streak?: Streak;
  private filling: Batch;
  private writing?: Batch;
  private written: Promise<void> = Promise.resolve();
  private timer?: NodeJS.Timeout;
  private readonly writeNow = () => this.write();
  private sentCursor: number;
  private sentOpened: boolean;

  /** `length` counts the writes that are stored and sent, and `bytes` their size. */
  constructor(
    private readonly recorder: Recorder,
    public length: number,
    public bytes: number,
    private readonly owner: WriterOwner,
  ) {
    this.sentCursor = recorder.playback.cursor;
    this.sentOpened = recorder.state.opened;
    this.filling = this.emptyBatch();
  }

  /** How much waits to be written. */
  get backlog(): number {
    return this.fillingLength + (this.writing?.length ?? 0);
  }

  get backedUp(): boolean {
    // With no store to take the answer, a slow client slows the upstream, as it would with no gateway.
    const unread = this.hasOneReader && this.followers.size === 0 ? (this.kept?.length ?? 0) : 0;
    return this.backlog + unread > BACKLOG_LENGTH;
  }

  /** Whether readers have had all that the run has produced. */
  get caughtUp(): boolean {
    return !this.closed && (this.hurried || (!this.filling.storeFirst && !this.writing?.storeFirst));
  }

  /** The size of the write in flight, if there is one. */
  get beingWritten(): number | undefined {
    return this.writing?.length;
  }

  /** What followers have had beyond the writes that are stored. */
  get ahead(): Piece {
    this.endStreak();
    return {
      frames: joined([...(this.writing?.sent ?? []), ...this.filling.sent]),
      cursor: this.sentCursor,
      opened: this.sentOpened,
      ending: this.hurried ? this.recorder.state.ending : undefined,
    };
  }

  /** Sends or holds back whatever the run has produced since the last call, and starts a write if one is due. */
  commit(): void {
    this.endStreak();
    const { frames, storeFirst, isUrgent } = this.recorder.takeFrames();
    const batch = this.filling;
    batch.cursor = this.recorder.playback.cursor;
    batch.storeFirst ||= storeFirst;
    batch.isUrgent ||= isUrgent;
    if (this.hurried) this.sendUnstored(frames);
    else if (this.caughtUp && batch.held.length === 0) this.sendAhead(frames);
    else batch.held.addAll(frames);
    this.advance();
  }

  bypassStore(): void {
    const { writing, filling } = this;
    if (!writing || this.closed) return;
    this.hurried = true;
    const frames = joined([writing.held, filling.held]);
    for (const batch of [writing, filling]) {
      if (batch.held.length > 0) batch.sentUnstored = true;
      batch.sent.push(batch.held);
      batch.sentLength += batch.held.length;
      batch.held = new FrameList();
    }
    writing.storeFirst = false;
    this.sendWithState(frames);
  }

  /** Call after a commit. Deltas that match the pattern may then be given to `takeWhole`, until the streak ends. */
  beginStreak(deltas: DeltaPattern | undefined): void {
    if (deltas && this.isWaiting) this.streak ??= this.recorder.streakOf(deltas);
  }

  takeWhole(read: Buffer): boolean {
    const { streak } = this;
    const text = streak?.take(read);
    if (!streak || text === undefined) return false;
    this.send({ frames: new FrameList().add(text), cursor: streak.cursor, opened: true, ending: undefined });
    return true;
  }

  /** Tells the recorder of the streak's deltas, which readers have already had. */
  endStreak(): void {
    const { streak, recorder, filling } = this;
    if (!streak) return;
    this.streak = undefined;
    recorder.tellStreak(streak);
    this.noteSent(streak);
    filling.cursor = recorder.cursor;
  }

  /** Resolves when everything committed so far has been written, or never will be. */
  async flush(): Promise<void> {
    this.endStreak();
    this.filling.storeFirst ||= this.recorder.unwritten > 0;
    this.filling.isUrgent = this.filling.storeFirst;
    this.advance();
    await this.written;
    // The write that was in flight was an older one.
    if (this.writing) await this.written;
  }

  response(): Json {
    this.endStreak();
    return this.recorder.playback.response();
  }

  /** For a run that only ever has one reader. Pieces are kept only while that reader is behind. */
  keepForOneReader(): void {
    this.hasOneReader = true;
    this.keepFromHere();
  }

  follow(follower: Follower): void {
    const wasBackedUp = this.backedUp;
    this.followers.add(follower);
    follower.receive(this.ahead);
    if (wasBackedUp) this.owner.onWritten();
  }

  keepFromHere(): void {
    this.kept ??= { start: this.length, pieces: [], length: 0 };
  }

  close(): void {
    this.closed = true;
    this.afterClose.leftReadersAhead =
      !this.kept && Boolean(this.writing?.sentUnstored || this.filling.sentUnstored);
    this.stopWaiting();
    for (const follower of this.followers) follower.wake();
  }

  /** True if nothing is held back or being written, and a timer is set for the next write. */
  private get isWaiting(): boolean {
    return this.timer !== undefined;
  }

  private get fillingLength(): number {
    const { filling, recorder, streak } = this;
    return filling.sentLength + filling.held.length + recorder.unwritten + (streak?.length ?? 0);
  }

  private advance(): void {
    if (this.closed) return;
    const batch = this.filling;
    if (this.caughtUp && batch.held.length > 0) {
      const frames = batch.held;
      batch.held = new FrameList();
      this.sendAhead(frames);
    }
    if (this.writing) return;
    if (batch.isUrgent || this.fillingLength > BATCH_LENGTH) this.write();
    else if (batch.storeFirst) this.owner.writeBeat.whenDue(this.writeNow);
    else if (this.isWaiting || this.recorder.unwritten === 0) return;
    else if (this.hasOneReader) this.timer = setTimeout(this.writeNow, UNSTORED_DELAY);
    else this.writeLater(POSTPONEMENTS);
  }

  private writeLater(postponements: number): void {
    const before = this.fillingLength;
    const fallDue = () => {
      const flowing = this.fillingLength > before;
      const awaited = this.followedElsewhere || this.followers.size === 0;
      if (flowing && !awaited && postponements > 0) this.writeLater(postponements - 1);
      else this.write();
    };
    this.timer = setTimeout(fallDue, BATCH_DELAY - (Date.now() % BATCH_BEAT));
  }

  private stopWaiting(): void {
    clearTimeout(this.timer);
    this.owner.writeBeat.forget(this.writeNow);
    this.timer = undefined;
    this.endStreak();
  }

  private write(): void {
    this.stopWaiting();
    const batch = this.filling;
    batch.length = this.fillingLength;
    const { opened, ending } = this.recorder.state;
    const write = this.recorder.takeWrite();
    this.writing = batch;
    this.filling = this.emptyBatch();
    this.bytes += write.size;
    this.written = (this.owner.store?.(this.length, write, ending) ?? this.written).then(() =>
      this.stored(batch, { frames: batch.held, cursor: batch.cursor, opened, ending }),
    );
  }

  private stored({ sent, held, storeFirst }: Batch, piece: Piece): void {
    if (this.closed) return;
    if (this.hasOneReader && this.followers.size > 0)
      this.kept = { start: this.length + 1, pieces: [], length: 0 };
    else if (this.kept) {
      const frames = joined([...sent, held]);
      this.kept.pieces.push({ ...piece, frames });
      this.kept.length += frames.length;
    }
    this.length++;
    this.writing = undefined;
    this.hurried = false;
    // The frames of any other batch were sent before it was written.
    if (storeFirst) this.send(piece);
    if (piece.ending) this.close();
    this.advance();
    this.owner.onWritten();
  }

  private sendAhead(frames: FrameList): void {
    if (frames.length === 0) return;
    this.noteSent(frames);
    this.send({ frames, cursor: this.filling.cursor, opened: true, ending: undefined });
  }

  private sendUnstored(frames: FrameList): void {
    if (frames.length > 0) this.filling.sentUnstored = true;
    this.noteSent(frames);
    this.sendWithState(frames);
  }

  private sendWithState(frames: FrameList): void {
    const { opened, ending } = this.recorder.state;
    this.send({ frames, cursor: this.filling.cursor, opened, ending });
  }

  private noteSent(frames: FrameList | Streak): void {
    if (frames.length === 0) return;
    this.filling.sent.push(frames);
    this.filling.sentLength += frames.length;
  }

  private send(piece: Piece): void {
    this.sentCursor = piece.cursor;
    this.sentOpened = piece.opened;
    for (const follower of this.followers) follower.receive(piece);
  }

  private emptyBatch(): Batch {
    return {
      sent: [],
      sentLength: 0,
      held: new FrameList(),
      storeFirst: false,
      isUrgent: false,
      cursor: this.recorder.playback.cursor,
      length: 0,
    };
  }
}

function joined(lists: Batch["sent"]): FrameList {
  return lists.reduce<FrameList>((all, frames) => all.addAll(frames), new FrameList());
}
