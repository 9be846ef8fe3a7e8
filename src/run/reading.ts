/** Reads a leg's events into the client's stream and the upstream's history, and gathers the evidence of how it ended. */
import type { Failure } from "../errors.ts";
import type { Ledger } from "../json/ledger.ts";
import { member, objectText, patch, Raw } from "../json/text.ts";
import { asNumber, asObject, asString } from "../json/value.ts";
import { chatChunkOf } from "../responses/chat.ts";
import {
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
} from "../responses/events.ts";
import type { Lifecycle } from "../responses/lifecycle.ts";
import type { Outbox } from "../responses/outbox.ts";
import type { Finished, Stitcher } from "../responses/stitcher.ts";
import { isKeepAlive } from "../responses/unfamiliar.ts";
import { CheckpointFilter, isCheckpoint, isContinuation, outputOf } from "../supervisor/checkpoint.ts";
import { errorInStream, errorInText } from "../supervisor/error-forms.ts";
import { Steps } from "../supervisor/steps.ts";
import type { Transcript } from "../supervisor/transcript.ts";
import { Doubts, type Setback, type Setting, weighStrayLine } from "./doubts.ts";
import { Recapping } from "./recapping.ts";
import { type RunSpec, relaysAll } from "./spec.ts";
import type { Timeline } from "./timeline.ts";
import { type Evidence, endsProperly, judge, type Stop, type Verdict } from "./verdict.ts";

/** What the current leg has shown. A successor must judge the leg from this alone. */
interface Seen {
  checkpoint?: string;
  /** How many items the run had at the checkpoint. */
  itemsAtCheckpoint?: number;
  finishedItems: number;
  last?: Evidence["last"];
  /** Set if the upstream called the response incomplete. */
  incomplete?: boolean;
  /** Whether it has brought an answer in another format, and the run has had no Responses event. */
  foreign?: boolean;
}

/** The rest of what it has shown. This only bears on a leg that is read to its end, so it is not stored. */
interface Noticed {
  /** Any event but a keep-alive. */
  anything?: boolean;
  lifecycles: number;
  inLifecycle?: boolean;
  /** The terminal event of a first leg's first lifecycle, for as long as nothing has followed it. */
  soleTerminal?: UpstreamEvent;
  /** Whether the last finished item came with `databricks_output`, which only a response's last does. */
  signedOff?: boolean;
  /** An error that is held back for the terminal event, which has the leg's usage. */
  error?: Failure;
}

interface Parts {
  outbox: Outbox;
  stitcher: Stitcher;
  lifecycle: Lifecycle;
  transcript: Transcript;
  timeline: Timeline;
}

export class Reading {
  private readonly state: { seen: Seen; sendsDone: boolean; speaksResponses?: boolean; upstreamId?: string };
  private readonly steps: Steps;
  private leg: Noticed = { lifecycles: 0 };
  private filter = new CheckpointFilter();
  private recapping: Recapping;
  doubts: Doubts;

  constructor(
    ledger: Ledger,
    private readonly spec: RunSpec,
    private readonly parts: Parts,
  ) {
    this.state = ledger.record("reading", { seen: { finishedItems: 0 }, sendsDone: false });
    this.steps = new Steps(ledger);
    this.recapping = new Recapping(parts.stitcher, parts.transcript);
    this.doubts = new Doubts(relaysAll(spec));
  }

  get seen(): Readonly<Seen> {
    return this.state.seen;
  }

  get noticed(): Readonly<Noticed> {
    return this.leg;
  }

  get upstreamId(): string | undefined {
    return this.state.upstreamId;
  }

  startLeg(): void {
    const { stitcher, lifecycle, transcript } = this.parts;
    this.state.seen = { finishedItems: 0 };
    this.leg = { lifecycles: 0 };
    this.filter = new CheckpointFilter();
    this.recapping = new Recapping(stitcher, transcript);
    this.doubts = new Doubts(relaysAll(this.spec));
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

  read(event: UpstreamEvent, step: number | undefined): Setback | undefined {
    const { outbox, stitcher, lifecycle } = this.parts;
    const failure = errorInStream(event) ?? this.leg.error;
    if (failure) return this.readError(event, failure, step);
    if (isMalformed(event)) return "unreadable";
    if (isKeepAlive(event)) {
      // One that is no JSON would only make clients throw.
      if (!event.unparsed) stitcher.receive(event, step);
      return undefined;
    }
    this.leg.anything = true;
    this.noteIds(event);
    if (event.type !== undefined) this.noteResponsesFormat();
    if (event.name !== undefined && event.type !== undefined) outbox.nameFrames();

    if (this.filter.hides(event)) return this.readHidden(event);
    lifecycle.keepRiders(event);
    if (isTerminal(event.type)) return this.readTerminal(event);
    if (isOpening(event.type)) return this.readOpening(event);
    const setback = this.weigh(event);
    // Text that is let pass among Responses events would only make their clients throw.
    if (setback || (event.unparsed && this.state.speaksResponses)) return setback;
    const finished = stitcher.receive(event, step);
    if (finished) this.record(finished, step);
    else if (stitcher.items.anyOpen && (event.type !== undefined || chatChunkOf(event.value)))
      this.noteWork("other");
    this.leg.signedOff = event.value.databricks_output != null || (this.leg.signedOff && !finished);
    return undefined;
  }

  readStrayLine(line: string): Setback | undefined {
    return this.isTrailer(line) ? undefined : weighStrayLine(line);
  }

  /** Reads a response object as if it had come as a stream. */
  readWhole(body: string): Setback | undefined {
    const riding = member(body, "databricks_output");
    const terminal = objectText({
      type: "response.completed",
      response: new Raw(body),
      databricks_output: riding && new Raw(riding),
    });
    return this.read(readEvent(terminal), undefined);
  }

  judge(stop: Stop): Verdict | Failure {
    const { transcript, stitcher } = this.parts;
    const { checkpoint, last, incomplete = false, foreign = false } = this.state.seen;
    const { error, inLifecycle = false, signedOff } = this.leg;
    const { standing: doubt, awaitsFinishReason } = this.doubts;
    if (error) return error;
    if (doubt && checkpoint === undefined && endsProperly(stop)) return doubt;
    // Only a Supervisor numbers its steps, and its silence at the end of a message says nothing.
    const isSupervisor = this.steps.highest !== undefined;
    return judge(stop, {
      atCheckpoint: checkpoint !== undefined,
      awaitsApproval: transcript.awaitsApproval,
      last,
      incomplete,
      openItems: stitcher.items.allOpen().map(({ type }) => type),
      anyUnsettled: transcript.anyUnsettled,
      inLifecycle,
      owesWork: transcript.endsInCheckpoint,
      owesEnding: this.state.sendsDone || (isSupervisor && !signedOff) || awaitsFinishReason,
      foreign,
    });
  }

  noteDone(): void {
    this.state.sendsDone = true;
  }

  /** A checkpoint vouches for the messages before it. One that began after it needs the leg's proper end. */
  finishOpen(stop?: Stop): void {
    const before = stop && endsProperly(stop) ? undefined : this.state.seen.itemsAtCheckpoint;
    for (const finished of this.parts.stitcher.finishOpen(before)) this.keep(finished, undefined);
  }

  private record(finished: Finished, step: number | undefined): void {
    this.keep(finished, step);
    this.noteWork(typeOfItem(finished.value) === "message" ? "message" : "other");
    this.state.seen.incomplete = finished.value.status === "incomplete";
    this.doubts.dispel(finished.index);
  }

  private keep(finished: Finished, step: number | undefined): void {
    this.parts.transcript.add(finished, finished.index, step ?? this.steps.highest);
    this.recapping.noteFinished(finished);
    this.state.seen.finishedItems++;
  }

  private noteWork(last: "message" | "other"): void {
    this.state.seen.last = last;
    this.leg.soleTerminal = undefined;
  }

  private noteResponsesFormat(): void {
    this.state.speaksResponses = true;
    this.state.seen.foreign = false;
  }

  private get inFirstLifecycle(): boolean {
    const { inLifecycle = false, lifecycles } = this.leg;
    return inLifecycle && lifecycles === 1 && this.parts.timeline.counts.legs === 1;
  }

  private readError(event: UpstreamEvent, failure: Failure, step: number | undefined): Failure | undefined {
    const { lifecycle } = this.parts;
    const held = this.leg.error;
    if (isTerminal(event.type) || event.type === "response.failed") {
      const sole = this.inFirstLifecycle && event.type === "response.failed" && !this.state.seen.checkpoint;
      this.leg.soleTerminal = sole ? event : undefined;
      lifecycle.receiveTerminal(event);
      return held ?? failure;
    }
    this.leg.soleTerminal = undefined;
    lifecycle.countUsage(asObject(event.value.response) ?? event.value);
    // The item that an error rides on is finished all the same.
    if (!held && event.type === ITEM_DONE && event.value.databricks_output) {
      this.read(readEvent(patch(event.data, { databricks_output: undefined })), step);
    }
    if (held || !this.leg.inLifecycle) return held ?? failure;
    this.leg.error = failure;
    return undefined;
  }

  private readOpening(event: UpstreamEvent): undefined {
    const { stitcher, lifecycle } = this.parts;
    const { seen } = this.state;
    const created = event.type === "response.created";
    if (created) {
      stitcher.items.startLifecycle();
      this.leg.lifecycles++;
      this.leg.inLifecycle = true;
    }
    if (created || seen.last === "terminal") seen.last = stitcher.items.anyOpen ? "other" : undefined;
    this.leg.soleTerminal = undefined;
    const anyItems = stitcher.items.count > 0;
    lifecycle.receiveOpening(event, anyItems, this.inFirstLifecycle && !(created && anyItems));
  }

  private weigh(event: UpstreamEvent): Setback | undefined {
    const { doubts, state } = this;
    const { anyOpen: inItem, count: items } = this.parts.stitcher.items;
    const setting: Setting = { speaksResponses: state.speaksResponses === true, inItem, items };
    const chunk = chatChunkOf(event.value);
    const bringsWork = chunk || event.type === TEXT_DELTA || Array.isArray(event.value.output);
    if (!bringsWork && this.isTrailer(event.unparsed ? event.data : "")) return undefined;
    if (event.type !== undefined) return doubts.weighDetail(event, event.type, setting);
    let setback: Setback | undefined;
    if (event.unparsed) setback = doubts.weighText(event.data, setting);
    else if (Array.isArray(event.value.output)) setback = this.readResponseObject(event);
    else if (chunk) setback = doubts.weighChat(chunk);
    else if (event.value.type !== undefined || !event.value.item)
      setback = doubts.weighObject(event, setting);
    state.seen.foreign = doubts.anyForeign && !state.speaksResponses;
    return setback;
  }

  /** After a terminal event, only what is a plain error or could be half an event is worth a doubt. */
  private isTrailer(text: string): boolean {
    return this.state.seen.last === "terminal" && !text.includes("{") && !errorInText(text);
  }

  private readResponseObject({ data, value }: UpstreamEvent): Failure | undefined {
    if (!isFinal(value)) return undefined;
    this.doubts.anyForeign = true;
    this.parts.lifecycle.countUsage(value);
    const failure = this.readOutput(data, false);
    this.state.seen.incomplete = value.status === "incomplete";
    return failure;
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
    this.noteResponsesFormat();
    this.state.seen.checkpoint = checkpoint.text;
    this.state.seen.itemsAtCheckpoint ??= this.parts.stitcher.items.count;
    this.leg.soleTerminal = undefined;
    this.parts.transcript.settleAll();
    this.parts.outbox.urge();
    return undefined;
  }

  private readTerminal(event: UpstreamEvent): Failure | undefined {
    const { seen } = this.state;
    const sole = this.inFirstLifecycle && seen.checkpoint === undefined;
    const failure = this.readOutput(member(event.data, "response"), sole);
    this.parts.lifecycle.receiveTerminal(event);
    seen.last = "terminal";
    seen.incomplete =
      event.type === "response.incomplete" || asObject(event.value.response)?.status === "incomplete";
    const soleTerminal = sole && seen.checkpoint === undefined ? event : undefined;
    Object.assign(this.leg, { inLifecycle: false, soleTerminal });
    if (!this.parts.stitcher.items.anyOpen) this.doubts.dispel(0);
    if (seen.checkpoint !== undefined) this.keepHiddenOutput(event);
    return failure;
  }

  /** `sole`: unless it holds a checkpoint, this response object is the run's whole answer. */
  private readOutput(response: string | undefined, sole: boolean): Failure | undefined {
    const { stitcher } = this.parts;
    const output = outputOf(response);
    const checkpoint = output.findLast((item) => isCheckpoint(item.value));
    const quietly = sole && !checkpoint && this.spec.dialect === "upstream";
    this.recapping.apply(output, !this.leg.inLifecycle, (item, openAt) => {
      const finished = stitcher.finishFromRecap(item, openAt, quietly);
      this.record(finished, undefined);
      return finished.index;
    });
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
