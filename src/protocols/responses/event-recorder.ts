/** Turns the events that a client is to see into facts, and keeps track of which item each is about. */

import { member, objectText, patch, Raw } from "../../core/json/text.ts";
import { asNumber, asString } from "../../core/json/value.ts";
import type { Json, RunSpec } from "../../core/log/format.ts";
import type { OpenItem } from "../../core/log/output.ts";
import type { RunLog } from "../../core/log/recorder.ts";
import {
  ANNOTATION_ADDED,
  addedOrDoneItem,
  CREATED,
  ITEM_ADDED,
  itemOf,
  readEvent,
  TEXT_DELTA,
  typeOfItem,
  type UpstreamEvent,
} from "../responses-format/events.ts";
import { ItemRecorder } from "../responses-format/item-recorder.ts";
import { closedFact } from "../responses-format/terminal-output.ts";
import { usesFirstView } from "./foreground.ts";
import type { Notes } from "./notes.ts";
import { bringsText, partOf, stageAfter } from "./parts.ts";
import { NEXT_NUMBER, type StoredNumber } from "./sequence-numbers.ts";

export class EventRecorder {
  readonly items: ItemRecorder;
  private named = false;
  /** The response of the last `response.created`. */
  private created?: Json;
  private readonly usesLogIndexes: boolean;

  constructor(
    private readonly log: RunLog,
    private readonly notes: Notes,
    spec: RunSpec,
  ) {
    this.items = new ItemRecorder(log);
    this.usesLogIndexes = usesFirstView(spec);
  }

  /** The `output_index` that follows the last item's. */
  get nextIndex(): number {
    return this.indexOf(this.log.state.output.count - 1) + 1;
  }

  /** Notes that the upstream writes `event:` lines. Only the run's first frame decides this. */
  nameFrames(): void {
    if (!this.named && this.log.cursor < 0) this.log.tell({ type: "frames_named" });
    this.named = true;
  }

  repeatsCreated({ data }: UpstreamEvent): boolean {
    return member(data, "response") === this.created;
  }

  /** Records an opening event. A foreground response is never `queued`, so that status is shown as `in_progress`. */
  opening({ type = "", data }: UpstreamEvent, number: StoredNumber): void {
    const { openings = [] } = this.notes.run;
    const own = member(data, "response");
    if (type === CREATED) this.created = own;
    if (!openings.includes(type)) this.notes.onRun({ openings: [...openings, type] });
    const started = member(own, "status") === '"queued"' ? { status: "in_progress" } : {};
    const response = new Raw(patch(inForeground(own), started));
    const event = patch(data, { response, ...number });
    this.log.tell({ type: "response_opened", event, first: openings.length === 0 });
  }

  closing(data: Json, number: StoredNumber): void {
    const response = member(data, "response");
    const event = patch(data, number);
    if (response?.startsWith("{"))
      this.log.tell(closedFact(event, inForeground(response), this.log.state.output));
    else this.log.tell({ type: "detail", part: 0, event });
  }

  verbatim({ data, name }: Pick<UpstreamEvent, "data" | "name">): void {
    this.log.tell({ type: "opaque", data, name });
  }

  /** Records an event that the gateway has written itself, about the item at this place in the log. */
  synthesize(place: number, members: Record<string, unknown>): void {
    const index = place < this.log.state.output.count ? this.indexOf(place) : this.nextIndex;
    this.show(readEvent(objectText({ ...members, output_index: index })), NEXT_NUMBER, index, place);
    this.items.deltas = undefined;
  }

  event(event: UpstreamEvent, number: StoredNumber): void {
    const own = asNumber(event.value.output_index);
    const index = own === undefined ? undefined : own + (this.notes.run.shift ?? 0);
    this.show(event, number, index, this.placeOf(event, index));
  }

  /** Adds an item to the log, with no event. */
  open(itemType: string, id: string | undefined, index = this.nextIndex): OpenItem {
    const item = this.log.state.output.count;
    if (index !== item && !this.usesLogIndexes) this.notes.onRun({ [`index:${item}`]: index });
    return this.items.open(itemType, id);
  }

  annotationsOf(item: number, part: number): number {
    const [lastItem, lastPart, count = 0] = this.notes.run.annotated ?? [];
    return lastItem === item && lastPart === part ? count : 0;
  }

  /** The output of a response with this status, as far as the events have told it. */
  streamed(status: string): Json[] {
    const items = this.log.state.output.items();
    if (status === "incomplete") return items;
    return status === "completed" ? items.filter((item) => member(item, "status") !== '"incomplete"') : [];
  }

  /** `index` is the one that the client is to see, and `place` that of the open item which the event is about. */
  private show(event: UpstreamEvent, number: StoredNumber, index?: number, place?: number): void {
    const { type = "", value, data } = event;
    const { log } = this;
    const known = log.state.output.open.get(place ?? -1);
    const given = addedOrDoneItem(event);
    const whole = given && !this.isRepeat(type, given.text, index, known) ? given : undefined;
    const isDelta = bringsText(type) && typeof value.delta === "string";
    // Some streams announce no items. There, a message begins with its first delta.
    const opens = whole ? type === ITEM_ADDED || !known : isDelta && !known && type === TEXT_DELTA;
    const item = opens ? this.open(whole ? typeOfItem(whole.value) : "message", idIn(event), index) : known;
    const shown = this.usesLogIndexes && item && index !== undefined ? item.index : index;
    const moved = shown !== undefined && shown !== value.output_index ? { output_index: shown } : {};
    const stored = (changes = {}) => patch(data, { ...moved, ...changes, ...number });
    const part = partOf(value);

    if (item && whole && type === ITEM_ADDED) this.items.announce(item, whole.text, stored);
    else if (item && whole) this.items.finish(item, whole.text, "event", stored);
    else if (item && isDelta) this.items.delta(event, { item: item.index, part }, stored);
    else {
      if (item && type === ANNOTATION_ADDED)
        this.notes.onRun({ annotated: [item.index, part, this.annotationsOf(item.index, part) + 1] });
      log.tell({ type: "detail", item: item?.index, part, event: stored(), stage: stageAfter(type) });
    }
  }

  /** An added or done event that comes twice is shown twice, but does not create a second item. */
  private isRepeat(type: string, text: Json, index: number | undefined, known?: OpenItem): boolean {
    const { finished, count } = this.log.state.output;
    const place = known?.index ?? count - 1;
    const earlier = type === ITEM_ADDED ? known?.announced : finished.get(place);
    return index === this.indexOf(place) && text === earlier;
  }

  private indexOf(place: number): number {
    return this.notes.run[`index:${place}`] ?? place;
  }

  private placeOf(event: UpstreamEvent, index: number | undefined): number | undefined {
    const id = idIn(event);
    const whole = itemOf(event);
    // A done event may have the id of another item, but it always has its own item's type.
    const open = [...this.log.state.output.open.values()].filter(
      ({ type }) => !whole || type === typeOfItem(whole.value),
    );
    if (index === undefined) return open.findLast((item) => item.id === id)?.index;
    const indexed = open.findLast((item) => this.indexOf(item.index) === index);
    // Some servers give each event a new id, and some every item the same one.
    return (indexed?.id === id ? indexed : (open.find((item) => item.id === id) ?? indexed))?.index;
  }
}

function idIn(event: UpstreamEvent): string | undefined {
  return asString(event.value.item_id) ?? asString(itemOf(event)?.value.id);
}

function inForeground(response = "{}"): Json {
  return member(response, "background") === "true" ? patch(response, { background: false }) : response;
}
