/** Shows one leg's events about items, and tells the log what a follow-up needs to know of them. */
import { member } from "../../../core/json/text.ts";
import { asNumber, asObject, asString } from "../../../core/json/value.ts";
import type { DeltaPattern } from "../../../core/log/delta-pattern.ts";
import type { Json } from "../../../core/log/format.ts";
import type { OpenItem } from "../../../core/log/output.ts";
import type { RunLog } from "../../../core/log/recorder.ts";
import {
  ANNOTATION_ADDED,
  ITEM_ADDED,
  ITEM_DONE,
  TEXT_DELTA,
  typeOfItem,
  type UpstreamEvent,
} from "../../responses-format/events.ts";
import type { Changes, ClientStream } from "./client-stream.ts";
import type { Notes } from "./notes.ts";
import { keyOf } from "./roles.ts";

export class LegItems {
  /** Set while the last event was a delta. */
  deltas?: DeltaPattern;
  /** The open items, by the upstream's name for them. Its indexes start again in each leg, and the client's do not. */
  private readonly open = new Map<unknown, OpenItem>();
  /** What turns the upstream's index into the client's. */
  private shift: number;

  constructor(
    private readonly log: RunLog,
    private readonly notes: Notes,
    private readonly stream: ClientStream,
  ) {
    this.shift = log.state.output.count;
  }

  at(event: UpstreamEvent): OpenItem | undefined {
    return this.open.get(keyOf(event));
  }

  /** From now on, the events with the same name for their item as this one are about `item`. */
  resume(event: UpstreamEvent, item: OpenItem): void {
    this.open.set(keyOf(event), item);
    this.shift = item.index - (asNumber(event.value.output_index) ?? 0);
  }

  read(event: UpstreamEvent): void {
    const { type, value, data } = event;
    const text = (type === ITEM_ADDED || type === ITEM_DONE) && asObject(value.item) && member(data, "item");
    const item = this.at(event) ?? (text ? this.begin(event, text) : undefined);
    if (!item) {
      this.relay(event);
      return;
    }
    const changes = this.placing(event, item);
    if (typeof value.delta === "string") {
      const isText = type === TEXT_DELTA && !value.content_index;
      this.deltas = this.stream.showDelta(event, changes, {
        item: item.index,
        part: 0,
        apart: isText ? undefined : true,
      });
    } else this.stream.show(event, changes);

    const annotation = type === ANNOTATION_ADDED && member(data, "annotation");
    if (annotation) this.notes.addAnnotation(annotation);
    // A seam can only join a message that is one text.
    if (item.type === "message" && (value.content_index || type?.includes("refusal")))
      this.notes.onRun({ unjoinable: item.index });
    if (text && type === ITEM_DONE) {
      this.open.delete(keyOf(event));
      this.log.tell({ type: "item_finished", item: item.index, text, by: "event" });
    }
  }

  private begin(event: UpstreamEvent, text: Json): OpenItem {
    const { output } = this.log.state;
    const [index, value] = [output.count, asObject(event.value.item) ?? {}];
    this.log.tell({ type: "item_opened", item: index, itemType: typeOfItem(value), id: asString(value.id) });
    this.log.tell({ type: "item_announced", item: index, text, event: "{}" });
    if (this.notes.run.annotationCount) this.notes.onRun({ annotationCount: 0 });
    const item = output.open.get(index) as OpenItem;
    this.resume(event, item);
    return item;
  }

  private placing({ value }: UpstreamEvent, { index, id }: OpenItem): Changes {
    if (!this.stream.isLaterLeg) return {};
    return {
      ...("output_index" in value && { output_index: String(index) }),
      ...("item_id" in value && id !== undefined && { item_id: JSON.stringify(id) }),
    };
  }

  /** Servers skip events, and clients cope. So an event that fits nowhere is passed on, and only ends the mending. */
  private relay(event: UpstreamEvent): void {
    const index = asNumber(event.value.output_index);
    const isMoved = this.stream.isLaterLeg && index !== undefined;
    this.notes.onLeg({ relayed: true });
    this.stream.show(event, isMoved ? { output_index: String(index + this.shift) } : {});
  }
}
