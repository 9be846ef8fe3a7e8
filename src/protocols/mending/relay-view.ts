/** A view for a protocol whose reader tells the log each frame just as the client is to get it. */
import { errorBody } from "../../core/errors.ts";
import { fill } from "../../core/json/template.ts";
import type { Delta, Fact, Json, RunSpec } from "../../core/log/format.ts";
import type { RunState } from "../../core/log/state.ts";
import { type Rendering, SEQUENCE_JUMP, type View } from "../../core/log/view.ts";
import type { FrameList } from "../../core/sse/frame-list.ts";
import { BLANK_LINES, frame } from "../../core/sse/frames.ts";

/** The note that the view reads. A delta's own number is its frame's cursor plus this. */
export type NumberNotes = { numberShift?: number };

/** Its frames carry no cursor, since Python's `openai` fails on `id:` lines with heartbeats between them. */
export function relayView(family: string, errorFrame: View["errorFrame"]): View {
  return {
    family,
    start: (spec, state) => new RelayRendering(spec, state, errorFrame),
    retrievable: false,
    heartbeat: BLANK_LINES,
    lastFrame: "",
    errorFrame,
  };
}

class RelayRendering implements Rendering {
  /** Words cannot be taken back, and an edge must be able to go on from any frame after a takeover. */
  readonly storesDeltasFirst: boolean;
  cursor = -1;
  private next = 0;
  /** For a client that asked for no stream and was sent one all the same. */
  private unasked = "";

  constructor(
    private readonly spec: RunSpec,
    private readonly state: RunState,
    private readonly errorFrame: View["errorFrame"],
  ) {
    this.storesDeltasFirst = spec.viaEdge === true;
  }

  get numberShift(): number {
    return (this.state.notes as NumberNotes).numberShift ?? 0;
  }

  render(fact: Fact, out: FrameList | undefined): void {
    const lostDriver = fact.type === "marked" && (fact.kind === "takeover" || fact.kind === "handover");
    if (lostDriver && !this.storesDeltasFirst) this.next += SEQUENCE_JUMP;
    // A streak's deltas are played with no `out`, and need only be counted.
    const text = fact.type === "delta" && this.spec.streams && !out ? "" : this.frameOf(fact);
    if (text === undefined) return;
    if (!this.spec.streams) this.unasked += text;
    else {
      this.cursor = this.next++;
      out?.add(text);
    }
  }

  deltaTemplate({ form }: Delta): string | undefined {
    return this.spec.streams && form;
  }

  response(): Json {
    const { failure, response } = this.state.ending ?? {};
    return failure ? JSON.stringify(errorBody(failure)) : (response ?? this.unasked);
  }

  private frameOf(fact: Fact): string | undefined {
    if (fact.type === "delta") return fill(fact.form ?? "", fact.values, this.next + this.numberShift);
    if (fact.type === "opaque") return frame(fact.data, fact.name);
    if (fact.type !== "run_ended") return undefined;
    const { failure, breaks, toldOtherwise } = fact.ending;
    return breaks || toldOtherwise ? undefined : failure && this.errorFrame(failure);
  }
}
