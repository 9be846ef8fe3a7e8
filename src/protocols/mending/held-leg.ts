/**
 * Stands between one leg's frames and the protocol's reader, and keeps back those that `hold.ts` says.
 * The reader only gets a frame once it is released. So held frames are in no log, and die with their leg.
 */
import type { DeltaPattern } from "../../core/log/delta-pattern.ts";
import type { Signal } from "../../core/run/legs.ts";
import { type HoldLevel, heldUntil, type ItemEvent, type Role } from "./hold.ts";

export type Frame = { data: string; name?: string };

/** Turns a leg's released frames into facts. */
export interface FrameReader {
  read(data: string, name?: string): Signal | undefined;
  /** Set while the last frame that it read was a delta. */
  readonly deltas?: DeltaPattern;
  /** Whether it has given up following the leg, and only passes frames on. */
  readonly isRelaying: boolean;
}

/** What a held frame takes besides its text. */
const BYTES_PER_FRAME = 120;

export class HeldLeg {
  /** About how much memory the held frames take. */
  bytes = 0;
  /** The tools whose calls have begun among the held frames. The list is replaced whenever it changes. */
  tools: readonly string[] = [];
  private frames: Frame[] = [];
  /** How many of the held frames lead up to the last whole result of a server's tool. */
  private answered = 0;
  private openServerCalls = 0;
  /** The reader ended the leg in the middle of a release, so a server's call among those frames is in no log. */
  private lostServerCall = false;
  private waitsForEnd = false;
  /** Set once the leg holds nothing more, because its answer has ended or cannot be followed. */
  private isOver = false;
  /** A frame that is not JSON. It is released only if another follows, since it may be half an event. */
  private unparsed?: Frame;
  /** The items of which the client has had an event. */
  private readonly shown = new Set<unknown>();

  /** With `needsCall`, nothing is released before a call begins, and a reply that makes none is discarded. */
  constructor(
    private level: HoldLevel,
    private readonly reader: FrameReader,
    private needsCall: boolean,
  ) {
    this.waitsForEnd = level === "all";
  }

  /** The pattern of the frames that would go straight to the log. */
  get deltas(): DeltaPattern | undefined {
    return this.frames.length === 0 && !this.unparsed ? this.reader.deltas : undefined;
  }

  /** Whether a server's call has begun among the held frames. It may have run. */
  get hasServerCall(): boolean {
    return this.lostServerCall || this.answered > 0 || this.openServerCalls > 0;
  }

  take(frame: Frame, role: Role): Signal | undefined {
    if (this.isOver || (role === "envelope" && !this.unparsed))
      return this.reader.read(frame.data, frame.name);
    if (role === "unparsed" && !this.unparsed) {
      this.unparsed = frame;
      return undefined;
    }
    if (typeof role === "object") this.needsCall &&= role.tool === undefined;
    if (this.unparsed || (typeof role === "object" ? role.endsAnswer : role !== "aside"))
      return this.stopHolding() ?? this.reader.read(frame.data, frame.name);

    const goesNow = typeof role === "object" ? this.judge(role) : this.frames.length === 0;
    this.frames.push(frame);
    this.bytes += 2 * frame.data.length + BYTES_PER_FRAME;
    if (typeof role === "object") this.countCalls(role);
    if (!goesNow) return undefined;
    return this.release() ?? (this.reader.isRelaying ? this.stopHolding() : undefined);
  }

  /** Releases all that is held, and holds nothing more. */
  stopHolding(): Signal | undefined {
    if (this.needsCall) return "discarded";
    this.isOver = true;
    if (this.unparsed) this.frames.push(this.unparsed);
    this.unparsed = undefined;
    return this.release();
  }

  /** For a replica that is short of memory. From here on the leg keeps back as little as it can. */
  holdLess(): Signal | undefined {
    // A reply that must make a call is no mend until that call begins, so none of it can be shown yet.
    if (this.needsCall) return undefined;
    this.level = "none";
    this.waitsForEnd = false;
    return this.release();
  }

  /** Releases the frames up to the last result, so that a new leg will not run those calls again. */
  releaseAnswered(): void {
    const { answered, openServerCalls, tools } = this;
    if (answered === 0 || this.release(answered)) return;
    Object.assign(this, { openServerCalls, tools });
  }

  /** For a leg that is not mended. Its client gets what it would have had with no gateway. */
  releaseBeforeFailure(): void {
    if (!this.needsCall) this.release();
  }

  private judge(event: ItemEvent): boolean {
    const until = heldUntil(this.level, event, this.shown.has(event.item));
    this.waitsForEnd ||= until === "end";
    const goesNow = until === "now" && !this.waitsForEnd && !this.needsCall;
    if (goesNow) this.shown.add(event.item);
    return goesNow;
  }

  private countCalls({ of, is, tool }: ItemEvent): void {
    if (tool !== undefined && !this.tools.includes(tool)) this.tools = [...this.tools, tool];
    if (tool !== undefined && of !== "call") this.openServerCalls++;
    if (of !== "result" || is !== "closed") return;
    this.answered = this.frames.length;
    this.openServerCalls = Math.max(0, this.openServerCalls - 1);
  }

  private release(count = this.frames.length): Signal | undefined {
    const released = this.frames.splice(0, count);
    const { hasServerCall } = this;
    this.answered = 0;
    this.openServerCalls = 0;
    if (this.frames.length === 0) this.bytes = 0;
    if (this.tools.length > 0) this.tools = [];
    for (const { data, name } of released) {
      const signal = this.reader.read(data, name);
      if (!signal) continue;
      this.lostServerCall = hasServerCall;
      return signal;
    }
    return undefined;
  }
}
