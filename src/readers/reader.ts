/**
 * One client connection's place in a run. While it keeps up with a driver on this replica it is fed
 * from memory. Otherwise it plays the log a page at a time, so that it never holds a growing buffer.
 */
import { Bell } from "../cluster/bell.ts";
import type { Share } from "../cluster/room.ts";
import type { Follower, LogWriter } from "../driver/log-writer.ts";
import { GatewayError } from "../errors.ts";
import type { Ending, HeaderMap, Json, RunSpec } from "../log/format.ts";
import { FrameList } from "../sse/frame-list.ts";
import { Records } from "../store/records.ts";
import { type Piece, Replay } from "../store/replay.ts";
import type { Page } from "../store/store.ts";
import { viewOf } from "../views/views.ts";
import type { Home } from "./home.ts";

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
  write(frames: FrameList): void;
}

export interface Outcome {
  ending: Ending;
  /** The last frames, or the whole response. They wait for the ending, which may call for a status instead. */
  rest: FrameList;
}

/** Hints can be lost, so the log is also polled. */
const LONGEST_POLL = 1000;
const ROOM_POLL = 50;
const NO_FRAMES = new FrameList();

export class Reader implements Follower {
  private readonly bell = new Bell();
  /** Kept after its driver has gone, since it holds pieces that the store does not. */
  private storeless?: LogWriter;
  private following?: LogWriter;
  private log?: { replay: Replay; share: Share };
  /** How many writes the client has had. Its replay may be behind that, after a time on the live feed. */
  private index = 0;
  /** Whether what comes next is known to lie wholly after the cursor. */
  private inStep = false;
  private outcome?: Outcome;
  private dismissal?: GatewayError;
  private stopWatching?: () => void;

  constructor(
    private readonly home: Home,
    private readonly spec: RunSpec,
    private readonly sink: Sink,
    /** The last sequence number that the client has. */
    public cursor: number,
  ) {}

  /** Nothing means that the client left. Throws if the run cannot be followed from here any more. */
  async read(): Promise<Outcome | undefined> {
    const leave = this.home.drivers.attend(this.spec.id, this);
    this.sink.onChange(() => this.bell.ring());
    try {
      while (!this.outcome && !this.sink.closed) {
        if (this.dismissal) throw this.dismissal;
        await this.step();
      }
      return this.outcome;
    } finally {
      this.following?.followers.delete(this);
      this.stopWatching?.();
      this.log?.share.release();
      Object.assign(this, { storeless: undefined, following: undefined, log: undefined, outcome: undefined });
      leave();
    }
  }

  receive(piece: Piece): void {
    this.deliver(piece, () => (this.following ?? (this.writer as LogWriter)).response());
    if (this.outcome || this.sink.congested) this.wake();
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

  keep(writer: LogWriter): void {
    this.storeless = writer;
  }

  dismiss(error: GatewayError): void {
    this.dismissal = error;
    this.wake();
  }

  private async step(): Promise<void> {
    const { sink } = this;
    if (this.following) return this.bell.wait();
    if (sink.congested) return this.waitForClient();
    const writer = this.writer;
    const { start = 0, pieces = [] } = writer?.kept ?? {};
    const kept = sink.streams ? pieces[this.index - start] : pieces.find(({ ending }) => ending);
    if (writer && !writer.closed && (this.index === writer.length || !sink.streams))
      return this.follow(writer);
    if (!kept) return this.readLog();
    this.index++;
    this.receive(kept);
  }

  private get writer(): LogWriter | undefined {
    return this.home.drivers.get(this.spec.id)?.writer ?? this.storeless;
  }

  private follow(writer: LogWriter): void {
    // The driver that it is about to wait for may need that right itself.
    if (this.log?.share.overdraws()) {
      this.log.share.release();
      this.log = undefined;
    }
    this.stopWatching?.();
    this.stopWatching = undefined;
    this.following = writer;
    writer.followers.add(this);
    this.receive(writer.ahead);
  }

  private async waitForClient(): Promise<void> {
    await this.bell.wait(this.poll);
    const { drivers, member, config } = this.home;
    const { runs } = member.store;
    const { id } = this.spec;
    if (drivers.get(id)) return;
    // A slow reader is still a reader: its run must neither be taken for abandoned nor expire under it.
    await Promise.allSettled([runs.inspect(id, true), runs.keep(id, "at_least", config.abandonAfter)]);
  }

  private async readLog(): Promise<void> {
    const { member, drivers, config, keyring, room } = this.home;
    const { spec, sink } = this;
    if (!drivers.get(spec.id)) this.stopWatching ??= member.store.runs.watch(spec.id, () => this.bell.ring());
    this.log ??= { replay: new Replay(spec, new Records(keyring, spec.id)), share: room.take() };
    const { replay, share } = this.log;
    const page = await member.retry(() => this.readPage(replay.length), config.storePatience);
    if (page === "left") return;
    if (!page || (page.length < this.index && sink.streams) || (page.ended && page.entries.length === 0))
      throw logLost();
    if (page.entries.length === 0) await this.bell.wait(this.poll);

    for (const entry of page.entries) {
      while (!share.mayGrow(entry.sealed.length) && !sink.closed && !this.dismissal)
        await this.bell.wait(ROOM_POLL);
      for (const piece of replay.play(entry, sink.streams)) {
        share.resize(replay.size);
        if (!this.deliverStored(piece, replay)) return;
      }
    }
  }

  private async readPage(from: number): Promise<Page | undefined | "left"> {
    const { runs } = this.home.member.store;
    if (this.sink.closed || this.dismissal) return "left";
    if (this.sink.streams || from > 0) return runs.read(this.spec.id, from, true);
    // Asking for what lies past the end costs little, and nothing is worth reading before the run has ended.
    const end = await runs.read(this.spec.id, Number.MAX_SAFE_INTEGER, true);
    return end?.ended ? runs.read(this.spec.id, from) : end;
  }

  /** False if the next piece must wait, or come from elsewhere. */
  private deliverStored(piece: Piece, replay: Replay): boolean {
    const { sink } = this;
    if (sink.streams) {
      // The pieces of a run without its store are not the store's, even where that has one at the same index.
      if (replay.length > (this.writer?.kept?.start ?? Infinity)) return false;
      if (piece.ending?.afterGap)
        throw piece.ending.failure ? new GatewayError(piece.ending.failure) : logLost();
      if (replay.length <= this.index) return true;
    }
    this.index = replay.length;
    this.deliver(piece, () => replay.playback.response());
    return !sink.congested && !sink.closed;
  }

  private deliver({ frames: all, cursor, opened, ending }: Piece, response: () => Json): void {
    const { sink } = this;
    let frames = NO_FRAMES;
    if (sink.streams && cursor >= this.cursor) {
      // One write's numbers have no gaps, so the cursor is either one of them or before all. A frame with
      // no number belongs after the one before it, so a resuming reader may get it twice but never misses it.
      const whole = this.inStep || this.cursor < 0;
      frames = whole ? all : all.after((text) => viewOf(this.spec).endOfFrame(text, this.cursor));
      this.inStep ||= cursor > this.cursor;
      this.cursor = cursor;
    }
    if (ending) {
      this.outcome = { ending, rest: sink.streams ? frames : new FrameList().add(response()) };
      return;
    }
    if (opened) sink.open(this.home.drivers.get(this.spec.id)?.upstreamHeaders);
    if (frames.length > 0) sink.write(frames);
  }

  private get poll(): number {
    return Math.min(LONGEST_POLL, this.home.config.abandonAfter / 3);
  }
}

function logLost(): GatewayError {
  const message =
    "The store no longer has all of this run's events. The response itself may still be retrievable.";
  return new GatewayError({ code: "run_log_lost", message });
}
