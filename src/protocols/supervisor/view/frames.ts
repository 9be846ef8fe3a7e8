import { fill, NUMBER } from "../../../core/json/template.ts";
import { change, type Members, patch } from "../../../core/json/text.ts";
import { parseObject } from "../../../core/json/value.ts";
import type { Fact } from "../../../core/log/format.ts";
import { SEQUENCE_JUMP } from "../../../core/log/view.ts";
import type { FrameList } from "../../../core/sse/frame-list.ts";
import { dataOf, frame } from "../../../core/sse/frames.ts";
import { responsesType } from "../../responses-format/events.ts";
import { numberedFrame } from "../../responses-format/numbered-frame.ts";

/** Gives the client's events consecutive sequence numbers, and collects them as frames. */
export class Frames {
  /** Where frames are collected. If unset, events are only counted. */
  out?: FrameList;
  private next = 0;

  /** `named`: frames have an `event:` line. */
  constructor(private named: boolean) {}

  get cursor(): number {
    return this.next - 1;
  }

  note(fact: Fact): void {
    if (fact.type === "frames_named") this.named = true;
    if (fact.type === "carried_over") this.next = fact.cursor + 1;
    if (fact.type === "marked" && (fact.kind === "takeover" || fact.kind === "handover")) {
      this.next += SEQUENCE_JUMP;
    }
  }

  send(type: string, event: Members, changes: Record<string, unknown> = {}): void {
    const number = this.next++;
    this.out?.add(numberedFrame(change(event, { type, ...changes }), number, this.named ? type : undefined));
  }

  /** The template of the frame for an event with blanks. */
  templateOf(type: string, form: Members): string {
    return numberedFrame(form, NUMBER, this.named ? type : undefined);
  }

  sendFilled(template: string, values: string[]): void {
    this.out?.add(fill(template, values, this.next));
    this.next++;
  }

  relay(data: string, name: string | undefined): void {
    if (!this.out) return;
    // OpenAI numbers its keep-alives. That number is removed, since one of the run's own events may have it too.
    const collides = this.cursor >= 0 && "sequence_number" in (parseObject(data) ?? {});
    this.out.add(frame(collides ? patch(data, { sequence_number: undefined }) : data, name));
  }
}

/** Replaces the leg's response id in a forwarded event with the run's id. */
export function withRunId(event: Members, runId: string): Members {
  for (const key of ["id", "response_id"]) {
    if (event.get(key)?.startsWith('"')) event.set(key, JSON.stringify(runId));
  }
  return event;
}

export function endOfFrame(frames: string, cursor: number): number | undefined {
  const ending = `"sequence_number":${cursor}}\n\n`;
  for (let at = frames.indexOf(ending); at >= 0; at = frames.indexOf(ending, at + 1)) {
    const end = at + ending.length;
    const event = parseObject(dataOf(frames.slice(frames.lastIndexOf("\n\n", at) + 1, end))) ?? {};
    // An event that was relayed as it came may have a number of its own.
    if (responsesType(event) !== undefined || event.type === "error") return end;
  }
  return undefined;
}
