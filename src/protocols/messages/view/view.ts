/** A run as one message of Anthropic's Messages API, or as that message's stream. */
import { fill, NUMBER } from "../../../core/json/template.ts";
import { change, member, membersOf, patch, Raw, rawArray, textOfMembers } from "../../../core/json/text.ts";
import { overlay, parseObject } from "../../../core/json/value.ts";
import type { Delta, Fact, Json, RunSpec } from "../../../core/log/format.ts";
import type { RunState } from "../../../core/log/state.ts";
import type { Rendering, View } from "../../../core/log/view.ts";
import type { FrameList } from "../../../core/sse/frame-list.ts";
import { frame } from "../../../core/sse/frames.ts";
import {
  BLOCK_DELTA,
  BLOCK_START,
  BLOCK_STOP,
  errorBody,
  MESSAGE_DELTA,
  MESSAGE_START,
  type Options,
} from "../events.ts";
import { endOfFrame, leavesGap, Numbering, numbered } from "./numbering.ts";

export const messagesView: View = {
  family: "messages",
  start: (spec, state) => new MessagesRendering(spec, state),
  retrievable: false,
  heartbeat: frame('{"type": "ping"}', "ping"),
  lastFrame: "",
  errorFrame: (failure) => frame(JSON.stringify(errorBody(failure)), "error"),
  endOfFrame,
  leavesGap,
};

class MessagesRendering implements Rendering {
  /**
   * True behind an edge. The edge must be able to resume from any frame after a takeover, and this protocol
   * has no event that takes back text which was sent but never stored.
   */
  readonly storesDeltasFirst: boolean;
  private readonly numbering = new Numbering();
  private readonly streams: boolean;
  private opening?: Json;
  private closing?: Json;
  private repeat?: { form: string; template: string };

  constructor(
    spec: RunSpec,
    private readonly state: RunState,
  ) {
    this.streams = (spec.options as Options).streams;
    this.storesDeltasFirst = this.streams && spec.viaEdge === true;
  }

  get cursor(): number {
    return this.numbering.cursor;
  }

  render(fact: Fact, out: FrameList | undefined): void {
    if (fact.type === "response_opened") this.opening = fact.event;
    if (fact.type === "response_closed") this.closing = fact.event;
    if (fact.type === "marked" && (fact.kind === "takeover" || fact.kind === "handover"))
      this.numbering.jump();
    if (!this.streams) return;
    if (fact.type === "delta") {
      const number = this.numbering.take();
      out?.add(fill(this.templateOf(fact), fact.values, number));
      return;
    }
    const text = this.frameOf(fact);
    if (text === undefined) return;
    const number = this.numbering.take();
    out?.add(numbered(text, number));
  }

  deltaTemplate(last: Delta): string | undefined {
    return this.streams ? this.templateOf(last) : undefined;
  }

  response(): Json {
    const { ending, output } = this.state;
    if (ending?.failure) return JSON.stringify(errorBody(ending.failure));
    return ending?.response ?? messageOf(this.opening, output.items(), this.closing);
  }

  private frameOf(fact: Fact): string | undefined {
    switch (fact.type) {
      case "response_opened":
        return frame(fact.event, MESSAGE_START);
      case "item_announced":
        return frame(patch(fact.event, { content_block: new Raw(fact.text) }), BLOCK_START);
      case "detail":
        return frame(fact.event, BLOCK_DELTA);
      case "item_finished":
        return fact.event && frame(fact.event, BLOCK_STOP);
      case "response_closed":
        return frame(fact.event, MESSAGE_DELTA);
      case "opaque":
        return frame(fact.data, fact.name);
      case "run_ended": {
        const { failure, breaks, toldOtherwise } = fact.ending;
        return breaks || toldOtherwise ? undefined : failure && messagesView.errorFrame(failure);
      }
    }
  }

  private templateOf({ form = "" }: Delta): string {
    if (this.repeat?.form !== form)
      this.repeat = { form, template: numbered(frame(form, BLOCK_DELTA), NUMBER) };
    return this.repeat.template;
  }
}

/** The message that a client would have put together from its `message_start`, its blocks and its `message_delta`. */
function messageOf(opening: Json | undefined, blocks: Json[], closing = "{}"): Json {
  const message = membersOf(member(opening, "message") ?? "{}");
  const usage = overlay(
    parseObject(message.get("usage") ?? "") ?? {},
    parseObject(member(closing, "usage") ?? "") ?? {},
  );
  const others = change(membersOf(closing), { type: undefined, delta: undefined });
  for (const [key, value] of [...others, ...membersOf(member(closing, "delta") ?? "{}")]) {
    if (value !== "null" || !message.has(key)) message.set(key, value);
  }
  // When another model has taken over, the API names that one in a message that is not streamed.
  const fallback = blocks.findLast((block) => member(block, "type") === '"fallback"');
  const model = member(member(fallback, "to"), "model");
  return textOfMembers(
    change(message, { content: rawArray(blocks), usage, ...(model && { model: new Raw(model) }) }),
  );
}
