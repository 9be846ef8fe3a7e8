/** Reads the upstream's events and polls, however often they come, so that the client has each thing once. */
import { elements, member, objectText, patch, Raw, rawArray } from "../../json/text.ts";
import { asNumber, asObject, asString, type JsonObject, parseObject } from "../../json/value.ts";
import type { Json } from "../../log/format.ts";
import type { RunLog } from "../../log/recorder.ts";
import { isFinal, isOpening, readEvent, type UpstreamEvent } from "../../responses/events.ts";
import type { Signal } from "../../run/kind.ts";
import { DONE } from "../../sse/frames.ts";
import { CatchingUp } from "./catching-up.ts";
import { OUTPUT_MISSING } from "./failures.ts";
import type { Notes } from "./notes.ts";
import { leftIncomplete } from "./parts.ts";
import { Showing } from "./showing.ts";

/** How the response has ended upstream. */
export interface Final {
  response: JsonObject;
  status: unknown;
  /** Whether the client has had an event that says so. */
  told: boolean;
}

const CREATED = "response.created";
const IN_PROGRESS = "response.in_progress";
const TERMINAL = /^response\.(completed|incomplete|failed)$/;
const NUMBER = /"sequence_number":\s*(\d+)/;

export class Reading {
  final?: Final;
  /** Whether the last request ended in `[DONE]`, and whether any has. */
  saidDone = false;
  private reachedDone = false;
  /** A successor reads the hidden events after the last shown one again, which does no harm. */
  private lastRead = -1;
  private readonly show: Showing;
  private readonly catchUp: CatchingUp;

  constructor(
    private readonly log: RunLog,
    private readonly notes: Notes,
  ) {
    this.show = new Showing(log, notes);
    this.catchUp = new CatchingUp(log.state.output, this.show);
  }

  /** The upstream's number of the last event that need not be read again. */
  get cursor(): number {
    return Math.max(this.shown, this.lastRead);
  }

  private get shown(): number {
    return this.log.cursor - (this.notes.run.offset ?? 0);
  }

  readFrame(data: string, name: string | undefined): Signal | undefined {
    const delta = this.show.deltas?.read(data, name);
    if (delta && Number(NUMBER.exec(data)?.[1]) === this.shown + 1) {
      this.log.tell(delta);
      return undefined;
    }
    this.show.deltas = undefined;
    this.saidDone = data.trim() === DONE;
    this.reachedDone ||= this.saidDone;
    if (this.saidDone) return "done";
    const event = readEvent(data, name);
    if (event.unparsed) return "unreadable";
    const number = asNumber(event.value.sequence_number);
    if (number !== undefined && number <= this.cursor) return undefined;
    this.lastRead = number ?? this.lastRead;
    this.noteStore(asObject(event.value.response)?.store);
    this.noteId(asObject(event.value.response)?.id ?? event.value.response_id);
    if (name !== undefined && this.log.cursor < 0) this.log.tell({ type: "frames_named" });
    this.read(event, number);
    return this.final && "done";
  }

  /** What a response shows before its end may still be void, so only a final one counts. */
  readPoll(text: Json): Signal | undefined {
    const response = parseObject(text) ?? {};
    this.noteStore(response.store);
    this.noteId(response.id);
    if (!isFinal(response)) return undefined;
    const { status } = response;
    if (this.log.cursor < 0) this.log.tell({ type: "frames_named" });
    const { openings = [] } = this.notes.run;
    const hasLifecycle = this.log.cursor < 0 || openings.length > 0;
    const begun = patch(text, { output: [], usage: null, error: null, incomplete_details: null });
    for (const type of hasLifecycle && this.log.state.output.count === 0 ? [CREATED, IN_PROGRESS] : []) {
      if (!openings.includes(type)) this.show.opening(type, objectText({ type, response: new Raw(begun) }));
    }
    const items = elements(member(text, "output"));
    const lacksOpenItem = status === "completed" && items.length === 0 && this.log.state.output.open.size > 0;
    if (lacksOpenItem && (hasLifecycle || !this.reachedDone)) return OUTPUT_MISSING;
    if (!lacksOpenItem) this.catchUp.with(items, status === "completed" ? "completed" : "stopped");
    // With no terminal event to list the output, a client that does not stream would get a crashed try's too.
    if (!hasLifecycle && items.length > 0 && items.length < this.log.state.output.finished.size)
      this.log.tell({ type: "field", of: "response", name: "output", text: rawArray(items).text });
    const type = `response.${status}`;
    const told = status === "failed" && this.showError();
    const closes = hasLifecycle && TERMINAL.test(type);
    if (closes) this.show.closing(objectText({ type, response: new Raw(text) }));
    else if (status === "completed") this.endSparse();
    this.final = { response, status, told: told || closes };
    return "done";
  }

  /** A stream with no terminal event has its own last frame. A message that had only deltas is whole by then. */
  endSparse(): void {
    for (const item of this.log.state.output.open.values()) {
      const text = patch(leftIncomplete(item), { status: "completed" });
      if (item.type === "message")
        this.log.tell({ type: "item_finished", item: item.index, text, by: "leg_end" });
    }
    this.log.tell({ type: "opaque", data: DONE });
  }

  private read(event: UpstreamEvent, number: number | undefined): void {
    const { type = "", value, data, name } = event;
    const { openings = [] } = this.notes.run;
    const hasItems = this.log.state.output.count > 0;
    if (["keepalive", "ping", "response.queued"].includes(asString(value.type) ?? name ?? "")) return;
    if (value.type === "error" || name === "error" || (!type && value.error))
      this.notes.onRun({ error: data });
    else if ((type === IN_PROGRESS && hasItems) || type === "response.resumed") this.startAgain(data, number);
    else if (isOpening(type) && asObject(value.response)) {
      if (openings.includes(type) || hasItems) return;
      this.number(number);
      this.show.opening(type, data);
    } else if (TERMINAL.test(type)) this.readTerminal(event, number);
    else {
      if (this.notes.run.error && this.notes.run.id) this.notes.onRun({ error: "" });
      this.number(number);
      this.show.event(event);
    }
  }

  private readTerminal({ type = "", value, data }: UpstreamEvent, number: number | undefined): void {
    const response = asObject(value.response);
    if (!response || !isFinal(response)) return;
    const status =
      type === "response.completed" ? (response.status ?? "completed") : type.slice("response.".length);
    if (status === "failed") this.showError();
    this.number(number);
    this.show.closing(data);
    this.final = {
      response,
      status,
      told: TERMINAL.test(`response.${status}`) && type.endsWith(`${status}`),
    };
  }

  /** The upstream has crashed. Its output is now what this event lists, and it will use the later indexes again. */
  private startAgain(event: Json, number: number | undefined): void {
    const kept = elements(member(member(event, "response"), "output"));
    this.catchUp.with(kept, "restarted");
    const offset = Math.max(this.notes.run.offset ?? 0, this.log.cursor - (number ?? Infinity));
    this.notes.onRun({ offset, shift: this.log.state.output.count - kept.length });
  }

  private showError(): boolean {
    const { error } = this.notes.run;
    if (error) this.log.tell({ type: "detail", part: 0, event: error });
    return Boolean(error);
  }

  /** Has the next event shown under the upstream's number, gaps included. */
  private number(number: number | undefined): void {
    if (number === undefined && !this.notes.run.pollsOnly) this.notes.onRun({ pollsOnly: true });
    const skipped = (number ?? 0) - this.shown - 1;
    if (skipped > 0) this.log.tell({ type: "numbers_skipped", count: skipped });
  }

  private noteStore(store: unknown): void {
    if (typeof store === "boolean") this.notes.onRun({ stored: store ? "yes" : "no" });
  }

  private noteId(id: unknown): void {
    if (typeof id !== "string" || id === "" || this.notes.run.id !== undefined) return;
    this.notes.onRun({ id });
    this.log.tell({ type: "field", of: "response", name: "id", text: JSON.stringify(id) });
  }
}
