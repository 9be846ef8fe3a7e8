/** Plays a run's facts into its state and its view. A driver, a reader and a poll all do just this. */
import type { FrameList } from "../sse/frame-list.ts";
import type { Delta, Fact, Json, RunSpec, StoredFact } from "./format.ts";
import { Unpacker } from "./packing.ts";
import { RunState } from "./state.ts";
import type { Rendering, View } from "./view.ts";

export class Playback {
  readonly state = new RunState();
  private readonly rendering: Rendering;
  private readonly unpacker = new Unpacker(this.state);

  constructor(spec: RunSpec, view: View) {
    this.rendering = view.start(spec, this.state);
  }

  get cursor(): number {
    return this.rendering.cursor;
  }

  get numberShift(): number {
    return this.rendering.numberShift ?? 0;
  }

  get sendsAhead(): boolean {
    return !this.rendering.storesDeltasFirst;
  }

  play(fact: Fact, out?: FrameList): void {
    this.rendering.render(fact, out);
    this.state.apply(fact);
  }

  deltaTemplate(last: Delta): string | undefined {
    return this.rendering.deltaTemplate?.(last);
  }

  playStored(write: StoredFact[], out?: FrameList): void {
    for (const fact of this.unpacker.facts(write)) this.play(fact, out);
  }

  response(waiting?: number): Json {
    return this.rendering.response(waiting);
  }
}
