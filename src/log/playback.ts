/** Plays a run's facts into its state and its view. A driver, a reader and a poll all do just this. */
import type { Fact, Json, RunSpec, StoredFact } from "./format.ts";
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

  /** Returns the fact's frames. */
  play(fact: Fact): string {
    const frames = this.rendering.render(fact);
    this.state.apply(fact);
    return frames;
  }

  playStored(write: StoredFact[]): string {
    let frames = "";
    for (const fact of this.unpacker.facts(write)) frames += this.play(fact);
    return frames;
  }

  response(waiting?: number): Json {
    return this.rendering.response(waiting);
  }
}
