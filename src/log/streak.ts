/**
 * Deltas that are shown first, and told to the log later.
 *
 * Telling one delta touches dozens of its run's objects. Among a hundred streams those have left the
 * processor's caches by the time of the next, which then takes ten times as long as in a row. So while
 * a run brings nothing but the same delta with other values, each is only given the frame that its view
 * would give it. All are told together, before anything else happens to the run or looks at it.
 */
import type { Delta } from "./format.ts";
import type { DeltaFrame } from "./view.ts";

/** Knows the frames that are a leg's last delta again, and that its kind would do nothing with but tell. */
export interface Repeats {
  read(data: string, name: string | undefined): Delta | undefined;
}

/** What has not been told cannot be weighed, so it must stay small. */
const LONGEST = 64 * 1024;

export class Streak {
  readonly untold: Delta[] = [];
  /** That of the upstream's frames. */
  length = 0;
  private frames = "";

  /** `cursor` is the last sequence number given out. */
  constructor(
    private readonly repeats: Repeats,
    private readonly frameOf: DeltaFrame,
    public cursor: number,
  ) {}

  /** False if the frame is not part of the streak. */
  take(data: string, name: string | undefined): boolean {
    const delta = this.length + data.length > LONGEST ? undefined : this.repeats.read(data, name);
    if (!delta) return false;
    this.untold.push(delta);
    this.length += data.length;
    this.frames += this.frameOf(delta.values, ++this.cursor);
    return true;
  }

  /** The client's frames since the last call. */
  takeFrames(): string {
    const { frames } = this;
    this.frames = "";
    return frames;
  }
}
