/** Turns the events that a client is to see into facts. Each takes the next sequence number. */
import { elements, member, objectText, patch, Raw, rawArray, stringIn } from "../../json/text.ts";
import { asNumber, asString } from "../../json/value.ts";
import type { DeltaPattern } from "../../log/delta-pattern.ts";
import type { Json } from "../../log/format.ts";
import type { OpenItem } from "../../log/output.ts";
import type { RunLog } from "../../log/recorder.ts";
import { deltasLike } from "../../responses/deltas.ts";
import {
  ANNOTATION_ADDED,
  ITEM_ADDED,
  ITEM_DONE,
  itemOf,
  readEvent,
  TEXT_DELTA,
  typeOfItem,
  type UpstreamEvent,
} from "../../responses/events.ts";
import type { Notes } from "./notes.ts";
import { bringsText, partOf, stageAfter } from "./parts.ts";

export class Showing {
  /** The last event, if it was a delta. */
  deltas?: DeltaPattern;

  constructor(
    private readonly log: RunLog,
    private readonly notes: Notes,
  ) {}

  /** A foreground response is never queued. */
  opening(type: string, event: Json): void {
    const { openings = [] } = this.notes.run;
    this.notes.onRun({ openings: [...openings, type] });
    const response = new Raw(patch(inForeground(member(event, "response")), { status: "in_progress" }));
    this.log.tell({
      type: "response_opened",
      event: patch(event, { response }),
      first: openings.length === 0,
    });
  }

  /** The items that the log has already are stored as their places. */
  closing(event: Json): void {
    const places = new Map([...this.log.state.output.finished].map(([place, text]) => [text, place]));
    const response = inForeground(member(event, "response"));
    const listed = elements(member(response, "output"));
    const items = listed.length > 0 ? listed : this.streamed(stringIn(member(event, "type")));
    const output = items.map((item) => places.get(item) ?? item);
    const emptied = new Raw(patch(response, { output: rawArray([]) }));
    this.log.tell({ type: "response_closed", event: patch(event, { response: emptied }), output });
  }

  /** An event of the gateway's own making, about the item at this place. */
  own(place: number, members: Record<string, unknown>): void {
    this.event(readEvent(objectText({ ...members, output_index: place })), place);
    this.deltas = undefined;
  }

  event(event: UpstreamEvent, place = this.placeOf(event)): void {
    const { type = "", value, data } = event;
    const { log } = this;
    const whole = type === ITEM_ADDED || type === ITEM_DONE ? itemOf(event) : undefined;
    const isDelta = bringsText(type) && typeof value.delta === "string";
    const known = log.state.output.open.get(place ?? -1);
    // A sparse stream announces nothing, and a message begins with its first delta.
    const opens = whole ? type === ITEM_ADDED || !known : isDelta && !known && type === TEXT_DELTA;
    const item = opens ? this.open(whole ? typeOfItem(whole.value) : "message", idIn(event)) : known;
    const placed = (changes = {}) =>
      patch(data, {
        ...(item && "output_index" in value && { output_index: item.index }),
        ...changes,
        sequence_number: undefined,
      });
    const part = partOf(value);

    if (item && whole) {
      const about = { item: item.index, text: whole.text, event: placed({ item: 0 }) };
      log.tell(
        type === ITEM_ADDED
          ? { type: "item_announced", ...about }
          : { type: "item_finished", by: "event", ...about },
      );
    } else if (item && isDelta) {
      this.deltas = deltasLike(event, { item: item.index, part }, placed);
      log.tell(this.deltas.first);
    } else {
      if (item && type === ANNOTATION_ADDED)
        this.notes.onRun({ annotated: [item.index, part, this.annotationsOf(item.index, part) + 1] });
      log.tell({ type: "detail", item: item?.index, part, event: placed(), stage: stageAfter(type) });
    }
  }

  annotationsOf(item: number, part: number): number {
    const [lastItem, lastPart, count = 0] = this.notes.run.annotated ?? [];
    return lastItem === item && lastPart === part ? count : 0;
  }

  /** Some servers leave out of a terminal event what they have streamed, but a client may read nothing else. */
  private streamed(terminal: string | undefined): Json[] {
    const items = this.log.state.output.items();
    if (terminal === "response.incomplete") return items;
    const isWhole = (item: Json) => member(item, "status") !== '"incomplete"';
    return terminal === "response.completed" ? items.filter(isWhole) : [];
  }

  private placeOf(event: UpstreamEvent): number | undefined {
    const [id, index] = [idIn(event), asNumber(event.value.output_index)];
    const open = [...this.log.state.output.open.values()];
    if (index === undefined) return open.findLast((item) => item.id === id)?.index;
    const indexed = open.find((item) => item.index === index + (this.notes.run.shift ?? 0));
    // Some servers give each event a new id, and some every item the same one.
    return (indexed?.id === id ? indexed : (open.find((item) => item.id === id) ?? indexed))?.index;
  }

  private open(itemType: string, id: string | undefined): OpenItem {
    const { output } = this.log.state;
    const item = output.count;
    this.log.tell({ type: "item_opened", item, itemType, id });
    return output.open.get(item) as OpenItem;
  }
}

function idIn(event: UpstreamEvent): string | undefined {
  return asString(event.value.item_id) ?? asString(itemOf(event)?.value.id);
}

function inForeground(response = "{}"): Json {
  return member(response, "background") ? patch(response, { background: false }) : response;
}
