/** Reads one leg's events into facts, and gathers the evidence of how it ended. */
import type { Failure } from "../../core/errors.ts";
import { elements, member, objectText, patch, Raw } from "../../core/json/text.ts";
import { asArray, asNumber, asObject } from "../../core/json/value.ts";
import type { RunLog } from "../../core/log/recorder.ts";
import type { RunState } from "../../core/log/state.ts";
import type { Signal, Stop } from "../../core/run/legs.ts";
import { DONE } from "../../core/sse/frames.ts";
import {
  CREATED,
  ITEM_DONE,
  type Item,
  isFinal,
  isMalformed,
  isOpening,
  isTerminal,
  itemOf,
  readEvent,
  TEXT_DELTA,
  typeOfItem,
  type UpstreamEvent,
} from "../responses-format/events.ts";
import type { Calls } from "./calls.ts";
import { chatChunkOf } from "./chat.ts";
import { AFTER_CHECKPOINT, CheckpointFilter, isCheckpoint, isContinuation } from "./checkpoint.ts";
import { errorInStream, errorInText } from "./error-forms.ts";
import { type Finished, ItemEvents, type PlacedEvent } from "./item-events.ts";
import { ListedOutput } from "./listed-output.ts";
import type { Notes } from "./notes.ts";
import { ResponseEvents } from "./response-events.ts";
import { isKeepAlive, type ReadFailure, SuspectedErrors, weighStrayLine } from "./suspected-errors.ts";
import { endsProperly, judge, type Verdict } from "./verdict.ts";

export class LegReader {
  readonly itemEvents: ItemEvents;
  readonly suspectedErrors: SuspectedErrors;
  // The fields below only matter for a leg that is read to its end, so they are not stored.
  anyEvent = false;
  /** The type of the terminal event, if it closed the run's only lifecycle and nothing has followed it. */
  soleTerminal?: string;
  private lifecycles = 0;
  private inLifecycle = false;
  /** Whether the last finished item came with `databricks_output`, which only the last item of a response has. */
  private hasFinalMarker = false;
  /** An error that is held back until the terminal event arrives, because that event has the leg's usage. */
  private error?: Failure;
  private stepOffset?: number;

  private readonly state: RunState;
  private readonly checkpointFilter = new CheckpointFilter();
  private readonly response: ResponseEvents;
  private readonly listedOutput: ListedOutput;

  constructor(
    private readonly log: RunLog,
    private readonly notes: Notes,
    private readonly calls: Calls,
    relaysAll: boolean,
  ) {
    this.state = log.state;
    this.itemEvents = new ItemEvents(log, notes);
    this.suspectedErrors = new SuspectedErrors(relaysAll);
    this.response = new ResponseEvents(log, notes);
    this.listedOutput = new ListedOutput(log, this.itemEvents, calls);
  }

  get lingerFor(): number | undefined {
    return this.state.leg.checkpoint || this.error ? AFTER_CHECKPOINT : undefined;
  }

  get atBoundary(): boolean {
    const { open, unsettled, asked } = this.state.output;
    // A terminal event that is about to come has the leg's usage.
    const aboutToEnd = this.lingerFor ? this.inLifecycle : this.notes.leg.last === "terminal";
    return !aboutToEnd && open.size + unsettled.size + asked.size === 0;
  }

  readFrame(data: string, name: string | undefined): Signal | undefined {
    const delta = this.itemEvents.recorder.deltas?.read(data, name);
    if (delta) {
      this.log.tell(delta);
      return undefined;
    }
    this.itemEvents.recorder.deltas = undefined;
    if (data.trim() === DONE) {
      this.notes.onRun({ sendsDone: true });
      return "done";
    }
    const event: PlacedEvent = readEvent(data, name);
    event.step = this.stepOf(event);
    // The run is being steered. Stop before any of the next message is shown, since it may be long.
    if (this.state.steeredAt !== undefined && event.type === TEXT_DELTA && this.atBoundary) return "boundary";
    return this.read(event);
  }

  readStrayLine(line: string): ReadFailure | undefined {
    return this.isTrailer(line) ? undefined : weighStrayLine(line);
  }

  /** Reads a response object as if it had come as a stream. */
  readWhole(body: string): ReadFailure | undefined {
    const attached = member(body, "databricks_output");
    const terminal = objectText({
      type: "response.completed",
      response: new Raw(body),
      databricks_output: attached && new Raw(attached),
    });
    return this.read(readEvent(terminal));
  }

  judge(stop: Stop): Verdict | Failure {
    const { sendsDone = false, highestStep } = this.notes.run;
    const { suspected, awaitsFinishReason } = this.suspectedErrors;
    if (this.error) return this.error;
    if (suspected && !this.state.leg.checkpoint && endsProperly(stop)) return suspected;
    // Only a Supervisor numbers its steps. It may go on after a finished message, so it needs a clearer end marker.
    const isSupervisor = highestStep !== undefined;
    return judge(stop, this.state, {
      ...this.notes.leg,
      inLifecycle: this.inLifecycle,
      expectsEndMarker: sendsDone || (isSupervisor && !this.hasFinalMarker) || awaitsFinishReason,
      hasFinalMarker: isSupervisor && this.hasFinalMarker,
    });
  }

  /** Finishes the open items. A message that began after a checkpoint is only complete if the leg ended properly. */
  finishOpen(stop?: Stop): void {
    const before = stop && endsProperly(stop) ? undefined : this.state.leg.checkpoint?.items;
    for (const finished of this.itemEvents.finishOpen(before)) this.keep(finished);
  }

  /** Clients take the highest `step` for the final answer, so the step that they see must not go back at a new leg. */
  private stepOf({ value }: UpstreamEvent): number | undefined {
    const upstreamStep = asNumber(value.step);
    if (upstreamStep === undefined || isContinuation(asObject(value.item))) return undefined;
    const { highestStep = upstreamStep } = this.notes.run;
    this.stepOffset ??= upstreamStep < highestStep ? highestStep : 0;
    const step = upstreamStep + this.stepOffset;
    if (step > highestStep) this.calls.settleBefore(step);
    this.notes.onRun({ highestStep: Math.max(highestStep, step) });
    return step;
  }

  private read(event: PlacedEvent): ReadFailure | undefined {
    const { itemEvents, response, notes } = this;
    const failure = errorInStream(event) ?? this.error;
    if (failure) return this.readError(event, failure);
    if (isMalformed(event)) return "unreadable";
    if (isKeepAlive(event)) {
      // A keep-alive that is not JSON is dropped, since clients would throw on it.
      if (!event.unparsed) itemEvents.read(event);
      return undefined;
    }
    this.anyEvent = true;
    if (event.type !== undefined) {
      response.noteEnvelope(event);
      this.noteResponsesFormat();
    }

    if (this.checkpointFilter.hides(event)) return this.readHidden(event);
    response.keepTopLevelFields(event);
    if (isTerminal(event.type)) return this.readTerminal(event);
    if (isOpening(event.type)) return this.readOpening(event);
    const problem = this.weigh(event);
    // Harmless text between Responses events is dropped, since clients would throw on it.
    if (problem || (event.unparsed && notes.run.speaksResponses)) return problem;
    const finished = itemEvents.read(event);
    if (finished) this.record(finished, event.step);
    else if (this.anyOpen && (event.type !== undefined || chatChunkOf(event.value))) this.noteWork("other");
    this.hasFinalMarker = event.value.databricks_output != null || (this.hasFinalMarker && !finished);
    return undefined;
  }

  private get anyOpen(): boolean {
    return this.state.output.open.size > 0;
  }

  /** Whether a terminal event now would close the run's one and only lifecycle. */
  private get isSole(): boolean {
    return this.inFirstLifecycle && !this.state.leg.checkpoint;
  }

  private get inFirstLifecycle(): boolean {
    return this.inLifecycle && this.lifecycles === 1 && this.state.timeline.counts.legs === 1;
  }

  private record(finished: Finished, step?: number): void {
    this.keep(finished, step);
    this.noteWork(typeOfItem(finished.value) === "message" ? "message" : "other");
    this.notes.onLeg({ incomplete: finished.value.status === "incomplete" });
    this.suspectedErrors.clear(finished.index);
  }

  private keep(finished: Finished, step?: number): void {
    this.calls.readItem(finished.value, step ?? this.notes.run.highestStep);
    this.listedOutput.noteFinished(finished);
  }

  private noteWork(last: "message" | "other"): void {
    this.notes.onLeg({ last });
    this.soleTerminal = undefined;
  }

  private noteResponsesFormat(): void {
    this.notes.onRun({ speaksResponses: true });
    this.notes.onLeg({ foreign: false });
  }

  private readError(event: PlacedEvent, failure: Failure): Failure | undefined {
    const held = this.error;
    if (isTerminal(event.type) || event.type === "response.failed") {
      const sole = this.isSole && event.type === "response.failed";
      this.soleTerminal = sole ? event.type : undefined;
      this.response.close(event, sole);
      return held ?? failure;
    }
    this.soleTerminal = undefined;
    this.response.countUsage(asObject(event.value.response) ?? event.value);
    // A done event may carry the error in its `databricks_output`. Its item is still finished.
    if (!held && event.type === ITEM_DONE && event.value.databricks_output) {
      this.read({ ...readEvent(patch(event.data, { databricks_output: undefined })), step: event.step });
    }
    if (held || !this.inLifecycle) return held ?? failure;
    this.error = failure;
    return undefined;
  }

  private readOpening(event: UpstreamEvent): undefined {
    const created = event.type === CREATED;
    if (created) {
      this.itemEvents.finder.startLifecycle();
      this.lifecycles++;
      this.inLifecycle = true;
    }
    if (created || this.notes.leg.last === "terminal")
      this.notes.onLeg({ last: this.anyOpen ? "other" : null });
    this.soleTerminal = undefined;
    const first = this.inFirstLifecycle && !(created && this.state.output.count > 0);
    this.log.tell({ type: "response_opened", event: event.data, first });
  }

  private weigh(event: UpstreamEvent): ReadFailure | undefined {
    const { suspectedErrors, notes } = this;
    const speaksResponses = notes.run.speaksResponses === true;
    const context = { speaksResponses, inItem: this.anyOpen, items: this.state.output.count };
    const chunk = chatChunkOf(event.value);
    const bringsWork = chunk || event.type === TEXT_DELTA || Array.isArray(event.value.output);
    if (!bringsWork && this.isTrailer(event.unparsed ? event.data : "")) return undefined;
    if (event.type !== undefined) return suspectedErrors.weighDetail(event, event.type, context);
    let problem: ReadFailure | undefined;
    if (event.unparsed) problem = suspectedErrors.weighText(event.data, context);
    else if (Array.isArray(event.value.output)) problem = this.readResponseObject(event);
    else if (chunk) problem = suspectedErrors.weighChat(chunk);
    else if (event.value.type !== undefined || !event.value.item)
      problem = suspectedErrors.weighObject(event, context);
    notes.onLeg({ foreign: suspectedErrors.anyForeign && !notes.run.speaksResponses });
    return problem;
  }

  /** Whether this text follows a terminal event and can be ignored: it is neither an error nor half an event. */
  private isTrailer(text: string): boolean {
    return this.notes.leg.last === "terminal" && !text.includes("{") && !errorInText(text);
  }

  private readResponseObject({ data, value }: UpstreamEvent): Failure | undefined {
    if (!isFinal(value)) return undefined;
    this.suspectedErrors.anyForeign = true;
    this.response.countUsage(value);
    const failure = this.readOutput(outputOf(data, value), false);
    this.notes.onLeg({ incomplete: value.status === "incomplete" });
    return failure;
  }

  /** An event that holds a checkpoint is hidden from the client, so the gateway must answer the checkpoint itself. */
  private readHidden(event: UpstreamEvent): Failure | undefined {
    this.response.keepHiddenOutput(event);
    const item = itemOf(event);
    return item && isCheckpoint(item.value) ? this.readCheckpoint(item) : undefined;
  }

  private readCheckpoint(checkpoint: Item): Failure | undefined {
    if (typeof checkpoint.value.id !== "string") {
      return { code: "upstream_invalid_response", message: "The upstream sent a checkpoint that has no id." };
    }
    this.noteResponsesFormat();
    this.log.tell({ type: "checkpoint_reached", text: checkpoint.text });
    this.soleTerminal = undefined;
    this.calls.settleAll();
    return undefined;
  }

  private readTerminal(event: UpstreamEvent): Failure | undefined {
    const output = outputOf(member(event.data, "response"), event.value.response);
    const failure = this.readOutput(output, this.isSole);
    const { isSole } = this;
    this.response.close(event, isSole);
    const incomplete =
      event.type === "response.incomplete" || asObject(event.value.response)?.status === "incomplete";
    this.notes.onLeg({ last: "terminal", incomplete });
    this.soleTerminal = isSole ? event.type : undefined;
    this.inLifecycle = false;
    if (!this.anyOpen) this.suspectedErrors.clear(0);
    if (this.state.leg.checkpoint) this.response.keepHiddenOutput(event);
    return failure;
  }

  /** `sole`: unless it holds a checkpoint, this response object is the run's whole answer. */
  private readOutput(output: Item[], sole: boolean): Failure | undefined {
    const checkpoint = output.findLast((item) => isCheckpoint(item.value));
    const by = sole && !checkpoint ? "answer" : "recap";
    this.listedOutput.apply(output, !this.inLifecycle, by, (finished) => this.record(finished));
    return checkpoint && this.readCheckpoint(checkpoint);
  }
}

function outputOf(text: string | undefined, response: unknown): Item[] {
  const values = asArray(asObject(response)?.output);
  return elements(member(text, "output")).map((text, at) => ({ text, value: asObject(values[at]) ?? {} }));
}
