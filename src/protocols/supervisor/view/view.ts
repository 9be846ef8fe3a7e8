/**
 * A run as one stream of the Responses API. The `upstream` dialect changes only what the seams between
 * legs would betray. The `openai` dialect also fills in all that strict clients need.
 */
import type { Delta, Fact, Json, RunSpec } from "../../../core/log/format.ts";
import type { RunState } from "../../../core/log/state.ts";
import type { Rendering, View } from "../../../core/log/view.ts";
import type { FrameList } from "../../../core/sse/frame-list.ts";
import { BLANK_LINES, DONE, frame, PING } from "../../../core/sse/frames.ts";
import { errorEvent } from "../../responses-format/errors.ts";
import type { Presentation } from "../presentation.ts";
import { AgentCalls } from "./agent-calls.ts";
import { endOfFrame } from "./cursor.ts";
import { Frames } from "./frames.ts";
import { inputItems } from "./input-items.ts";
import { ItemEvents } from "./item-events.ts";
import { Lifecycle } from "./lifecycle.ts";
import { Scaffold } from "./scaffold.ts";
import { ShownItems } from "./shown-items.ts";

export function responsesView(dialect: "upstream" | "openai"): View {
  const strict = dialect === "openai";
  return {
    start: (spec, state) => new ResponsesRendering(spec, state, strict),
    retrievable: true,
    heartbeat: strict ? PING : BLANK_LINES,
    lastFrame: frame(DONE),
    errorFrame: (failure) => frame(errorEvent(failure)),
    endOfFrame,
    inputItems,
  };
}

class ResponsesRendering implements Rendering {
  private readonly frames: Frames;
  private readonly items: ShownItems;
  private readonly itemEvents: ItemEvents;
  private readonly lifecycle: Lifecycle;
  private readonly agentCalls?: AgentCalls;

  constructor(spec: RunSpec, state: RunState, strict: boolean) {
    const presentation: Presentation = spec.options;
    this.frames = new Frames(strict);
    this.items = new ShownItems(state.output, spec.id, strict, presentation.ownIds === true);
    const scaffold = new Scaffold(this.items, this.frames, spec.id, strict);
    this.itemEvents = new ItemEvents(this.items, this.frames, scaffold, spec.id, strict);
    this.lifecycle = new Lifecycle(spec, state, this.items, this.frames, strict);
    if (presentation.tools) this.agentCalls = new AgentCalls(presentation, this.items, scaffold);
  }

  get cursor(): number {
    return this.frames.cursor;
  }

  render(fact: Fact, out: FrameList | undefined): void {
    this.frames.out = out;
    if (this.agentCalls) this.agentCalls.filter(fact, this.show);
    else this.show(fact);
  }

  deltaTemplate(last: Delta): string | undefined {
    return this.itemEvents.deltaTemplate(last);
  }

  response(waiting?: number): Json {
    return this.lifecycle.reply(waiting);
  }

  private readonly show = (fact: Fact): void => {
    this.itemEvents.render(fact);
    if (fact.type === "delta") return;
    this.frames.note(fact);
    this.items.note(fact);
    this.lifecycle.render(fact);
  };
}
