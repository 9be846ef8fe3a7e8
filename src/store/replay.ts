/** Plays a stored log, in whichever formats it has, from its start. */
import { GatewayError } from "../core/errors.ts";
import { bytesHeld } from "../core/json/text.ts";
import type { Ending, Entry, RunSpec } from "../core/log/format.ts";
import { Playback } from "../core/log/playback.ts";
import { FrameList } from "../core/sse/frame-list.ts";
import { viewOf } from "../protocols/protocols.ts";
import { unpack } from "./format-1/frames.ts";
import { Format1Log } from "./format-1/log.ts";
import { formatOf } from "./keyring.ts";
import type { Records } from "./records.ts";
import type { RunStore, StoredEntry } from "./store.ts";

/** A stretch of the stream, as a reader gets it. */
export interface Piece {
  frames: FrameList;
  /** The last sequence number given out, in this piece or before. */
  cursor: number;
  /** Whether the client's stream has begun. */
  opened: boolean;
  ending?: Ending;
}

export class Replay {
  /** How many writes have been played, and how long they were. */
  length = 0;
  bytes = 0;
  private readonly played: Playback;
  private format1?: Format1Log;

  constructor(
    private readonly spec: RunSpec,
    private readonly records: Records,
  ) {
    this.played = new Playback(spec, viewOf(spec));
  }

  /** Turns the writes of format 1 into facts, so read this only after all of them have been played. */
  get playback(): Playback {
    for (const fact of this.format1?.facts() ?? []) this.played.play(fact);
    this.format1 = undefined;
    return this.played;
  }

  /** About how many bytes of memory the replay holds. */
  get size(): number {
    return this.played.state.size + (this.format1 ? this.bytes : 0);
  }

  open(entry: StoredEntry): string {
    return this.records.openEntry(entry);
  }

  /** A piece for each of the entry's writes that has not been played. The caller may stop after any piece. */
  *play(entry: StoredEntry, text: string, withFrames: boolean): Generator<Piece> {
    try {
      yield* this.piecesOf(entry, text, withFrames);
    } catch (cause) {
      // A reader then gets an error. After a bare broken connection it would resume, and break here again.
      const message = "The gateway failed to replay the run's stored events.";
      throw new GatewayError({ code: "internal_error", message }, cause);
    }
  }

  private *piecesOf(entry: StoredEntry, text: string, withFrames: boolean): Generator<Piece> {
    if (formatOf(entry.sealed) === 1) {
      this.format1 ??= new Format1Log();
      this.length++;
      this.bytes += text.length;
      const { packed, ...piece } = this.format1.add(text);
      yield { ...piece, frames: new FrameList().add(withFrames ? unpack(packed) : "") };
      return;
    }
    const { playback } = this;
    const writes = JSON.parse(text) as Entry;
    for (const write of writes.slice(this.length - entry.index - 1)) {
      const frames = new FrameList();
      playback.playStored(write, withFrames ? frames : undefined);
      const { opened, ending } = playback.state;
      this.length++;
      this.bytes += text.length / writes.length;
      yield { frames, cursor: playback.cursor, opened, ending };
    }
  }

  /** Plays the stored entries that have not been played yet. `beforeEach` is told how many bytes the next entry may add. */
  async catchUp(runs: RunStore, beforeEach = (_bytes: number) => {}): Promise<this> {
    for (;;) {
      const page = await runs.read(this.spec.id, this.length);
      for (const entry of page?.entries ?? []) {
        const text = this.open(entry);
        beforeEach(bytesHeld(text));
        for (const _ of this.play(entry, text, false));
      }
      if (!page || this.length >= page.length) return this;
    }
  }
}
