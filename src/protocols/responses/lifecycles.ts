/**
 * Tracks opening and terminal events. A model vendor sends one such lifecycle, but an agent may relay one for
 * each call of its model. So a terminal event is only taken as the end until a later event shows that the work
 * continues.
 *
 * An upstream may also crash and start its open item again. An agent server says so with `response.resumed`.
 * Foundry only repeats its opening events, which other servers do without having crashed. So repeated openings
 * are held back until the next event shows whether there was a restart.
 */
import { elements, member, objectText, rawArray } from "../../core/json/text.ts";
import {
  asArray,
  asNumber,
  asObject,
  asString,
  type JsonObject,
  parseObject,
} from "../../core/json/value.ts";
import type { Json } from "../../core/log/format.ts";
import { noteUsage } from "../../core/log/leg-notes.ts";
import type { RunLog } from "../../core/log/recorder.ts";
import {
  CREATED,
  IN_PROGRESS,
  ITEM_ADDED,
  isEnding,
  itemOf,
  TEXT_DELTA,
  type UpstreamEvent,
} from "../responses-format/events.ts";
import type { EventRecorder } from "./event-recorder.ts";
import type { MissedEvents } from "./missed-events.ts";
import type { Notes, Outcome } from "./notes.ts";
import { isAction, type Request } from "./request.ts";
import type { SequenceNumbers } from "./sequence-numbers.ts";

export function outcomeOf(response: JsonObject, status: string): Outcome {
  const reason = asString(asObject(response.incomplete_details)?.reason);
  return { status, reason, error: response.error ? objectText({ error: response.error }) : undefined };
}

/** Whether the event's response is that of an agent's model, and not the one that the server keeps. */
export function isRelayed({ value }: UpstreamEvent): boolean {
  return typeof value.response_id === "string" && value.response_id !== asObject(value.response)?.id;
}

export class Lifecycles {
  /** Whether a terminal event or a poll lists an action. The upstream may list an action that it never streamed. */
  listsAction = false;
  /** The last terminal event. It is not stored: if any work followed it, a successor ends the run by a poll. */
  private last?: UpstreamEvent;
  private held: UpstreamEvent[] = [];

  constructor(
    private readonly log: RunLog,
    private readonly notes: Notes,
    private readonly numbers: SequenceNumbers,
    private readonly events: EventRecorder,
    private readonly missed: MissedEvents,
    private readonly request: Request,
  ) {}

  /** Whether the client has had an opening, and no terminal event for it. */
  get isOpen(): boolean {
    const { openings = [], closed } = this.notes.run;
    return openings.includes(CREATED) && !closed;
  }

  /** `rises`: the event's sequence number is higher than those before it. */
  readOpening(event: UpstreamEvent, rises: boolean, reattached: boolean): void {
    if (this.notes.run.reopening || (rises && this.holds(event, reattached))) return;
    this.releaseOpenings();
    this.open(event);
  }

  /** Shows the held openings after all, unless the event that follows them shows a restart. */
  releaseOpenings(next?: UpstreamEvent): void {
    if (this.held.length === 0) return;
    const held = this.held.splice(0);
    const snapshot = held.findLast(({ type }) => type === IN_PROGRESS);
    const kept = elements(member(member(snapshot?.data, "response"), "output"));
    const index = asNumber(next?.value.output_index) ?? 0;
    const restarted = (next?.type === ITEM_ADDED && index <= kept.length) || isEnding(next?.type);
    if (!restarted) for (const event of held) this.open(event);
    else if (snapshot) this.startAgain(snapshot, kept);
  }

  restart(event: UpstreamEvent): void {
    const { openings = [], closed } = this.notes.run;
    this.held = [];
    this.startAgain(event, []);
    this.notes.onRun({ resumed: true, reopening: openings.length > 0 && !closed, terminal: null });
  }

  /** The upstream's output is now `kept`, and it will use the later indexes again. */
  private startAgain(event: UpstreamEvent, kept: Json[]): void {
    this.missed.send(kept, "restarted");
    this.numbers.raiseNumbersAfter(event);
    this.notes.onRun({ shift: this.events.nextIndex - kept.length });
  }

  /** Holds a repeated opening event back if it may be the sign of a restart. Returns whether it did. */
  private holds(event: UpstreamEvent, reattached: boolean): boolean {
    const { id, openings = [], closed, keepsWork } = this.notes.run;
    const comesAgain = openings.includes(event.type ?? "") || this.held.length > 0;
    if (closed || !comesAgain || asObject(event.value.response)?.id !== id) return false;
    const createdAnew = keepsWork && event.type === CREATED && !this.events.repeatsCreated(event);
    const holds = reattached || createdAnew || this.held.length > 0 || this.request.isToAgent;
    if (holds) this.held.push(event);
    return holds;
  }

  private open(event: UpstreamEvent): void {
    const { openings = [], closed, terminal } = this.notes.run;
    const isSecond = event.type === CREATED && openings.includes(CREATED);
    if (closed && isSecond && !(terminal && this.events.repeatsCreated(event))) {
      this.resumeAfterTerminal();
      this.notes.onRun({ closed: false, shift: 0 });
    }
    this.events.opening(event, this.numbers.take(event));
  }

  close(event: UpstreamEvent): void {
    const response = asObject(event.value.response) ?? {};
    const named = (event.type ?? "").slice("response.".length);
    // Some servers end every response with `response.completed`, and let its status tell.
    const status = ["incomplete", "failed", "cancelled"].find((one) => one === response.status);
    const mayGoOn = isRelayed(event) || this.hasUnansweredAgentCall(response);
    const terminal = { ...outcomeOf(response, named === "completed" ? (status ?? named) : named), mayGoOn };
    // An agent that relays each call of its model reports each call's usage, and may then report their sum.
    const isSum = this.notes.isAgentServer && !isRelayed(event);
    noteUsage(
      this.log,
      response.usage,
      this.notes.continuedAfterTerminal && !isSum && event.data !== this.last?.data,
    );
    this.last = event;
    this.noteActionsIn(response);
    this.events.closing(event.data, this.numbers.take(event));
    this.notes.onRun({ closed: true, terminal });
  }

  noteActionsIn({ output }: JsonObject): void {
    this.listsAction ||= asArray(output).some((item) =>
      isAction(asString(asObject(item)?.type) ?? "message"),
    );
  }

  /** An event after a terminal event is merely late if it is about a known item. Otherwise the work continues. */
  resumeIfNewWork(event: UpstreamEvent): void {
    const { terminal } = this.notes.run;
    if (!terminal || (terminal.status !== "completed" && !terminal.mayGoOn)) return;
    const item = itemOf(event)?.value;
    // A delta begins a message only in a sparse stream, which has no indexes.
    if (!item && (event.type !== TEXT_DELTA || "output_index" in event.value)) return;
    const id = item ? item.id : event.value.item_id;
    const isSame = (other: JsonObject | undefined) =>
      other?.id === id && (!item || (other?.type === item.type && other?.call_id === item.call_id));
    const { open, finished } = this.log.state.output;
    const covered =
      [...open.values()].some((one) => one.id === id && (item?.type ?? one.type) === one.type) ||
      [...this.listed, ...finished.values()].some((text) => isSame(parseObject(text)));
    if (!covered) this.resumeAfterTerminal();
  }

  /** The work continues after a terminal event. First records the items which that event listed and the log lacks. */
  resumeAfterTerminal(): void {
    if (!this.notes.run.terminal) return;
    this.missed.recordWithoutEvents(this.listed);
    this.notes.onRun({ terminal: null, wentOn: true });
  }

  /** Records the final output for a client that does not stream, unless the last terminal event lists all of it. */
  recordFinalOutput(): void {
    const { terminal } = this.notes.run;
    const continued = this.notes.continuedAfterTerminal;
    const listed = terminal ? this.listed : [];
    // A successor has not seen the terminal event, so it leaves that event's output unchanged.
    if (terminal && !continued && (!this.last || (listed.length > 0 && !isRelayed(this.last)))) return;
    const status = terminal?.status ?? "completed";
    if (status === "failed" || status === "cancelled") return;
    this.missed.recordWithoutEvents(listed);
    if (continued || terminal)
      this.recordOutput(continued || listed.length === 0 ? this.events.streamed(status) : listed);
  }

  recordOutput(items: Json[]): void {
    this.log.tell({ type: "field", of: "response", name: "output", text: rawArray(items).text });
  }

  private get listed(): Json[] {
    return elements(member(member(this.last?.data, "response"), "output"));
  }

  /** Whether the output has an unanswered call that is not the client's to run. */
  private hasUnansweredAgentCall({ output }: JsonObject): boolean {
    const { finished, count } = this.log.state.output;
    const items = asArray(output).map(asObject);
    const last = items.at(-1) ?? parseObject(finished.get(count - 1) ?? "{}");
    const calls = [...items, last].filter((item) => item?.type === "function_call");
    const outputs = items.filter((item) => item?.type === "function_call_output");
    const answered = new Set(outputs.map((item) => item?.call_id));
    return calls.some((call) => !answered.has(call?.call_id) && !this.request.declares(call?.name));
  }
}
