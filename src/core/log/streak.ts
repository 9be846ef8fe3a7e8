/**
 * A streak is a series of deltas that are sent to the client first, and recorded in the log together later.
 * Recording one delta touches dozens of its run's objects. With a hundred streams, those objects have left
 * the processor's caches by the next delta, which then takes ten times as long. So while each read differs
 * from the last delta only in its values, the streak just fills in the client's frame. The deltas are
 * recorded before anything else changes or reads the run.
 */
import { fill, match } from "../json/template.ts";
import { frame } from "../sse/frames.ts";
import type { DeltaPattern } from "./delta-pattern.ts";
import type { Delta } from "./format.ts";

/** The memory budget does not count deltas until they are recorded, so a streak must stay small. */
const LONGEST = 64 * 1024;

export class Streak {
  /** The length of the upstream's frames so far, which is about the length of the client's. */
  length = 0;
  /** A line for each delta, with tabs between its values. JSON has neither bare in a string. */
  private lines = "";
  private readonly upstreamFrame: string;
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
    this.firstNumber = cursor + 1 + numberShift;
    this.checksNumbers = deltas.nextNumber !== undefined;
  }

  /** The client's frames so far, made again, for a reader that comes late. */
  get parts(): string[] {
    return this.taken().map(({ values }, at) => fill(this.clientFrame, values, this.firstNumber + at));
  }

  /** Returns the client's frame, or undefined unless the read is exactly one frame that continues the streak. */
  take(read: Buffer): string | undefined {
    if (this.length + read.length > LONGEST) return undefined;
    const number = this.cursor + 1 + this.numberShift;
    const values = match(this.upstreamFrame, read.toString(), this.checksNumbers ? number : undefined);
    if (!values) return undefined;
    this.length += read.length;
    // `join` makes a copy. With `+`, a lone value would stay a slice that keeps its whole read alive.
    this.lines += [values.join("\t"), ""].join("\n");
    this.cursor++;
    return fill(this.clientFrame, values, number);
  }

  taken(): Delta[] {
    const lines = this.lines.split("\n").slice(0, -1);
    return lines.map((line) => this.deltas.with(line.split("\t")));
  }
}
