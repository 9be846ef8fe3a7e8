/**
 * Shows a run as one stream of the Responses API. The `upstream` dialect changes only what would reveal that
 * there were several legs. The `openai` dialect also adds everything that strict clients need.
 */

import type { Delta, Fact, Json, RunSpec } from "../../../core/log/format.ts";
import type { RunState } from "../../../core/log/state.ts";
import type { Rendering, View } from "../../../core/log/view.ts";
import type { FrameList } from "../../../core/sse/frame-list.ts";
import { BLANK_LINES, DONE, frame, PING } from "../../../core/sse/frames.ts";
import { errorFrame } from "../../responses-format/errors.ts";
import type { Presentation } from "../options.ts";
import { AgentCalls } from "./agent-calls.ts";
import { endOfFrame, Frames } from "./frames.ts";
import { inputList } from "./input-items.ts";
import { ItemRenderer } from "./item-renderer.ts";
import { Lifecycle } from "./lifecycle.ts";
import { ShownItems } from "./shown-items.ts";

export function responsesView(dialect: "upstream" | "openai"): View {
  const strict = dialect === "openai";
  return {
    family: dialect,
    start: (spec, state) => new ResponsesRendering(spec, state, strict),
    retrievable: true,
    heartbeat: strict ? PING : BLANK_LINES,
    lastFrame: frame(DONE),
    errorFrame,
    endOfFrame,
    inputList,
  };
}

class ResponsesRendering implements Rendering {
  private readonly frames: Frames;
  private readonly itemRenderer: ItemRenderer;
  private readonly lifecycle: Lifecycle;
  private readonly agentCalls?: AgentCalls;

  constructor(spec: RunSpec, state: RunState, strict: boolean) {
    const presentation: Presentation = spec.options;
    this.frames = new Frames(strict);
    const items = new ShownItems(state.output, spec.id, strict, presentation.ownIds === true);
    this.itemRenderer = new ItemRenderer(items, this.frames);
    this.lifecycle = new Lifecycle(spec, state, items, this.frames, strict);
    if (presentation.tools)
      this.agentCalls = new AgentCalls(presentation, items, this.itemRenderer.synthetic);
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
    return this.itemRenderer.deltaTemplate(last);
  }

  response(waiting?: number): Json {
    return this.lifecycle.reply(waiting);
  }

  private readonly show = (fact: Fact): void => {
    this.itemRenderer.render(fact);
    if (fact.type !== "delta") this.lifecycle.render(fact);
  };
}
