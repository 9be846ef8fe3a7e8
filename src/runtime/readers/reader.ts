/**
 * One client connection's place in a run. While it keeps up with a driver on this replica it is fed
 * from memory. Otherwise it plays the log a page at a time, so that it never holds a growing buffer.
 */
import { GatewayError, hasCode } from "../../core/errors.ts";
import { bytesHeld } from "../../core/json/text.ts";
import type { Ending, HeaderMap, RunSpec } from "../../core/log/format.ts";
import { framesAfter } from "../../core/log/resuming.ts";
import { FrameList } from "../../core/sse/frame-list.ts";
import { viewOf } from "../../protocols/protocols.ts";
import { Records } from "../../store/records.ts";
import { type Piece, Replay } from "../../store/replay.ts";
import type { Page, StoredEntry } from "../../store/store.ts";
import type { Share } from "../cluster/memory-budget.ts";
import { Wakeup } from "../cluster/wakeup.ts";
import type { EndedWriter, Follower, LogWriter } from "../driver/log-writer.ts";
import type { StoreRuntime } from "./store-runtime.ts";

/** The client's end of a reader. */
export interface Sink {
  /** False if the client only wants the ending. */
  readonly streams: boolean;
  /** Whether the status has been sent. */
  readonly committed: boolean;
  readonly closed: boolean;
  readonly congested: boolean;
  /** The upstream's headers, which are sent with the status. */
  upstreamHeaders?: HeaderMap;
  /** Called when `closed` or `congested` may have changed. */
  onChange(listener: () => void): void;
  /** The run's stream has begun. */
  open(): void;
  write(frames: FrameList, position: ReadPosition): void;
}

/** What a client has had. The cursor alone is not enough, because some frames have no sequence number. */
export interface ReadPosition {
  /** How many whole writes of the log the client has had. */
  writes: number;
  /** The last sequence number that the client has had. */
  cursor: number;
}

export interface Outcome {
  ending: Ending;
  /** The last frames, or the whole response. They wait for the ending, which may call for a status instead. */
  rest: FrameList;
}

interface OwnReplay {
  replay: Replay;
  share: Share;
  /** The bytes of memory that the next entry needs. */
  needs: number;
}

/** Hints can be lost, so the log is also polled. */
const LONGEST_POLL = 1000;
const MEMORY_POLL = 100;
const NO_FRAMES = new FrameList();

export const AHEAD_OF_LOG = new GatewayError({
  code: "upstream_interrupted",
  message: "The run was taken over, and goes on from an earlier point than this stream has reached.",
});

export class Reader implements Follower {
  /** The last sequence number that the client has. */
  cursor: number;
  /** Whether the error that `read` throws is the run's own ending, so that resuming would be of no use. */
  sawEnding = false;
  private readonly wakeup = new Wakeup();
  /** The writer of a run that went on without its store. It has pieces that the store lacks. */
  private storeless?: LogWriter;
  private following?: LogWriter;
  private lastFollowed?: EndedWriter;
  private log?: OwnReplay;
  /** How many writes the client has had. After a time on the live feed, the replay lags behind this. */
  private index: number;
  /** Whether what comes next is known to lie wholly after the cursor. */
  private inStep = false;
  private announced = false;
  private sawLog = false;
  private outcome?: Outcome;
  private dismissal?: GatewayError;
  private stopWatching?: () => void;

  constructor(
    private readonly runtime: StoreRuntime,
    private readonly spec: RunSpec,
    private readonly sink: Sink,
    from: ReadPosition,
  ) {
    this.index = from.writes;
    this.cursor = from.cursor;
  }

  /** Whether the run is known to have stored a write, or to go on without its store. */
  get hasBegun(): boolean {
    const { writer } = this;
    return this.sawLog || this.index > 0 || Boolean(writer?.length || writer?.hurried || writer?.kept);
  }

  /** Returns nothing if the client left. Throws if the run cannot be followed from here any more. */
  async read(): Promise<Outcome | undefined> {
    const leave = this.runtime.drivers.addReader(this.spec.id, this);
    this.sink.onChange(() => this.wakeup.ring());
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
    this.deliver(piece);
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
    this.wakeup.ring();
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
    if (this.following) return this.wakeup.wait();
    if (sink.streams && this.lastFollowed?.leftReadersAhead) throw AHEAD_OF_LOG;
    if (sink.congested) return this.wait(this.poll);
    const writer = this.writer;
    const { start = 0, pieces = [] } = writer?.kept ?? {};
    const kept = sink.streams ? pieces[this.index - start] : pieces.find(({ ending }) => ending);
    if (writer && !writer.closed && (this.index === writer.length || !sink.streams))
      return this.follow(writer);
    if (!kept) return sink.streams ? this.readLog() : this.readEnding();
    this.index++;
    this.receive(kept);
  }

  private get writer(): LogWriter | undefined {
    return this.runtime.drivers.get(this.spec.id)?.writer ?? this.storeless;
  }

  private follow(writer: LogWriter): void {
    // The driver that this reader is about to follow may need the replay's memory.
    if (!this.runtime.memoryBudget.fits(0)) {
      this.log?.share.release();
      this.log = undefined;
    }
    this.stopWatching?.();
    this.stopWatching = undefined;
    this.following = writer;
    this.lastFollowed = writer.afterClose;
    writer.follow(this);
  }

  /** A reader that waits is still a reader: its run must neither be taken for abandoned nor expire under it. */
  private async wait(atMost: number): Promise<void> {
    await this.wakeup.wait(atMost);
    const { drivers, replica, config } = this.runtime;
    const { runs } = replica.store;
    const { id } = this.spec;
    if (drivers.get(id) || this.storeless?.hasOneReader) return;
    await Promise.allSettled([runs.inspect(id, true), runs.keep(id, "at_least", config.abandonAfter)]);
  }

  /** For a client that does not stream, nothing is worth reading before the run has ended. */
  private async readEnding(): Promise<void> {
    const { replica, replays } = this.runtime;
    // Asking for what lies past the end costs little.
    const page = await this.readPage(Number.MAX_SAFE_INTEGER);
    if (!page?.ended) return page && this.wakeup.wait(this.poll);
    const read = async () => {
      const stored = await replica.store.runs.inspect(this.spec.id);
      if (!stored) throw logLost();
      await replays.read(this.spec, stored, (playback) => {
        const { ending } = playback.state;
        if (!ending) throw logLost();
        this.outcome = { ending, rest: new FrameList().add(playback.response()) };
      });
    };
    await replica.retry(read, this.runtime.config.storePatience).catch((error) => {
      if (!hasCode(error, "too_many_runs")) throw error;
      return this.wait(MEMORY_POLL);
    });
  }

  private async readLog(): Promise<void> {
    const { keyring, memoryBudget } = this.runtime;
    this.log ??= {
      replay: new Replay(this.spec, new Records(keyring, this.spec.id)),
      share: memoryBudget.take(),
      needs: 0,
    };
    const { log } = this;
    if (!log.share.mayGrow(log.needs)) return this.wait(MEMORY_POLL);
    const page = await this.readPage(log.replay.length);
    if (!page) return;
    if (page.length < this.index || (page.ended && page.entries.length === 0)) throw logLost();
    if (!page.ended) this.announce();
    if (page.entries.length === 0) await this.wakeup.wait(this.poll);
    for (const entry of page.entries) if (!this.play(entry, log)) return;
  }

  /** A driver stores deltas sooner once it knows that somebody waits for them. */
  private announce(): void {
    const { replica, drivers } = this.runtime;
    if (this.announced || drivers.get(this.spec.id)) return;
    this.announced = true;
    replica.inBackground(replica.retry(() => replica.poke(this.spec.id), this.poll));
  }

  /** Returns nothing if the client has left or the reader has been dismissed. */
  private readPage(from: number): Promise<Page | undefined> {
    const { replica, drivers, config } = this.runtime;
    const { id } = this.spec;
    if (!drivers.get(id)) this.stopWatching ??= replica.store.runs.watch(id, () => this.wakeup.ring());
    return replica.retry(async () => {
      if (this.sink.closed || this.dismissal) return undefined;
      const page = await replica.store.runs.read(id, from, true);
      if (!page) throw logLost();
      this.sawLog ||= page.length > 0;
      return page;
    }, config.storePatience);
  }

  /** False if the rest must wait, or come from elsewhere. */
  private play(entry: StoredEntry, log: OwnReplay): boolean {
    const { replay, share } = log;
    const text = replay.open(entry);
    log.needs = bytesHeld(text);
    if (!share.mayGrow(log.needs)) return false;
    log.needs = 0;
    for (const piece of replay.play(entry, text, true)) {
      // The frames stay with the socket until the client has taken them.
      share.resize(Math.max(replay.size, piece.frames.length));
      // From where a run went on without its store, only the writer's pieces count, even if the store has
      // entries there.
      if (replay.length > (this.writer?.kept?.start ?? Infinity)) return false;
      if (piece.ending?.afterGap) {
        this.sawEnding = true;
        throw piece.ending.failure ? new GatewayError(piece.ending.failure) : logLost();
      }
      if (replay.length <= this.index) continue;
      this.index = replay.length;
      this.deliver(piece);
      if (this.sink.congested || this.sink.closed) return false;
    }
    return true;
  }

  private deliver({ frames: all, cursor, opened, ending }: Piece): void {
    const { sink } = this;
    if (this.dismissal === AHEAD_OF_LOG) return;
    if (!sink.committed) sink.upstreamHeaders ??= this.runtime.drivers.get(this.spec.id)?.upstreamHeaders;
    let frames = NO_FRAMES;
    if (sink.streams && cursor >= this.cursor) {
      // One write's numbers have no gaps, so the cursor is either one of them or before all. A frame with
      // no number belongs after the one before it, so a resuming reader may get it twice but never misses it.
      const whole = this.inStep || this.cursor < 0;
      const rest = whole ? all : framesAfter(viewOf(this.spec), all, this.cursor, cursor);
      if (!rest) {
        this.dismiss(AHEAD_OF_LOG);
        return;
      }
      frames = rest;
      this.inStep ||= cursor > this.cursor;
      this.cursor = cursor;
    }
    if (ending) {
      this.outcome = {
        ending,
        rest: sink.streams
          ? frames
          : new FrameList().add(((this.following ?? this.writer) as LogWriter).response()),
      };
      return;
    }
    if (opened) sink.open();
    if (frames.length > 0)
      sink.write(frames, { writes: this.following?.length ?? this.index, cursor: this.cursor });
  }

  private get poll(): number {
    return Math.min(LONGEST_POLL, this.runtime.config.abandonAfter / 3);
  }
}

function logLost(): GatewayError {
  const message =
    "The store no longer has all of this run's events. The response itself may still be retrievable.";
  return new GatewayError({ code: "run_log_lost", message });
}
