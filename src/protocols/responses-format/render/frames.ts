import { fill, NUMBER } from "../../../core/json/template.ts";
import { change, escapeLineSeparators, type Members, patch, textOfMembers } from "../../../core/json/text.ts";
import { parseObject } from "../../../core/json/value.ts";
import type { Fact } from "../../../core/log/format.ts";
import { SEQUENCE_JUMP } from "../../../core/log/view.ts";
import type { FrameList } from "../../../core/sse/frame-list.ts";
import { frame } from "../../../core/sse/frames.ts";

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

/** Replaces the event's own number. The new one is the last member, so that a cursor can be found without parsing. */
export function numberedFrame(event: Members, number: number | string | undefined, name?: string): string {
  event.delete("sequence_number");
  if (number !== undefined) event.set("sequence_number", String(number));
  const lead = name === undefined ? "" : `event: ${name}\n`;
  return escapeLineSeparators(`${lead}data: ${textOfMembers(event)}\n\n`);
}

/** Replaces the leg's response id in a forwarded event with the run's id. */
export function withRunId(event: Members, runId: string): Members {
  for (const key of ["id", "response_id"]) {
    if (event.get(key)?.startsWith('"')) event.set(key, JSON.stringify(runId));
  }
  return event;
}
