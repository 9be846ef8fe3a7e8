import { fill, NUMBER } from "../../../core/json/template.ts";
import { change, escapeLineSeparators, type Members, patch, textOfMembers } from "../../../core/json/text.ts";
import { parseObject } from "../../../core/json/value.ts";
import type { Fact } from "../../../core/log/format.ts";
import { SEQUENCE_JUMP } from "../../../core/log/view.ts";
import type { FrameList } from "../../../core/sse/frame-list.ts";
import { frame } from "../../../core/sse/frames.ts";

/** Numbers the client's events and collects them as frames. The number is always an event's last member. */
export class Frames {
  /** Without it, events are only counted. */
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
    change(event, { type, ...changes, sequence_number: undefined });
    event.set("sequence_number", String(this.next++));
    this.out?.add(escapeLineSeparators(`${this.lead(type)}${textOfMembers(event)}\n\n`));
  }

  /** The template of the frame for an event with blanks. */
  templateOf(type: string, form: Members): string {
    const unclosed = escapeLineSeparators(textOfMembers(form)).slice(0, -1);
    return `${this.lead(type)}${unclosed},"sequence_number":${NUMBER}}\n\n`;
  }

  sendFilled(template: string, values: string[]): void {
    this.out?.add(fill(template, values, this.next));
    this.next++;
  }

  relay(data: string, name: string | undefined): void {
    if (!this.out) return;
    // OpenAI numbers its keep-alives. Among the run's own numbers, one would name two events.
    const rival = this.cursor >= 0 && "sequence_number" in (parseObject(data) ?? {});
    this.out.add(frame(rival ? patch(data, { sequence_number: undefined }) : data, name));
  }

  private lead(type: string): string {
    return this.named ? `event: ${type}\ndata: ` : "data: ";
  }
}

/** Gives a forwarded event the run's id for the leg's. */
export function withRunId(event: Members, runId: string): Members {
  for (const key of ["id", "response_id"]) {
    if (event.get(key)?.startsWith('"')) event.set(key, JSON.stringify(runId));
  }
  return event;
}
