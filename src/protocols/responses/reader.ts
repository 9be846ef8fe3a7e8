/**
 * Reads the upstream's events and polls. The client gets each event unchanged and in order, except for events
 * that only background mode or a re-attach has caused. From a poll, the client gets only what it has not had
 * yet.
 */
import type { Failure } from "../../core/errors.ts";
import { elements, member, objectText, patch, Raw, rawArray } from "../../core/json/text.ts";
import { asObject, asString, type JsonObject, parseObject } from "../../core/json/value.ts";
import type { Json, RunSpec } from "../../core/log/format.ts";
import { noteUsage } from "../../core/log/leg-notes.ts";
import type { RunLog } from "../../core/log/recorder.ts";
import { asRequestId } from "../../core/log/shapes.ts";
import type { Signal, Stop } from "../../core/run/legs.ts";
import { DONE } from "../../core/sse/frames.ts";
import {
  CREATED,
  IN_PROGRESS,
  isEnding,
  isFinal,
  isKeepAlive,
  isOpening,
  readEvent,
  type UpstreamEvent,
} from "../responses-format/events.ts";
import { EventRecorder } from "./event-recorder.ts";
import { OUTPUT_DIFFERS, OUTPUT_MISSING } from "./failures.ts";
import { isRelayed, Lifecycles, outcomeOf } from "./lifecycles.ts";
import { stillOpen } from "./matching.ts";
import { MissedEvents } from "./missed-events.ts";
import type { Notes, Outcome } from "./notes.ts";
import type { Request } from "./request.ts";
import { NEXT_NUMBER, RepeatFilter, SequenceNumbers } from "./sequence-numbers.ts";

/** The state of one request to the upstream. None of it is stored. */
interface Connection {
  reattached: boolean;
  repeats: RepeatFilter;
  /**
   * Frames that are held back until another follows, because they mean something else if the stream ends with
   * them: an error that may only concern the connection, half an event, or an early `[DONE]`.
   */
  withheld: UpstreamEvent[];
  sawTerminal?: true;
}

const isDone = ({ data }: UpstreamEvent) => data.trim() === DONE;

const isError = ({ type, value, name }: UpstreamEvent) =>
  value.type === "error" || name === "error" || (!type && Boolean(value.error));

export class ResponseReader {
  /** How the response has ended upstream, once nothing can follow. */
  final?: Outcome;
  /** Whether any frame but a keep-alive has come. */
  anyEvent = false;
  /** The same, without frames that are not JSON, since such a frame may be the torn half of an event. */
  anyWholeEvent = false;
  /** Whether the last connection that brought a terminal event then ended properly. */
  endedAfterTerminal = false;
  readonly lifecycles: Lifecycles;
  private connection: Connection = { reattached: false, repeats: new RepeatFilter(false), withheld: [] };
  private reachedDone = false;
  private readonly numbers: SequenceNumbers;
  private readonly events: EventRecorder;
  private readonly missed: MissedEvents;

  constructor(
    private readonly spec: RunSpec,
    private readonly log: RunLog,
    private readonly notes: Notes,
    request: Request,
  ) {
    this.numbers = new SequenceNumbers(log, notes);
    this.events = new EventRecorder(log, notes, spec);
    this.missed = new MissedEvents(log.state.output, this.events);
    this.lifecycles = new Lifecycles(log, notes, this.numbers, this.events, this.missed, request);
  }

  get cursor(): number {
    return this.numbers.cursor;
  }

  /** Whether the last frame of this connection is `[DONE]`. */
  get endsInDone(): boolean {
    return this.connection.withheld.some(isDone);
  }

  /** Whether the last frame of this connection is `[DONE]` or an error. A stream normally ends after either. */
  get endsInDoneOrError(): boolean {
    return this.connection.withheld.some((event) => isDone(event) || isError(event));
  }

  connect(reattached: boolean): void {
    this.connection = { reattached, repeats: new RepeatFilter(reattached), withheld: [] };
    this.events.items.deltas = undefined;
  }

  readFrame(data: string, name: string | undefined): Signal | undefined {
    const delta = this.events.items.deltas?.read(data, name);
    if (delta && this.numbers.follows(data)) {
      this.log.tell(delta);
      return undefined;
    }
    this.events.items.deltas = undefined;
    const event = readEvent(data, name);
    this.anyEvent ||= !isKeepAlive(event);
    this.anyWholeEvent ||= !isKeepAlive(event) && !event.unparsed;
    const verdict = event.unparsed ? "new" : this.connection.repeats.judge(event, this.cursor);
    if (verdict === "repeat") return undefined;
    if (verdict === "unsure") {
      this.notes.onRun({ pollsOnly: true });
      return "unreadable";
    }
    const { withheld } = this.connection;
    if (!isDone(event) || this.endsInDone || !withheld.some(isError)) this.release();
    const rises = this.numbers.read(event);
    this.noteResponse(asObject(event.value.response), event);
    if (name !== undefined) this.events.nameFrames();
    if (isError(event)) this.readError(event);
    else if (event.unparsed) withheld.push(event);
    else this.read(event, rises);
    this.reachedDone ||= isDone(event);
    return undefined;
  }

  /** The upstream may still discard the output of an unfinished response, so only a final response is used. */
  readPoll(text: Json): Signal | undefined {
    const response = parseObject(text) ?? {};
    this.noteResponse(response);
    if (!isFinal(response)) return undefined;
    const status = asString(response.status) ?? "";
    this.final = outcomeOf(response, status);
    noteUsage(this.log, response.usage);
    const { openings = [], terminal, closed } = this.notes.run;
    const nothingSent = this.log.cursor < 0 && !this.notes.hadIrregularEvents;
    const hasLifecycle = nothingSent || openings.length > 0 || closed === true;
    if (nothingSent) this.events.nameFrames();
    if (hasLifecycle && !closed && this.log.state.output.count === 0) this.openFrom(text);

    const before = this.log.cursor;
    const items = elements(member(text, "output"));
    if (terminal?.mayGoOn) this.lifecycles.resumeAfterTerminal();
    const failure =
      terminal && !terminal.mayGoOn ? undefined : this.sendMissedItems(items, status, hasLifecycle);
    if (failure) return failure;
    this.lifecycles.noteActionsIn(response);
    if (status === "failed") this.showError();
    const isNews = this.log.cursor > before || terminal?.status !== status;
    if (hasLifecycle && isNews && isEnding(`response.${status}`)) this.closeFrom(text, status, items);
    else if (status === "completed") this.recordFinalOutputFrom(items);
    if (status === "completed" && (!hasLifecycle || this.notes.isAgentServer))
      this.events.verbatim({ data: DONE });
    return "done";
  }

  /**
   * Called when the connection has stopped. Sets `final` if the stream has shown that the response is over.
   * `canPoll` says whether the upstream can be asked instead, which is better than a guess.
   */
  conclude(stop: Stop, canPoll: boolean): void {
    const { terminal, error } = this.notes.run;
    if (this.final || (error && !terminal)) return;
    // An agent server ends with `[DONE]`. Other agents just end the body, and their clients have no other sign of
    // the end either.
    if (this.connection.sawTerminal) this.endedAfterTerminal = stop === "body_ended";
    const endedProperly = this.endedAfterTerminal && !(this.notes.isAgentServer && canPoll);
    const isWhole = terminal
      ? !terminal.mayGoOn || this.endsInDone || endedProperly
      : this.endsInDone && this.trustsDone(canPoll);
    if (!isWhole) return;
    this.final = terminal ?? { status: "completed" };
    this.lifecycles.recordFinalOutput();
    this.release();
  }

  /** Shows the upstream's own error event, unless the client has had it. Returns whether there is such an event. */
  showError(): boolean {
    const { error, errorShown } = this.notes.run;
    if (!error) return false;
    const isWithheld = this.connection.withheld.some(isError);
    if (isWithheld || (errorShown && this.endsInDone)) this.release();
    else if (!errorShown)
      this.showUnchanged(readEvent(error, parseObject(error)?.type ? undefined : "error"));
    this.notes.onRun({ errorShown: true });
    return true;
  }

  /** Whether `[DONE]` with no terminal event before it is the ending. */
  private trustsDone(canPoll: boolean): boolean {
    const { output } = this.log.state;
    if (this.lifecycles.isOpen) return !canPoll && output.open.size === 0;
    // After a restart, only a poll tells which items belong to the attempt that succeeded.
    return !(canPoll && this.notes.run.resumed && !this.spec.streams);
  }

  private read(event: UpstreamEvent, rises: boolean): void {
    const { type = "", value } = event;
    const { keepsWork } = this.notes.run;
    const response = asObject(value.response);
    if (isKeepAlive(event) || type === "response.queued") return;
    if (type === "response.resumed") this.lifecycles.restart(event);
    else if (isOpening(type) && response)
      this.lifecycles.readOpening(event, rises, this.connection.reattached);
    else if (!isEnding(type)) this.readWork(event);
    // A stream in the background may end while the work goes on.
    else if (!response || isFinal(response) || !keepsWork || isRelayed(event)) this.readTerminal(event);
  }

  private readWork(event: UpstreamEvent): void {
    this.lifecycles.releaseOpenings(event);
    this.lifecycles.resumeIfNewWork(event);
    if (event.type === undefined) this.showUnchanged(event);
    else {
      this.notes.onRun({ queued: false, reopening: false });
      if (this.notes.run.error) this.notes.onRun({ error: "" });
      this.events.event(event, this.numbers.take(event));
    }
  }

  private readTerminal(event: UpstreamEvent): void {
    this.lifecycles.releaseOpenings(event);
    if (event.type === "response.failed") this.showError();
    this.connection.sawTerminal = true;
    this.notes.onRun({ queued: false });
    this.lifecycles.close(event);
  }

  private readError(event: UpstreamEvent): void {
    const { terminal, keepsWork } = this.notes.run;
    // A response that the upstream keeps does not change once it has ended. An agent may fail between two calls.
    if (terminal && terminal.status !== "failed" && (terminal.mayGoOn || !keepsWork))
      this.lifecycles.resumeAfterTerminal();
    this.notes.onRun({ error: event.data, errorShown: false });
    this.connection.withheld.push(event);
  }

  private release(): void {
    const { withheld } = this.connection;
    if (withheld.length === 0) return;
    this.lifecycles.releaseOpenings();
    for (const event of withheld.splice(0)) {
      if (isError(event)) this.notes.onRun({ errorShown: true });
      else if (!isDone(event)) this.notes.onRun({ disorderly: true });
      this.showUnchanged(event);
    }
  }

  /** For a frame that is about no item. A frame without a `type` keeps its `event:` line, by which clients know it. */
  private showUnchanged(event: UpstreamEvent): void {
    const number = event.unparsed ? undefined : this.numbers.take(event);
    if (number === NEXT_NUMBER && (event.value.type !== undefined || event.name === undefined))
      this.log.tell({ type: "detail", part: 0, event: patch(event.data, number) });
    else this.events.verbatim(event);
  }

  private openFrom(poll: Json): void {
    const begun = { status: "in_progress", output: [], usage: null, error: null, incomplete_details: null };
    const response = new Raw(patch(poll, begun));
    for (const type of [CREATED, IN_PROGRESS].filter((one) => !this.notes.run.openings?.includes(one)))
      this.events.opening(readEvent(objectText({ type, response })), NEXT_NUMBER);
  }

  private sendMissedItems(items: Json[], status: string, hasLifecycle: boolean): Failure | undefined {
    const { output } = this.log.state;
    if (status !== "completed") this.missed.send(items, "stopped");
    else if (items.length === 0 && stillOpen(output).length > 0)
      return hasLifecycle || !this.reachedDone ? OUTPUT_MISSING : undefined;
    // After duplicated or reordered events, a text that differs is no sign of a restart, and must not be resent.
    else if (this.notes.hadIrregularEvents && this.spec.streams && !this.missed.continuesAll(items))
      return OUTPUT_DIFFERS;
    else this.missed.send(items, "completed");
    return undefined;
  }

  /** Some clients read only the terminal event, so it lists the streamed items if the poll has no output. */
  private closeFrom(poll: Json, status: string, items: Json[]): void {
    const response =
      items.length > 0 ? poll : patch(poll, { output: rawArray(this.events.streamed(status)) });
    this.events.closing(objectText({ type: `response.${status}`, response: new Raw(response) }), NEXT_NUMBER);
    this.notes.onRun({ closed: true, terminal: { status } });
  }

  /** Without this, a client that does not stream would also get the items of an attempt that crashed. */
  private recordFinalOutputFrom(items: Json[]): void {
    if (items.length === 0) this.lifecycles.recordFinalOutput();
    else if (this.notes.run.closed || items.length < this.log.state.output.finished.size)
      this.lifecycles.recordOutput(items);
  }

  /** Notes the response's id, and whether the upstream keeps it. `event` is absent if the response came from a poll. */
  private noteResponse(response: JsonObject | undefined, event?: UpstreamEvent): void {
    const { notes } = this;
    const topLevelId = asString(event?.value.response_id);
    const own = event && isRelayed(event) ? undefined : response;
    if (typeof own?.store === "boolean") notes.onRun({ stored: own.store ? "yes" : "no" });
    if (own?.background === true || own?.status === "queued")
      notes.onRun({ keepsWork: true, confirmed: true });
    if (own && this.log.state.output.count === 0) notes.onRun({ queued: own.status === "queued" });
    const id = topLevelId || asString(response?.id);
    if (!id || (notes.run.id !== undefined && (notes.isAgentServer || !topLevelId))) return;
    notes.onRun({ id, ...(topLevelId && { stamped: true, keepsWork: true }) });
    this.log.tell({ type: "leg_noted", notes: { responseId: asRequestId(id) } });
    this.log.tell({ type: "field", of: "response", name: "id", text: JSON.stringify(id) });
  }
}
