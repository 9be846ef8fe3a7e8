/** Turns one leg's events about items into facts. */
import { escaped, patch } from "../../core/json/text.ts";
import { asNumber, asObject, asString } from "../../core/json/value.ts";
import type { ItemFinished, Stage } from "../../core/log/format.ts";
import type { OpenItem, Output } from "../../core/log/output.ts";
import type { RunLog } from "../../core/log/recorder.ts";
import {
  ARGUMENTS_DELTA,
  ARGUMENTS_DONE,
  addedOrDoneItem,
  ITEM_DONE,
  type Item,
  isKnownDetail,
  itemOf,
  itemSoFar,
  PART_ADDED,
  PART_DONE,
  readItem,
  TEXT_DELTA,
  TEXT_DONE,
  textOfMessage,
  typeOfItem,
  type UpstreamEvent,
} from "../responses-format/events.ts";
import { ItemRecorder, type StoredForm } from "../responses-format/item-recorder.ts";
import { chatChunkOf } from "./chat.ts";
import { ItemFinder } from "./item-finder.ts";
import type { Notes } from "./notes.ts";

/** A finished item as the upstream wrote it, with its index in the log. */
export interface Finished extends Item {
  index: number;
}

/** An event, with its step as the client should see it. */
export interface PlacedEvent extends UpstreamEvent {
  step?: number;
}

const STAGE_AFTER: Record<string, Stage> = {
  [PART_ADDED]: "added",
  [TEXT_DONE]: "text_done",
  [PART_DONE]: "done",
  [ARGUMENTS_DONE]: "done",
};

const NO_EVENT: PlacedEvent = { data: "{}", value: {} };

export class ItemEvents {
  readonly finder: ItemFinder;
  readonly recorder: ItemRecorder;
  private readonly output: Output;

  constructor(
    private readonly log: RunLog,
    private readonly notes: Notes,
  ) {
    this.output = log.state.output;
    this.finder = new ItemFinder(this.output);
    this.recorder = new ItemRecorder(log);
  }

  read(event: PlacedEvent): Finished | undefined {
    if (event.type === undefined) return this.readOtherFormat(event);
    const item = addedOrDoneItem(event);
    if (item && event.type === ITEM_DONE) return this.readDone(event, item);
    if (item) this.readAdded(event, item);
    else if (event.type === TEXT_DELTA && typeof event.value.delta === "string") this.readText(event);
    else this.readDetail(event, event.type);
    return undefined;
  }

  /** Adds a finished item of the gateway's own making. */
  insert(source: Item): void {
    this.finish(this.open(NO_EVENT, typeOfItem(source.value), undefined), source, "gateway");
  }

  /**
   * Called when the leg has ended well. Finishes open messages, and calls that have all their arguments.
   * Discards every other open item, and every item from the index `before` on.
   */
  finishOpen(before = Infinity): Finished[] {
    const isWhole = ({ type, parts }: OpenItem) =>
      type === "message" || (type === "function_call" && parts[0]?.stage === "done");
    const whole = [...this.output.open.values()].filter((item) => isWhole(item) && item.index < before);
    const finished = whole.map((item) => this.finish(item, this.soFar(item), "leg_end"));
    this.recorder.cut("discard");
    return finished;
  }

  /** Finishes an item that only a response object has in full. `index` is that of its open item, if known. */
  finishFromListing(source: Item, index: number | undefined, by: "recap" | "answer"): Finished {
    const item = this.output.open.get(index ?? -1) ?? this.itemFinishedBy(NO_EVENT, source);
    return this.finish(item, source, by);
  }

  private finish(item: OpenItem, source: Item, by: ItemFinished["by"], stored?: StoredForm): Finished {
    this.recorder.finish(item, source.text, by, stored);
    return { ...source, index: item.index };
  }

  soFar(item: OpenItem): Item {
    return readItem(itemSoFar(item, this.output.textsOf(item.index)));
  }

  private readAdded(event: PlacedEvent, { text, value }: Item): void {
    const item = this.open(event, typeOfItem(value), asString(value.id));
    const start = item.type === "function_call" ? escaped(asString(value.arguments) ?? "") : undefined;
    this.recorder.announce(item, text, this.storedForm(event, item), start);
    if (item.type === "message") this.addText(item, 0, textOfMessage(value));
  }

  private readDone(event: PlacedEvent, source: Item): Finished {
    const item = this.itemFinishedBy(event, source);
    return this.finish(item, source, "event", this.storedForm(event, item));
  }

  private itemFinishedBy(event: PlacedEvent, source: Item): OpenItem {
    const fragments = this.finder.finishedBy(event, source);
    const item = fragments.pop() ?? this.open(event, typeOfItem(source.value), asString(source.value.id));
    this.recorder.cut("merge", fragments);
    return item;
  }

  private readText(event: PlacedEvent): void {
    const known = this.finder.find(event, true);
    // Agents send empty deltas while they build a tool call. No message ever comes of those.
    if (!known && event.value.delta === "" && event.value.output_index === undefined) {
      this.log.tell({ type: "detail", part: 0, event: this.storedForm(event, undefined)({}) });
    } else this.readDelta(event, known ?? this.open(event, "message", asString(event.value.item_id)));
  }

  private readDelta(event: PlacedEvent, item: OpenItem, apart?: true): void {
    const part = item.type === "message" ? partOf(event, item) : 0;
    this.recorder.delta(event, { item: item.index, part, apart }, this.storedForm(event, item));
    // After an empty delta, the next must be read in full, which notes that the work goes on.
    if (event.value.delta === "") this.recorder.deltas = undefined;
  }

  /** Any other event within an item: content parts, annotations, arguments, reasoning. */
  private readDetail(event: PlacedEvent, type: string): void {
    const { item_id, delta, text, arguments: args, part: closed } = event.value;
    const itemId = asString(item_id);
    const opensMessage = type === PART_ADDED || (type === TEXT_DONE && !this.finder.isFinished(itemId));
    const item =
      this.finder.find(event, true) ??
      this.finder.find(event, false) ??
      (opensMessage ? this.open(event, "message", itemId) : undefined);
    if (item && typeof delta === "string" && type.endsWith(".delta") && isKnownDetail(type)) {
      this.readDelta(event, item, type === ARGUMENTS_DELTA && item.type !== "message" ? undefined : true);
      return;
    }
    const part = item ? partOf(event, item) : 0;
    const stage = STAGE_AFTER[type];
    if (item && stage && stage !== "added")
      this.addRestOfText(item, part, asString(text ?? args ?? asObject(closed)?.text));
    const stored = this.storedForm(event, item)({});
    this.log.tell({ type: "detail", item: item?.index, part, stage, event: stored });
  }

  /** Relays an event of another format. Its text or item is recorded too, for a client that does not stream. */
  private readOtherFormat(event: PlacedEvent): Finished | undefined {
    this.log.tell({ type: "opaque", data: event.data, name: event.name });
    const untyped = event.value.type === undefined && itemOf(event);
    if (untyped) return this.readDone(event, untyped);
    const chunk = chatChunkOf(event.value);
    if (!chunk) return undefined;
    const item =
      this.finder.find(event, true) ?? (chunk.text ? this.open(event, "message", undefined) : undefined);
    if (item && chunk.isWhole) this.addRestOfText(item, 0, chunk.text);
    else if (item) this.addText(item, 0, chunk.text);
    return item && chunk.finishReason ? this.finish(item, this.soFar(item), "leg_end") : undefined;
  }

  /** Adds what the whole text has beyond its deltas. */
  private addRestOfText(item: OpenItem, part: number, whole = ""): void {
    const had = item.parts[part]?.text ?? "";
    if (whole.startsWith(had)) this.addText(item, part, whole.slice(had.length));
  }

  /** Text that came in something other than a delta. */
  private addText({ index }: OpenItem, part: number, text: string): void {
    if (text !== "") this.log.tell({ type: "delta", item: index, part, values: [escaped(text)] });
  }

  private open(event: PlacedEvent, itemType: string, id: string | undefined): OpenItem {
    const { recorder } = this;
    const fields = event.step === undefined ? undefined : { step: event.step };
    if (itemType === "message" && this.notes.run.breakDue) {
      this.notes.onRun({ breakDue: false });
      recorder.cut("break", [recorder.open(itemType, `msg_break_${this.output.count}`, { fields })]);
    }
    const upstreamIndex = asNumber(event.value.output_index);
    const indexed = upstreamIndex === undefined ? undefined : true;
    const item = recorder.open(itemType, id, { indexed, fields });
    this.finder.opened(item, upstreamIndex);
    return item;
  }

  /** An event is stored with the run's `step` and `output_index` instead of the leg's, and with no sequence number. */
  private storedForm({ data, value, step }: PlacedEvent, item: OpenItem | undefined): StoredForm {
    const upstreamIndex = asNumber(value.output_index);
    const place =
      upstreamIndex === undefined ? undefined : (item?.index ?? this.finder.placeOf(upstreamIndex));
    return (changes) =>
      patch(data, {
        sequence_number: undefined,
        ...changes,
        ...(step !== undefined && step !== value.step && { step }),
        ...(place !== undefined && { output_index: place }),
      });
  }
}

/** Parts are numbered without gaps, whatever number the upstream gives. */
function partOf(event: UpstreamEvent, item: OpenItem): number {
  const part = Math.trunc(asNumber(event.value.content_index) ?? 0);
  return Math.max(0, Math.min(part, item.parts.length));
}
