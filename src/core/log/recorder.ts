/** Records a live run's facts: as a write for the store, and as frames for its readers. */
import { hasBlank } from "../json/template.ts";
import { FrameList } from "../sse/frame-list.ts";
import type { DeltaPattern } from "./delta-pattern.ts";
import type { Delta, Fact } from "./format.ts";
import { type Packed, Packer } from "./packing.ts";
import type { Playback } from "./playback.ts";
import type { RunState } from "./state.ts";
import { Streak } from "./streak.ts";

/** How the core sees its log. `tell` records a fact, which shows in `state` at once. */
export interface RunLog {
  readonly state: RunState;
  /** The last sequence number that the client has been given. */
  readonly cursor: number;
  tell(fact: Fact): void;
}

export interface Frames {
  frames: FrameList;
  /** False if they may go out before they are stored themselves. */
  storeFirst: boolean;
  /** False if they only extend stored items, so that their write can wait for more. */
  isUrgent: boolean;
}

/** Losing these facts in a crash does no harm, so they wait for the next write unless the client sees them. */
const CAN_WAIT = new Set<Fact["type"]>([
  "request_noted",
  "run_began",
  "noted",
  "call",
  "field",
  "usage",
  "frames_named",
  "detail",
  "opaque",
]);

export class Recorder implements RunLog {
  readonly state: RunState;
  private readonly packer: Packer;
  private readonly sendsAhead: boolean;
  private frames = new FrameList();
  private storeFirst = false;
  private isUrgent = false;
  /** The last fact, if it only extended an item and could be sent before it was stored. */
  private extension?: Delta;

  constructor(readonly playback: Playback) {
    this.state = playback.state;
    this.packer = new Packer(this.state);
    this.sendsAhead = playback.sendsAhead;
  }

  get cursor(): number {
    return this.playback.cursor;
  }

  /** About how long the next write is so far. */
  get unwritten(): number {
    return this.packer.size;
  }

  /** Whether the frames so far only extend stored items. */
  get onlyExtends(): boolean {
    return !this.isUrgent;
  }

  tell(fact: Fact): void {
    const extending =
      fact.type === "delta" && (fact.apart || this.state.output.open.get(fact.item)?.parts[fact.part]);
    const packed = this.packer.pack(fact);
    const before = this.frames.length;
    this.extension = undefined;
    try {
      this.playback.play(fact, this.frames);
    } catch (error) {
      // If stored, the fact would throw again for every reader and successor. So it is dropped, with its
      // frames.
      this.frames = beginningOf(this.frames, before);
      throw error;
    }
    this.packer.add(packed);
    if (extending && this.sendsAhead) this.extension = fact;
    const canWait =
      fact.type === "leg_noted" ? !fact.notes.heavy : CAN_WAIT.has(fact.type) && !("urgent" in fact);
    this.isUrgent ||= !extending && (this.frames.length > before || !canWait);
    this.storeFirst ||= this.isUrgent || (fact.type === "delta" && !this.sendsAhead);
  }

  /** Starts a streak, if the last fact was a delta that could be sent before it was stored. */
  streakOf(deltas: DeltaPattern): Streak | undefined {
    const template = this.extension && this.playback.deltaTemplate(this.extension);
    return template === undefined || hasBlank(deltas.name ?? "")
      ? undefined
      : new Streak(deltas, template, this.cursor, this.playback.numberShift);
  }

  /** Records a streak's deltas. Their frames have been sent already. */
  tellStreak(streak: Streak): void {
    for (const delta of streak.taken()) {
      this.playback.play(delta);
      this.packer.add(delta);
    }
  }

  takeFrames(): Frames {
    const { frames, storeFirst, isUrgent } = this;
    this.frames = new FrameList();
    this.storeFirst = false;
    this.isUrgent = false;
    return { frames, storeFirst, isUrgent };
  }

  takeWrite(): Packed {
    return this.packer.take();
  }
}

/** The list as it was when it had this length. */
function beginningOf({ parts }: FrameList, length: number): FrameList {
  const kept = new FrameList();
  for (const part of parts) {
    const left = length - kept.length;
    if (left > 0) kept.addAll({ parts: [typeof part === "string" ? part.slice(0, left) : part] });
  }
  return kept;
}
