/**
 * A streak is a series of deltas that are sent to the client first, and recorded in the log together later.
 * Recording one delta touches dozens of its run's objects. With a hundred streams, those objects have left
 * the processor's caches by the next delta, which then takes ten times as long. So while each frame differs
 * from the last delta's only in its values, the streak just fills in the client's frame. The deltas are
 * recorded before anything else changes or reads the run.
 */
import { blanksIn, fill, match } from "../json/template.ts";
import { endsFrame, frame } from "../sse/frames.ts";
import type { DeltaPattern } from "./delta-pattern.ts";
import type { Delta } from "./format.ts";

/** The memory budget does not count deltas until they are recorded, so a streak must stay small. */
const LONGEST = 64 * 1024;
const FRAME_END = "\n\n";

export class Streak {
  /** The length of the upstream's frames so far, which is about the length of the client's. */
  length = 0;
  /** The values of all its deltas in one list. Each delta has `width` of them. */
  private values: string[] = [];
  private width = 1;
  private readonly upstreamFrame: string;
  private readonly upstreamBlanks: number[];
  private readonly clientBlanks: number[];
  private readonly firstNumber: number;
  private readonly checksNumbers: boolean;

  /** `clientFrame` is a template, and `cursor` the last sequence number given out. */
  constructor(
    private readonly deltas: DeltaPattern,
    private readonly clientFrame: string,
    public cursor: number,
    private readonly numberShift: number,
  ) {
    this.upstreamFrame = frame(deltas.template, deltas.name);
    this.upstreamBlanks = blanksIn(this.upstreamFrame);
    this.clientBlanks = blanksIn(clientFrame);
    this.firstNumber = cursor + 1 + numberShift;
    this.checksNumbers = deltas.nextNumber !== undefined;
  }

  /** The client's frames so far, made again, for a reader that comes late. */
  get parts(): string[] {
    return this.taken().map(({ values }, at) => fill(this.clientFrame, values, this.firstNumber + at));
  }

  /** Returns the client's frames. Takes nothing, and returns undefined, unless all of the read continues the streak. */
  take(read: Buffer): string | undefined {
    if (this.length + read.length > LONGEST || !endsFrame(read)) return undefined;
    const text = read.toString();
    const { values, cursor } = this;
    const valuesBefore = values.length;
    let frames = "";
    for (let from = 0, to = 0; from < text.length; from = to) {
      to = text.indexOf(FRAME_END, from) + FRAME_END.length;
      const frame = this.takeFrame(text.slice(from, to));
      if (frame === undefined) {
        values.length = valuesBefore;
        this.cursor = cursor;
        return undefined;
      }
      frames += frame;
    }
    this.length += read.length;
    return frames;
  }

  taken(): Delta[] {
    // Each value is a slice that keeps its whole read alive, until it is copied. JSON has no bare tab in a string.
    if (this.values.length > 0) this.values = this.values.join("\t").split("\t");
    const { values, width } = this;
    const deltas: Delta[] = [];
    for (let at = 0; at < values.length; at += width)
      deltas.push(this.deltas.with(values.slice(at, at + width)));
    return deltas;
  }

  private takeFrame(text: string): string | undefined {
    const number = this.cursor + 1 + this.numberShift;
    const expected = this.checksNumbers ? number : undefined;
    const values = match(this.upstreamFrame, text, expected, this.upstreamBlanks);
    if (!values) return undefined;
    this.width = values.length;
    for (const value of values) this.values.push(value);
    this.cursor++;
    return fill(this.clientFrame, values, number, this.clientBlanks);
  }
}
