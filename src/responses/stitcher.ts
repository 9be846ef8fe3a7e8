/**
 * Joins the item events of many legs into one stream, changing only what the seams would betray:
 * the response id, sequence numbers, output indexes and item ids. The events about the response
 * as a whole are in `lifecycle.ts`.
 */
import type { Ledger } from "../json/ledger.ts";
import { member, objectText, patch, Raw } from "../json/text.ts";
import { asNumber, asObject, asString } from "../json/value.ts";
import { chatChunkOf } from "./chat.ts";
import { DeltaTemplate } from "./delta-template.ts";
import {
  ARGUMENTS_DELTA,
  ARGUMENTS_DONE,
  type Dialect,
  ITEM_ADDED,
  ITEM_DONE,
  type Item,
  isKnownDetail,
  itemOf,
  PART_ADDED,
  PART_DONE,
  readEvent,
  readItem,
  TEXT_DELTA,
  TEXT_DONE,
  textOfMessage,
  typeOfItem,
  type UpstreamEvent,
} from "./events.ts";
import { Items, type OpenItem, type Stage } from "./items.ts";
import type { Outbox } from "./outbox.ts";
import type { Streamed } from "./recap.ts";
import { Scaffold } from "./scaffold.ts";
import { strictItem, strictPart } from "./strict.ts";

/** An item that the upstream finished, in the upstream's own words, with its place in the run. */
export interface Finished extends Item {
  index: number;
}

const STAGE_AFTER: Record<string, Stage> = {
  [PART_ADDED]: "added",
  [TEXT_DONE]: "text_done",
  [PART_DONE]: "done",
  [ARGUMENTS_DONE]: "done",
};

export class Stitcher {
  readonly items: Items;
  private readonly scaffold: Scaffold;
  private readonly strict: boolean;
  private template?: DeltaTemplate;

  constructor(
    ledger: Ledger,
    private readonly outbox: Outbox,
    private readonly runId: string,
    dialect: Dialect,
  ) {
    this.strict = dialect === "openai";
    this.items = new Items(ledger, dialect, runId);
    this.scaffold = new Scaffold(this.items, outbox, runId, dialect);
  }

  /** Handles a delta that is like the last one. If it is not, the caller goes on to `receive`. */
  receiveQuickly(data: string, name: string | undefined): boolean {
    if (this.template?.apply(data, name)) return true;
    this.template = undefined;
    return false;
  }

  /** `step` is the event's step as the client should see it. */
  receive(event: UpstreamEvent, step: number | undefined): Finished | undefined {
    if (event.type === undefined) return this.receiveForeign(event, step);
    const item = event.type === ITEM_ADDED || event.type === ITEM_DONE ? itemOf(event) : undefined;
    if (item && event.type === ITEM_DONE) return this.receiveDone(event, item, step);
    if (item) this.receiveAdded(event, item, step);
    else if (event.type === TEXT_DELTA && typeof event.value.delta === "string") {
      this.receiveText(event, step);
    } else this.receiveDetail(event, event.type, step);
    return undefined;
  }

  /** Adds a finished item of the gateway's own making. */
  insert(source: Item): number {
    const item = this.items.open(typeOfItem(source.value), undefined);
    this.items.update(item, { indexed: item.indexed || this.items.upstreamIndexes });
    const shown = this.shown(source, item.id);
    this.scaffold.sendDone(item, readItem(shown));
    this.items.close(item, shown);
    return item.index;
  }

  /**
   * The leg ended well, so a message that has only deltas is whole, and so is a call that has all its
   * arguments. Anything else open is not, nor is any item from the index `before` on.
   */
  finishOpen(before = Infinity): Finished[] {
    const isWhole = ({ type, parts }: OpenItem) =>
      type === "message" || (type === "function_call" && parts[0] === "done");
    const finished = this.items
      .allOpen()
      .flatMap((item) => (isWhole(item) && item.index < before ? this.finish(item) : []));
    this.cutOpen("discard");
    return finished;
  }

  /**
   * Closes every open item as `incomplete`. One that is discarded will be followed by other text,
   * so it gets a paragraph break, and stays out of the output so that nothing stands there twice.
   */
  cutOpen(fate: "discard" | "keep"): void {
    this.template = undefined;
    for (const item of this.items.allOpen()) this.scaffold.cut(item, fate);
  }

  openItems(): Streamed[] {
    return this.items.allOpen().map((item) => {
      const value = { ...readItem(this.scaffold.asSent(item)).value, id: item.upstreamId };
      return { index: item.index, value, open: true };
    });
  }

  /**
   * Finishes an item that only a response object tells whole: the one open at `index`, if given.
   * `quietly` is for a client that is about to get that very object.
   */
  finishFromRecap(source: Item, index: number | undefined, quietly: boolean): Finished {
    const event = readEvent(objectText({ type: ITEM_DONE, item: new Raw(source.text), id: this.runId }));
    const known = index === undefined ? undefined : this.items.openAt(index);
    const item = known ?? this.itemFinishedBy(event, source, undefined);
    const shown = this.shownWhenDone(item, source);
    const indexed = item.indexed || this.items.upstreamIndexes;
    if (this.strict) this.scaffold.leadUpTo(item, readItem(shown));
    // A sparse upstream's client needs no done event for a message that it has had whole.
    const had = !this.strict && known?.announced === undefined && known?.parts.length === 1;
    if (quietly || (had && this.items.textOf(item, 0).whole === textOfMessage(source.value)))
      this.outbox.urge();
    else
      this.forward(event, item, undefined, {
        item: new Raw(shown),
        output_index: indexed ? item.index : undefined,
      });
    this.items.close(item, shown);
    return { ...source, index: item.index };
  }

  /** A new version of the finished item at `index`, as the client is to see it. */
  reworded(index: number, source: Item): string {
    const knownAs = asString(readItem(this.items.finishedText(index) ?? "{}").value.id);
    const id = this.strict
      ? knownAs
      : this.items.idInLeg(asString(source.value.id), typeOfItem(source.value));
    return this.shown(source, id);
  }

  /** The output as it stands, half-streamed items included. */
  outputSoFar(): string[] {
    return this.items.output(
      this.items.allOpen().map((item) => [item.index, this.scaffold.asSent(item, "in_progress")]),
    );
  }

  private finish(item: OpenItem): Finished {
    this.template = undefined;
    const told = item.announced !== undefined;
    const shown = readItem(this.scaffold.asSent(item, told ? "completed" : undefined));
    if (told) this.scaffold.sendDone(item, shown);
    this.items.close(item, shown.text);
    this.outbox.urge();
    return { ...readItem(patch(shown.text, { id: item.upstreamId, status: undefined })), index: item.index };
  }

  private receiveAdded(event: UpstreamEvent, source: Item, step: number | undefined): void {
    const item = this.open(event, typeOfItem(source.value), asString(source.value.id), step);
    const shown = this.shown(source, item.id, "in_progress");
    // A strict client appends parts as they are announced, so it must start with none.
    const announced = this.strict && item.type === "message" ? patch(shown, { content: [] }) : shown;
    this.scaffold.noteAnnounced(item, announced);
    this.forward(event, item, step, { item: new Raw(announced) });
    if (item.type === "message") this.addText(item, textOfMessage(source.value));
  }

  private receiveDone(event: UpstreamEvent, source: Item, step: number | undefined): Finished {
    const item = this.itemFinishedBy(event, source, step);
    const shown = this.shownWhenDone(item, source);
    if (this.strict) this.scaffold.leadUpTo(item, readItem(shown));
    if (event.type || this.strict) {
      this.forward({ ...event, type: ITEM_DONE }, item, step, { item: new Raw(shown) });
    }
    this.items.close(item, shown);
    return { ...source, index: item.index };
  }

  private itemFinishedBy(event: UpstreamEvent, source: Item, step: number | undefined): OpenItem {
    const fragments = this.items.finishedBy(event, source);
    const item =
      fragments.pop() ?? this.open(event, typeOfItem(source.value), asString(source.value.id), step);
    for (const fragment of fragments) {
      if (this.strict) {
        this.scaffold.sendDone(fragment, readItem(this.scaffold.asSent(fragment, "incomplete")));
      }
      this.items.close(fragment);
    }
    return item;
  }

  private shownWhenDone(item: OpenItem, source: Item): string {
    const id = this.strict
      ? item.id
      : this.items.idInLeg(asString(source.value.id), typeOfItem(source.value));
    return this.shown(source, id);
  }

  private receiveText(event: UpstreamEvent, step: number | undefined): void {
    const known = this.items.find(event, true);
    // Agents send empty deltas while they build a tool call. No message ever comes of those.
    if (!known && event.value.delta === "" && event.value.output_index === undefined) {
      this.forward(event, undefined, step);
      return;
    }
    const item = known ?? this.open(event, "message", asString(event.value.item_id), step);
    const part = partOf(event, item);
    if (item.parts[part] === undefined) this.outbox.urge();
    this.scaffold.openPart(item, part);
    const text = this.items.textOf(item, part);
    text.append(event.value.delta as string);
    const rewritten = this.rewrite(event, item, step, this.place(item, part));
    this.outbox.extend(this.outbox.unnumbered(TEXT_DELTA, rewritten));
    // An upstream's own numbering changes every event, so a template would never match.
    // After an empty delta, the next must take the general path, which notes that the work goes on.
    if (!("sequence_number" in event.value) && event.value.delta !== "") {
      this.template = new DeltaTemplate(event, rewritten, text, this.outbox);
    }
  }

  /** Any other event within an item: content parts, annotations, arguments, reasoning. */
  private receiveDetail(event: UpstreamEvent, type: string, step: number | undefined): void {
    if (this.strict && !isKnownDetail(type)) return;
    const itemId = asString(event.value.item_id);
    const opensMessage = type === PART_ADDED || (type === TEXT_DONE && !this.items.finishedInLeg(itemId));
    const item =
      this.items.find(event, true) ??
      this.items.find(event, false) ??
      (opensMessage ? this.open(event, "message", itemId, step) : undefined);
    if (!item) {
      this.forward(event, undefined, step);
      return;
    }
    const part = partOf(event, item);
    let changes: Record<string, unknown> = this.strict ? { item_id: item.id } : {};
    if (item.type === "message" && this.strict) {
      if (type === PART_ADDED) this.scaffold.announce(item);
      else this.scaffold.openPart(item, part);
      const partText = member(event.data, "part");
      changes = { ...this.place(item, part), part: partText && new Raw(strictPart(partText)) };
    }
    const stage = STAGE_AFTER[type];
    if (stage && stage !== "added") {
      const { text, arguments: args, part: closed } = event.value;
      this.scaffold.catchUp(item, part, asString(text ?? args ?? asObject(closed)?.text), !this.strict);
    }
    if (stage) this.items.setStage(item, part, stage);
    if (type === ARGUMENTS_DELTA) this.items.textOf(item, 0).append(asString(event.value.delta) ?? "");
    if (!type.endsWith(".delta")) this.outbox.urge();
    this.outbox.extend(this.outbox.unnumbered(type, this.rewrite(event, item, step, changes)));
  }

  /** What can be understood of these is also kept as output, since a reply without a stream has nothing else. */
  private receiveForeign(event: UpstreamEvent, step: number | undefined): Finished | undefined {
    if (!this.strict) this.outbox.relay(this.withoutRivalNumber(event), event.name);
    const untyped = event.value.type === undefined && itemOf(event);
    if (untyped) return this.receiveDone(event, untyped, step);
    const chunk = chatChunkOf(event.value);
    if (!chunk) return undefined;
    const known = this.items.find(event, true);
    const sent = known && chunk.isWhole ? this.items.textOf(known, 0).whole : "";
    const text = chunk.text.startsWith(sent) ? chunk.text.slice(sent.length) : "";
    const item = known ?? (text ? this.open(event, "message", undefined, step) : undefined);
    if (item) this.addText(item, text);
    return item && chunk.finishReason ? this.finish(item) : undefined;
  }

  /** OpenAI numbers its keep-alives. Among the run's own numbers, one would name two events. */
  private withoutRivalNumber({ data, value }: UpstreamEvent): string {
    const rival = "sequence_number" in value && this.outbox.cursor >= 0;
    return rival ? patch(data, { sequence_number: undefined }) : data;
  }

  /** Text that came in something other than a delta. Only a strict client needs it told again. */
  private addText(item: OpenItem, text: string): void {
    if (text === "") return;
    this.scaffold.openPart(item, 0);
    if (this.strict) this.scaffold.appendText(item, 0, text);
    else this.items.textOf(item, 0).append(text);
  }

  private open(event: UpstreamEvent, type: string, upstreamId: string | undefined, step: number | undefined) {
    if (type === "message" && this.items.breakDue) this.scaffold.sendParagraphBreak(step);
    const item = this.items.open(type, upstreamId, asNumber(event.value.output_index));
    this.items.update(item, { step });
    return item;
  }

  private shown(source: Item, id: string | undefined, status?: string): string {
    if (this.strict) return strictItem(source, id, status);
    return id === undefined || id === source.value.id ? source.text : patch(source.text, { id });
  }

  private place(item: OpenItem, part: number): Record<string, unknown> {
    return this.strict ? { item_id: item.id, content_index: part } : {};
  }

  private forward(
    event: UpstreamEvent,
    item: OpenItem | undefined,
    step: number | undefined,
    changes = {},
  ): void {
    // Strict clients throw on an event that they cannot place.
    if (this.strict && !item) return;
    this.outbox.send(event.type as string, this.rewrite(event, item, step, changes));
  }

  private rewrite(event: UpstreamEvent, item: OpenItem | undefined, step: number | undefined, extra: object) {
    const { value } = event;
    const changes: Record<string, unknown> = { ...envelopeChanges(event, this.runId), ...extra };
    const upstreamIndex = asNumber(value.output_index);
    if (step !== undefined && step !== value.step) changes.step = step;
    if (item && (this.strict || upstreamIndex !== undefined)) changes.output_index = item.index;
    else if (upstreamIndex !== undefined) {
      changes.output_index = this.items.clientIndex(upstreamIndex) ?? upstreamIndex;
    }
    if (!this.strict && typeof value.item_id === "string") {
      changes.item_id = this.items.idInLeg(value.item_id);
    }
    if (this.strict && value.error === null) changes.error = undefined;
    return patch(event.data, changes);
  }
}

/** What every forwarded event needs: the run's id for the leg's, and room for the run's numbering. */
export function envelopeChanges({ value }: UpstreamEvent, runId: string): Record<string, unknown> {
  const changes: Record<string, unknown> = { sequence_number: undefined };
  if (typeof value.id === "string") changes.id = runId;
  if (typeof value.response_id === "string") changes.response_id = runId;
  return changes;
}

/** Parts are numbered without gaps, whatever number the upstream gives. */
function partOf(event: UpstreamEvent, item: OpenItem): number {
  const part = Math.trunc(asNumber(event.value.content_index) ?? 0);
  return Math.max(0, Math.min(part, item.parts.length));
}
