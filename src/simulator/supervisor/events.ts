/** Builds the events for the agent's items: Supervisor's two event types, or OpenAI's whole lifecycle. */
import { randomUUID } from "node:crypto";
import { textOf, type WireItem } from "./script.ts";
import type { Switches } from "./switches.ts";

export type WireEvent = Record<string, unknown>;

export class EventBuilder {
  private readonly id = `resp_${randomUUID()}`;
  private readonly full: boolean;
  private output: WireItem[] = [];
  private sequence = 0;

  constructor(private readonly switches: Switches) {
    this.full = switches.lifecycle !== "sparse";
  }

  opening(): WireEvent[] {
    this.output = [];
    if (!this.full) return [];
    const response = this.response("in_progress");
    return ["response.created", "response.in_progress"].map((type) => this.event({ type, response }));
  }

  /** The last event is the item's done event. */
  item(item: WireItem, step: number | undefined, streamed: boolean): WireEvent[] {
    const index = this.full ? { output_index: this.output.length } : {};
    const part = { item_id: item.id, ...(this.full && { ...index, content_index: 0 }) };
    const text = textOf(item);
    const deltas = streamed ? wordsOf(text) : [];
    let events: WireEvent[] = deltas.map((delta) => ({ type: "response.output_text.delta", ...part, delta }));
    if (this.full && item.type === "message") {
      events = [
        { type: "response.output_item.added", ...index, item: { ...item, content: [] } },
        { type: "response.content_part.added", ...part, part: { type: "output_text", text: "" } },
        ...events,
        { type: "response.output_text.done", ...part, text },
        { type: "response.content_part.done", ...part, part: { type: "output_text", text } },
      ];
    } else if (this.full) {
      events = [{ type: "response.output_item.added", ...index, item }];
    }
    const { recap } = this.switches;
    const renamed = recap === "new-ids" && item.id && ["message", "reasoning"].includes(String(item.type));
    this.output = [...this.output, renamed ? { ...item, id: `${item.id}_final` } : item];
    const late = this.full && recap === "late-items" && item.type === "function_call_output";
    return [...events, ...(late ? [] : [{ type: "response.output_item.done", ...index, item }])].map(
      (event) => this.event({ ...event, step }),
    );
  }

  closing(traced: boolean): WireEvent[] {
    if (!this.full && !(traced && this.switches.traceCompletes)) return [];
    const tokens = this.output.filter((item) => item.type !== "task_continue_request").length;
    const usage = { input_tokens: 0, output_tokens: tokens, total_tokens: tokens };
    return [this.event({ type: "response.completed", response: { ...this.response("completed"), usage } })];
  }

  chat(text: string): WireEvent[] {
    const chunk = (delta: object, finish_reason: string | null) => ({
      id: this.id,
      object: "chat.completion.chunk",
      choices: [{ index: 0, delta, finish_reason }],
    });
    const content = (word: string) =>
      this.switches.chat === "parts" ? [{ type: "text", text: word }] : word;
    return [...wordsOf(text).map((word) => chunk({ content: content(word) }, null)), chunk({}, "stop")];
  }

  error(message: string): WireEvent {
    const code = "INTERNAL_ERROR";
    const failed = { ...this.response("failed"), error: { code, message } };
    const forms: Record<Switches["errorForm"], WireEvent> = {
      riding: { id: this.id, databricks_output: { error: { error_code: code, message } } },
      flat: { type: "error", code, message },
      nested: { type: "error", error: { code, message } },
      untyped: { error: message },
      "untyped-code": { error_code: code, message },
      failed: { type: "response.failed", response: failed },
      "completed-failed": { type: "response.completed", response: failed },
      detail: { detail: message },
      object: { object: "error", message },
      message: { message },
    };
    return forms[this.switches.errorForm];
  }

  response(status: string) {
    return {
      id: this.id,
      object: "response",
      created_at: 1_800_000_000,
      model: "simulator",
      status,
      output: this.output,
    };
  }

  private event(fields: WireEvent): WireEvent {
    return this.full ? { ...fields, sequence_number: this.sequence++ } : { ...fields, id: this.id };
  }
}

function wordsOf(text: string): string[] {
  return text.match(/\S+\s*|\s+/g) ?? [];
}
