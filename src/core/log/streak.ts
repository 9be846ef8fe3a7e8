/**
 * Deltas that are shown first, and told to the log later.
 *
 * Reading and telling one delta touches dozens of its run's objects. Among a hundred streams those have
 * left the processor's caches by the time of the next, which then takes ten times as long as in a row.
 * So while each read is the last delta again with other values, it is only given the frame that its
 * view would give it. All are told together, before anything else happens to the run or looks at it.
 */
import { fill, match } from "../json/template.ts";
import { frame } from "../sse/frames.ts";
import type { DeltaPattern } from "./delta-pattern.ts";
import type { Delta } from "./format.ts";

/** What has not been told cannot be weighed, so it must stay small. */
const LONGEST = 64 * 1024;

export class Streak {
  /** That of the upstream's frames, which is about that of the client's. */
  length = 0;
  /** A line for each delta, with tabs between its values. JSON has neither bare in a string. */
  private lines = "";
  private readonly upstreamFrame: string;
  private readonly firstNumber: number;

  /** `clientFrame` is a template, and `cursor` the last sequence number given out. */
  constructor(
    private readonly deltas: DeltaPattern,
    private readonly clientFrame: string,
    public cursor: number,
  ) {
    this.upstreamFrame = frame(deltas.template, deltas.name);
    this.firstNumber = cursor + 1;
  }

  /** The client's frames so far, made again, for a reader that comes late. */
  get parts(): string[] {
    return this.taken().map(({ values }, at) => fill(this.clientFrame, values, this.firstNumber + at));
  }

  /** The client's frame. Nothing unless the read is one whole frame that goes on with the streak. */
  take(read: Buffer): string | undefined {
    if (this.length + read.length > LONGEST) return undefined;
    const values = match(this.upstreamFrame, read.toString());
    if (!values) return undefined;
    this.length += read.length;
    // `join` makes a copy. With `+`, a lone value would stay a slice that keeps its whole read alive.
    this.lines += [values.join("\t"), ""].join("\n");
    return fill(this.clientFrame, values, ++this.cursor);
  }

  taken(): Delta[] {
    const lines = this.lines.split("\n").slice(0, -1);
    return lines.map((line) => this.deltas.with(line.split("\t")));
  }
}
