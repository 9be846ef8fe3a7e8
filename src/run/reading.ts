/** Reads a leg's events into the client's stream and the upstream's history, and judges how it ended. */
import type { Failure } from "../errors.ts";
import type { Ledger } from "../json/ledger.ts";
import { member, objectText, Raw } from "../json/text.ts";
import { asNumber, asObject, asString } from "../json/value.ts";
import {
  ITEM_DONE,
  type Item,
  isOpening,
  isTerminal,
  itemOf,
  readEvent,
  typeOfItem,
  type UpstreamEvent,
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
export type Stop = "done" | "body_ended" | "reset" | "silence" | "gateway_error" | "takeover" | "handover";

export type Verdict = "checkpoint" | "finished" | "interrupted";

/** What the current leg has shown. A successor must judge the leg from this alone. */
interface Seen {
  checkpoint?: string;
  finishedItems: number;
  itemsBefore: number;
  /** The last event that said anything about the work was this. */
  last?: "message" | "terminal" | "other";
  /** Set if the leg's terminal event was `response.incomplete`. */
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
    if (failure) return failure;
    this.noteIds(event);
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
    return undefined;
  }

  /** Reads a response object as if it had come as a stream. */
  readWhole(body: string): Failure | undefined {
    const incomplete = member(body, "status") === '"incomplete"';
    const type = incomplete ? "response.incomplete" : "response.completed";
    const riding = member(body, "databricks_output");
    const terminal = objectText({
      type,
      response: new Raw(body),
      databricks_output: riding && new Raw(riding),
    });
    return this.read(readEvent(terminal), undefined);
  }

  judge(stop: Stop): Verdict {
    const { transcript, stitcher } = this.parts;
    const { checkpoint, last } = this.state.seen;
    if (transcript.awaitsApproval) return "finished";
    if (checkpoint !== undefined) return "checkpoint";
    if (stop === "done") return "finished";
    if (last === "terminal" && !stitcher.items.anyOpen && stop === "silence") return "finished";
    if (stop !== "body_ended") return "interrupted";
    if (last === "terminal") return "finished";
    // An upstream that has sent `[DONE]` before would send it now, had it reached its end.
    const atRest = last === "message" && !stitcher.items.anyOpen && !transcript.anyUnsettled;
    return atRest && !this.state.sendsDone ? "finished" : "interrupted";
  }

  noteDone(): void {
    this.state.sendsDone = true;
  }

  finishOpen(): void {
    for (const finished of this.parts.stitcher.finishOpen()) this.record(finished, undefined);
  }

  private record(finished: Finished, step: number | undefined): void {
    this.parts.transcript.add(finished, finished.index, step ?? this.steps.highest);
    this.state.seen.finishedItems++;
    this.state.seen.last = typeOfItem(finished.value) === "message" ? "message" : "other";
  }

  private readHidden(event: UpstreamEvent): Failure | undefined {
    this.keepHiddenOutput(event);
    const item = event.type === ITEM_DONE ? itemOf(event) : undefined;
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
    const { stitcher, lifecycle } = this.parts;
    const output = outputOf(member(event.data, "response"));
    const items = output.filter((item) => !isContinuation(item.value));

    // Some items are only ever told here. Ids cannot be trusted, so the count must agree as well.
    const untold = items.length - (stitcher.items.count - this.state.seen.itemsBefore);
    const unknown = items.filter((item) => !stitcher.items.seenInLeg(asString(item.value.id) ?? ""));
    for (const item of untold > 0 ? unknown.slice(-untold) : []) {
      const done = readEvent(objectText({ type: ITEM_DONE, item: new Raw(item.text), id: this.upstreamId }));
      this.record(stitcher.receive(done, undefined) as Finished, undefined);
    }

    lifecycle.receiveTerminal(event);
    Object.assign(this.state.seen, { last: "terminal", incomplete: event.type === "response.incomplete" });
    const checkpoint = output.findLast((item) => isCheckpoint(item.value));
    const failure = checkpoint && this.readCheckpoint(checkpoint);
    if (this.state.seen.checkpoint !== undefined) this.keepHiddenOutput(event);
    return failure;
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
