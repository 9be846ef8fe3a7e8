/** Reads a leg's events into the client's stream and the upstream's history, and judges how it ended. */
import type { Failure } from "../errors.ts";
import type { Ledger } from "../json/ledger.ts";
import { member, objectText, patch, Raw } from "../json/text.ts";
import { asNumber, asObject, asString, type JsonObject } from "../json/value.ts";
import {
  ITEM_DONE,
  type Item,
  isOpening,
  isTerminal,
  itemOf,
  readEvent,
  textOfMessage,
  typeOfItem,
  type UpstreamEvent,
  withoutFootnotes,
} from "../responses/events.ts";
import type { Lifecycle } from "../responses/lifecycle.ts";
import type { Outbox } from "../responses/outbox.ts";
import type { Finished, Stitcher } from "../responses/stitcher.ts";
import { CheckpointFilter, isCheckpoint, isContinuation, outputOf } from "../supervisor/checkpoint.ts";
import { errorInStream } from "../supervisor/error-forms.ts";
import { Steps } from "../supervisor/steps.ts";
import type { Transcript } from "../supervisor/transcript.ts";
import type { Timeline } from "./timeline.ts";

/** Why no more of a leg will be read. */
export type Stop =
  "done" | "body_ended" | "reset" | "silence" | "status_502" | "status_504" | "takeover" | "handover";

/** `cut_after_approval`: the run ends for the client to answer, but what was under way is not whole. */
export type Verdict = "checkpoint" | "finished" | "cut_after_approval" | "interrupted";

/** What the current leg has shown. A successor must judge the leg from this alone. */
interface Seen {
  checkpoint?: string;
  finishedItems: number;
  /** How many items the run had when the current lifecycle began. */
  itemsBefore: number;
  /** The last event that said anything about the work was this. */
  last?: "message" | "terminal" | "other";
  /** Whether it has had only events that are not the Responses API's. Unset before the first. */
  foreign?: boolean;
  /** Set if the upstream called the response incomplete. */
  incomplete?: boolean;
}

interface Parts {
  outbox: Outbox;
  stitcher: Stitcher;
  lifecycle: Lifecycle;
  transcript: Transcript;
  timeline: Timeline;
}

export class Reading {
  private readonly state: { seen: Seen; sendsDone: boolean; upstreamId?: string };
  private readonly steps: Steps;
  private filter = new CheckpointFilter();
  private readonly told = new Set<string>();

  constructor(
    ledger: Ledger,
    private readonly parts: Parts,
  ) {
    this.state = ledger.record("reading", { seen: { finishedItems: 0, itemsBefore: 0 }, sendsDone: false });
    this.steps = new Steps(ledger);
  }

  get seen(): Readonly<Seen> {
    return this.state.seen;
  }

  get upstreamId(): string | undefined {
    return this.state.upstreamId;
  }

  startLeg(): void {
    const { stitcher, lifecycle } = this.parts;
    this.state.seen = { finishedItems: 0, itemsBefore: stitcher.items.count };
    this.filter = new CheckpointFilter();
    this.told.clear();
    this.steps.startLeg();
    stitcher.items.startLeg();
    lifecycle.startLeg();
  }

  /** Takes note of an event's step before the event itself is read, since that may settle a call. */
  stepOf(event: UpstreamEvent): number | undefined {
    const upstreamStep = asNumber(event.value.step);
    if (upstreamStep === undefined || isContinuation(asObject(event.value.item))) return undefined;
    const before = this.steps.highest;
    const step = this.steps.place(upstreamStep);
    if (before !== undefined && step > before) this.parts.transcript.settleBefore(step);
    return step;
  }

  /** Returns the failure that the event reports, if any. */
  read(event: UpstreamEvent, step: number | undefined): Failure | undefined {
    const { outbox, stitcher, lifecycle } = this.parts;
    const failure = errorInStream(event);
    if (failure) {
      // The item that an error rides on is finished all the same.
      if (event.type === ITEM_DONE && event.value.databricks_output) {
        this.read(readEvent(patch(event.data, { databricks_output: undefined })), step);
      }
      return failure;
    }
    this.noteIds(event);
    this.state.seen.foreign = this.state.seen.foreign !== false && event.type === undefined;
    if (event.name !== undefined && event.type !== undefined) outbox.nameFrames();

    if (this.filter.hides(event)) return this.readHidden(event);
    lifecycle.keepRiders(event);
    if (isTerminal(event.type)) return this.readTerminal(event);
    if (isOpening(event.type)) {
      this.state.seen.last = "other";
      if (event.type === "response.created") stitcher.items.startLifecycle();
      lifecycle.receiveOpening(event, stitcher.items.count > 0);
      return undefined;
    }
    const finished = stitcher.receive(event, step);
    if (finished) this.record(finished, step);
    else if (stitcher.items.anyOpen) this.state.seen.last = "other";
    const isResponse = event.type === undefined && Array.isArray(event.value.output);
    return isResponse ? this.readOutput(event.data) : undefined;
  }

  /** Reads a response object as if it had come as a stream. */
  readWhole(body: string): Failure | undefined {
    const riding = member(body, "databricks_output");
    const terminal = objectText({
      type: "response.completed",
      response: new Raw(body),
      databricks_output: riding && new Raw(riding),
    });
    return this.read(readEvent(terminal), undefined);
  }

  judge(stop: Stop): Verdict {
    const { transcript, stitcher } = this.parts;
    const { checkpoint, last, incomplete, foreign } = this.state.seen;
    const ended = stop === "done" || stop === "body_ended";
    if (transcript.awaitsApproval) {
      return ended || checkpoint !== undefined ? "finished" : "cut_after_approval";
    }
    if (checkpoint !== undefined) return "checkpoint";
    if (stop === "done") return "finished";
    if (last === "terminal" && (ended || stop === "silence" || incomplete)) return "finished";
    // An upstream that has sent `[DONE]` before would send it now, had it reached its end.
    if (!ended || this.state.sendsDone) return "interrupted";
    const atRest = last === "message" && !stitcher.items.anyOpen;
    // Of events in another format, nothing but the body's proper end can say that they are over.
    return (atRest || foreign) && !transcript.anyUnsettled ? "finished" : "interrupted";
  }

  noteDone(): void {
    this.state.sendsDone = true;
  }

  finishOpen(): void {
    for (const finished of this.parts.stitcher.finishOpen()) this.record(finished, undefined);
  }

  private record(finished: Finished, step: number | undefined): void {
    this.parts.transcript.add(finished, finished.index, step ?? this.steps.highest);
    this.told.add(gistOf(finished.value));
    this.state.seen.finishedItems++;
    this.state.seen.last = typeOfItem(finished.value) === "message" ? "message" : "other";
  }

  private readHidden(event: UpstreamEvent): Failure | undefined {
    this.keepHiddenOutput(event);
    // Whatever event tells of a checkpoint, one that is hidden must also be answered.
    const item = itemOf(event);
    return item && isCheckpoint(item.value) ? this.readCheckpoint(item) : undefined;
  }

  private readCheckpoint(checkpoint: Item): Failure | undefined {
    if (typeof checkpoint.value.id !== "string") {
      return { code: "upstream_invalid_response", message: "The upstream sent a checkpoint that has no id." };
    }
    this.state.seen.checkpoint = checkpoint.text;
    this.parts.transcript.settleAll();
    this.parts.outbox.urge();
    return undefined;
  }

  private readTerminal(event: UpstreamEvent): Failure | undefined {
    const failure = this.readOutput(member(event.data, "response"));
    this.parts.lifecycle.receiveTerminal(event);
    const incomplete =
      event.type === "response.incomplete" || asObject(event.value.response)?.status === "incomplete";
    Object.assign(this.state.seen, { last: "terminal", incomplete });
    if (this.state.seen.checkpoint !== undefined) this.keepHiddenOutput(event);
    return failure;
  }

  /** A response object mostly repeats what was streamed, but some items are only ever told there. */
  private readOutput(response: string | undefined): Failure | undefined {
    const { stitcher } = this.parts;
    const output = outputOf(response);
    const items = output.filter((item) => !isContinuation(item.value));
    const recaps = items.length === stitcher.items.count - this.state.seen.itemsBefore;
    const streaming = new Set(stitcher.openItems().map(gistOf));
    const untold = items.filter(
      ({ value }) => !this.told.has(gistOf(value)) && !streaming.has(gistOf(value)),
    );
    // A recap may reword an item, and its id then tells that it is the same one.
    const reworded = ({ value }: Item) => recaps && stitcher.items.finishedInLeg(asString(value.id));
    for (const item of untold.filter((one) => !reworded(one))) {
      const done = readEvent(objectText({ type: ITEM_DONE, item: new Raw(item.text), id: this.upstreamId }));
      this.record(stitcher.receive(done, undefined) as Finished, undefined);
    }
    this.state.seen.itemsBefore = stitcher.items.count;
    const checkpoint = output.findLast((item) => isCheckpoint(item.value));
    return checkpoint && this.readCheckpoint(checkpoint);
  }

  private keepHiddenOutput(event: UpstreamEvent): void {
    if (event.value.databricks_output == null) return;
    this.parts.timeline.keepHiddenOutput(member(event.data, "databricks_output") as string);
  }

  private noteIds({ value, type }: UpstreamEvent): void {
    if (type === undefined) return;
    this.state.upstreamId =
      asString(asObject(value.response)?.id) ?? asString(value.id) ?? this.state.upstreamId;
    const requestId = asString(asObject(value.databricks_output)?.databricks_request_id);
    if (requestId) this.parts.timeline.updateLeg({ requestId });
  }
}

/** Enough of an item to know it again, where its id cannot be trusted. */
function gistOf(item: JsonObject): string {
  const text = withoutFootnotes(textOfMessage(item)).trim();
  const kind = typeOfItem(item);
  return `${kind} ${kind === "message" ? "" : (item.call_id ?? item.id)} ${text.length} ${text.slice(0, 64)}`;
}
