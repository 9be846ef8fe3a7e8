/** Renders the facts about items as events. Events about the response as a whole are left to `Lifecycle`. */
import {
  change,
  type Members,
  membersOf,
  objectText,
  patch,
  Raw,
  stringIn,
} from "../../../core/json/text.ts";
import type {
  Delta,
  Detail,
  Fact,
  ItemAnnounced,
  ItemCut,
  ItemFinished,
  Json,
} from "../../../core/log/format.ts";
import {
  ANNOTATION_ADDED,
  ITEM_ADDED,
  ITEM_DONE,
  isKnownDetail,
  PART_ADDED,
  readItem,
  TEXT_DELTA,
  textOfMessage,
} from "../../responses-format/events.ts";
import { type Frames, withRunId } from "./frames.ts";
import type { ShownItem, ShownItems } from "./shown-items.ts";
import { strictPart } from "./strict.ts";
import { SyntheticEvents } from "./synthetic-events.ts";

export class ItemRenderer {
  /** The last fact, if it was a delta, and the template of its frame. A hidden delta has no template. */
  private lastDelta?: { like: Delta; template?: string };
  readonly synthetic: SyntheticEvents;
  private readonly strict: boolean;

  constructor(
    private readonly items: ShownItems,
    private readonly frames: Frames,
  ) {
    this.strict = items.strict;
    this.synthetic = new SyntheticEvents(items, frames, items.strict);
  }

  render(fact: Fact): void {
    if (fact.type === "delta") {
      this.delta(fact);
      return;
    }
    this.lastDelta = undefined;
    this.frames.note(fact);
    this.items.note(fact);
    if (fact.type === "item_announced") this.announced(fact);
    else if (fact.type === "detail") this.detail(fact);
    else if (fact.type === "item_finished") this.finished(fact);
    else if (fact.type === "item_cut") this.cut(fact);
    else if (fact.type === "opaque" && !this.strict) this.frames.relay(fact.data, fact.name);
  }

  deltaTemplate(last: Delta): string | undefined {
    return this.isLikeLast(last) ? this.lastDelta?.template : undefined;
  }

  private isLikeLast({ item, part, form }: Delta): boolean {
    const like = this.lastDelta?.like;
    return like?.item === item && like.part === part && like.form === form;
  }

  private announced({ item: index, text, event }: ItemAnnounced): void {
    const item = this.items.at(index);
    const shown = this.items.shown(text, item.id, "in_progress");
    // A strict client appends parts as they are announced, so it must start with none.
    item.announced = this.strict && item.type === "message" ? patch(shown, { content: [] }) : shown;
    this.frames.send(ITEM_ADDED, this.rewrite(membersOf(event), item, { item: new Raw(item.announced) }));
  }

  private delta(delta: Delta): void {
    const { item: index, part, form, values } = delta;
    if (form === undefined) {
      // This text came in an event that was no delta. Only a strict client needs a delta for it as well.
      const item = this.items.at(index);
      if (this.strict) this.synthetic.sendDelta(item, part, new Raw(`"${values[0]}"`));
      else if (item.type === "message") this.synthetic.openPart(item, part);
      return;
    }
    if (!this.isLikeLast(delta)) {
      const event = membersOf(form);
      const type = typeOf(event);
      const item = this.items.at(index);
      if (type === TEXT_DELTA && !delta.apart) this.synthetic.openPart(item, part);
      const shown = this.prepareDetail(item, part, event);
      this.lastDelta = { like: delta, template: shown && this.frames.templateOf(type, shown) };
    }
    if (this.lastDelta?.template) this.frames.sendFilled(this.lastDelta.template, values);
  }

  private detail({ item: index, part, event: text, stage }: Detail): void {
    const event = membersOf(text);
    if (index === undefined) {
      // Strict clients throw on an event that they cannot place.
      if (!this.strict) this.frames.send(typeOf(event), this.rewrite(event));
      return;
    }
    const item = this.items.at(index);
    const shown = this.prepareDetail(item, part, event);
    if (stage) item.parts[part] = stage;
    if (shown) this.frames.send(typeOf(event), shown);
  }

  /** Sends any events that must come first, and returns this event in the client's form, or nothing if it is hidden. */
  private prepareDetail(item: ShownItem, part: number, event: Members): Members | undefined {
    if (!this.strict) return this.rewrite(event, item);
    const type = typeOf(event);
    if (!isKnownDetail(type)) return undefined;
    if (item.type !== "message") return this.rewrite(event, item, { item_id: item.id });
    if (type === PART_ADDED) this.synthetic.announce(item);
    else this.synthetic.openPart(item, part);
    if (type === ANNOTATION_ADDED && !event.has("annotation_index"))
      change(event, { annotation_index: item.annotations++ });
    const partText = event.get("part");
    change(event, { item_id: item.id, content_index: part });
    return this.rewrite(event, item, { part: partText && new Raw(strictPart(partText)) });
  }

  private finished(fact: ItemFinished): void {
    const { items, synthetic } = this;
    const { text, by } = fact;
    const item = items.at(fact.item);
    if (by === "leg_end") {
      const wasAnnounced = item.announced !== undefined;
      const shown = items.asSent(item, wasAnnounced ? "completed" : undefined);
      if (wasAnnounced) synthetic.sendDone(item, shown);
      items.close(item, shown, item.id);
      return;
    }
    // The upstream's done event may have another id than its deltas.
    const id = this.strict || item.hasFixedId ? item.id : items.idOfItemInLeg(text);
    const shown = items.shown(text, id);
    if (by === "gateway") {
      item.indexed ||= items.upstreamIndexes;
      synthetic.sendDone(item, shown);
    } else {
      if (this.strict) synthetic.sendBeforeDone(item, shown);
      const event = fact.event === undefined ? this.doneEventFor(item, fact) : membersOf(fact.event);
      // An event without a type has already been relayed unchanged.
      if (event && (this.strict || event.has("type"))) {
        this.frames.send(ITEM_DONE, this.rewrite(event, item, { item: new Raw(shown) }));
      }
    }
    items.close(item, text, id);
  }

  /** Makes a done event for an item that only a response object has in full, unless the client does not need one. */
  private doneEventFor(item: ShownItem, { text, by }: ItemFinished): Members | undefined {
    if (!this.strict && (by === "answer" || this.wasFullyStreamed(item, text))) return undefined;
    const index = item.indexed || this.items.upstreamIndexes ? item.place : undefined;
    return membersOf(objectText({ type: ITEM_DONE, item: 0, id: this.items.runId, output_index: index }));
  }

  /** If the upstream announces no items, its client needs no done event for a message that it has had in deltas. */
  private wasFullyStreamed(item: ShownItem, text: Json): boolean {
    if (item.announced !== undefined || item.parts.length !== 1) return false;
    return this.items.textsOf(item)[0] === textOfMessage(readItem(text).value);
  }

  private cut({ item: index, fate }: ItemCut): void {
    const item = this.items.at(index);
    if (fate === "break") this.synthetic.sendParagraphBreak(item);
    else if (fate !== "merge") this.synthetic.cut(item, fate);
    else {
      if (this.strict) this.synthetic.sendDone(item, this.items.asSent(item, "incomplete"));
      this.items.close(item);
    }
  }

  private rewrite(event: Members, item?: ShownItem, changes: Record<string, unknown> = {}): Members {
    change(withRunId(event, this.items.runId), changes);
    if (this.strict) {
      if (event.get("error") === "null") event.delete("error");
      return change(event, { output_index: item?.place });
    }
    if (item && /^\d/.test(event.get("output_index") ?? "")) change(event, { output_index: item.place });
    const itemId = stringIn(event.get("item_id"));
    if (itemId === undefined) return event;
    return change(event, { item_id: item?.hasFixedId ? item.id : this.items.idInLeg(itemId) });
  }
}

function typeOf(event: Members): string {
  return stringIn(event.get("type")) as string;
}
