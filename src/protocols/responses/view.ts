/** Shows a background response as the foreground response that its client asked for. */

import { blanksIn, fill, NUMBER } from "../../core/json/template.ts";
import {
  escapeLineSeparators,
  member,
  membersOf,
  objectText,
  patch,
  Raw,
  rawArray,
  stringIn,
} from "../../core/json/text.ts";
import type { Delta, Fact, Json, RunSpec } from "../../core/log/format.ts";
import type { RunState } from "../../core/log/state.ts";
import type { Rendering, View } from "../../core/log/view.ts";
import type { FrameList } from "../../core/sse/frame-list.ts";
import { BLANK_LINES, frame } from "../../core/sse/frames.ts";
import { errorEvent, errorFrame, responseError } from "../responses-format/errors.ts";
import { numberedFrame } from "../responses-format/numbered-frame.ts";
import { listedItems } from "../responses-format/terminal-output.ts";
import { UNNUMBERED, usesFirstView } from "./foreground.ts";

export const foregroundView: View = {
  family: "foreground",
  start: (spec, state) => new ForegroundRendering(spec, state),
  retrievable: true,
  heartbeat: BLANK_LINES,
  lastFrame: "",
  errorFrame,
  endOfFrame,
};

/** The upstream's numbers have gaps, so a cursor may lie between two frames. */
function endOfFrame(frames: string, cursor: number): number | undefined {
  let end = 0;
  for (const { 0: ending, 1: number, index } of frames.matchAll(/"sequence_number":(\d+)\}\n\n/g)) {
    if (Number(number) > cursor) return end;
    end = index + ending.length;
    if (Number(number) === cursor) return end;
  }
  return undefined;
}

/** A number that does not rise is no place to resume at. A space after its event hides it from `endOfFrame`. */
function hiddenFromCursor(data: string): string {
  return /"sequence_number":\d+\}$/.test(data) ? `${data} ` : data;
}

class ForegroundRendering implements Rendering {
  /** A successor may only be able to poll, and must then know exactly how much of a text the client has. */
  readonly storesDeltasFirst = true;
  cursor = -1;
  private named = false;
  /** The response in the last event that had one. */
  private latest?: Json;
  /** The response in the last terminal event. */
  private closed?: Json;
  private lastDelta?: { form: string; template: string; blanks: number[]; counts: boolean };

  constructor(
    private readonly spec: RunSpec,
    private readonly state: RunState,
  ) {}

  render(fact: Fact, out: FrameList | undefined): void {
    if (fact.type === "frames_named") this.named = true;
    if (fact.type === "numbers_skipped") this.cursor += fact.count;
    if (fact.type === "opaque") out?.add(frame(hiddenFromCursor(fact.data), fact.name));
    if (fact.type === "delta") this.renderDelta(fact, out);
    const event = this.eventOf(fact);
    if (!event) return;
    const number = this.takesNextNumber(event) ? ++this.cursor : undefined;
    out?.add(this.frameOf(event, number));
  }

  response(): Json {
    const { ending, output, fields } = this.state;
    const { failure, status = "in_progress" } = ending ?? {};
    if (ending?.response) return ending.response;
    const listed = fields.get("output");
    const { closed } = this;
    // An agent may go on after a terminal event, and may fail after it.
    const terminalIsFinal = ending && (!failure || member(closed, "status") === '"failed"');
    if (closed && (terminalIsFinal || usesFirstView(this.spec))) {
      const id = stringIn(fields.get("id"));
      return listed ? patch(closed, { ...(id && { id }), status, output: new Raw(listed) }) : closed;
    }
    const { id, model } = this.spec;
    const known =
      this.latest ?? objectText({ id: stringIn(fields.get("id")) ?? id, object: "response", model });
    const items = listed ? new Raw(listed) : rawArray(output.items());
    return patch(known, { status, output: items, ...(failure && { error: responseError(failure) }) });
  }

  private eventOf(fact: Fact): Json | undefined {
    switch (fact.type) {
      case "response_opened":
        this.latest = member(fact.event, "response");
        return fact.event;
      case "item_announced":
      case "item_finished":
        return fact.event && patch(fact.event, { item: new Raw(fact.text) });
      case "detail":
        return fact.event;
      case "response_closed": {
        const items = listedItems(fact, this.state.output);
        this.latest = patch(member(fact.event, "response") as Json, items ? { output: rawArray(items) } : {});
        this.closed = this.latest;
        return patch(fact.event, { response: new Raw(this.latest) });
      }
      case "run_ended": {
        const { failure, toldOtherwise, breaks } = fact.ending;
        return failure && !toldOtherwise && !breaks ? errorEvent(failure) : undefined;
      }
      default:
        return undefined;
    }
  }

  private renderDelta({ form = "", values }: Delta, out: FrameList | undefined): void {
    if (this.lastDelta?.form !== form) {
      const counts = this.takesNextNumber(form);
      const template = this.frameOf(form, counts ? NUMBER : undefined);
      this.lastDelta = { form, counts, template, blanks: blanksIn(template) };
    }
    if (this.lastDelta.counts) this.cursor++;
    out?.add(fill(this.lastDelta.template, values, this.cursor, this.lastDelta.blanks));
  }

  /** Whether the event takes the next number. One that is stored with a number keeps that. */
  private takesNextNumber(event: Json): boolean {
    return usesFirstView(this.spec) || member(event, "sequence_number") === undefined;
  }

  /** An item from a poll may contain line breaks, which would split the frame. */
  private frameOf(event: Json, number: number | string | undefined): string {
    const type = this.named ? /^"([\w.:-]+)"$/.exec(member(event, "type") ?? "")?.[1] : undefined;
    const keepsOwn = number === undefined && member(event, "sequence_number") !== UNNUMBERED;
    const line = (keepsOwn ? hiddenFromCursor(event) : event).replace(/[\r\n]/g, " ");
    return keepsOwn ? frame(escapeLineSeparators(line), type) : numberedFrame(membersOf(line), number, type);
  }
}
