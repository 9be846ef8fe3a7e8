/**
 * Finds the log's item that an event of one leg is about.
 *
 * Upstream ids repeat, go missing, and may differ between a message's deltas and its done event. So an id is
 * only used to find an item that is still open. An item's identity is its `index` in the log.
 */
import { asNumber, asObject, asString, parseObject } from "../../core/json/value.ts";
import type { OpenItem, Output } from "../../core/log/output.ts";
import {
  type Item,
  textOfMessage,
  typeOfItem,
  type UpstreamEvent,
  withoutFootnotes,
} from "../responses-format/events.ts";

const ABOUT_TEXT = /^response\.(output_text|refusal)\./;
/** Both messages and reasoning items have content parts. */
const ABOUT_PART = /^response\.content_part\./;

export class ItemFinder {
  private readonly byUpstreamIndex = new Map<number, number>();
  private readonly byUpstreamId = new Map<string, number>();

  constructor(private readonly output: Output) {}

  opened({ index, type, id }: OpenItem, upstreamIndex: number | undefined): void {
    if (upstreamIndex !== undefined) this.byUpstreamIndex.set(upstreamIndex, index);
    this.byUpstreamId.set(key(type === "message", id), index);
  }

  startLifecycle(): void {
    this.byUpstreamIndex.clear();
  }

  isFinished(upstreamId: string | undefined): boolean {
    const indexes = [true, false].map((isMessage) => this.byUpstreamId.get(key(isMessage, upstreamId)) ?? -1);
    return upstreamId !== undefined && indexes.some((index) => this.output.finished.has(index));
  }

  placeOf(upstreamIndex: number): number | undefined {
    return this.byUpstreamIndex.get(upstreamIndex);
  }

  find(event: UpstreamEvent, isMessage: boolean, id = asString(event.value.item_id)): OpenItem | undefined {
    const { open } = this.output;
    const byId = open.get(this.byUpstreamId.get(key(isMessage, id)) ?? -1);
    const byIndex = open.get(this.placeOf(asNumber(event.value.output_index) ?? -1) ?? -1);
    if (!byIndex || (byIndex.type === "message") !== isMessage) return byId;
    if (id === undefined || byIndex.id === undefined || byIndex.id === id) return byIndex;
    return byId ?? (this.belongsTo(byIndex, event) ? byIndex : undefined);
  }

  /**
   * The open items that a done event finishes: usually one, or several if each delta came under a new id. A
   * done message repeats the text of its deltas, so the text decides where the ids do not.
   */
  finishedBy(event: UpstreamEvent, done: Item): OpenItem[] {
    const { open, count } = this.output;
    const isMessage = typeOfItem(done.value) === "message";
    const found = this.find(event, isMessage, asString(done.value.id));
    if (!isMessage || event.value.output_index !== undefined) return found ? [found] : [];
    const text = withoutFootnotes(textOfMessage(done.value));

    const fragments: OpenItem[] = [];
    let length = 0;
    for (const item of open.values()) {
      const fragment = streamedOf(item);
      if (fragment === "" || !text.startsWith(fragment, length)) break;
      fragments.push(item);
      length += fragment.length;
    }
    if (fragments.length > 0 && (!found || fragments.includes(found))) return fragments;

    const newest = open.get(count - 1);
    const item = found ?? newest;
    if (!item) return [];
    // Once other items have followed, an equal id may just be a repeated one.
    const repeats = streamedOf(item) !== "" && text.startsWith(streamedOf(item));
    return repeats || (item === found && item === newest) ? [item] : [];
  }

  /**
   * Whether an event that has this item's index but another id still belongs to this item. Some servers give
   * every event a new id, or give a done event the id of the next item. Others give every item the index 0.
   */
  private belongsTo(item: OpenItem, { type = "", value }: UpstreamEvent): boolean {
    const done = asObject(value.item);
    if (!done) {
      const fitsType = (item.type === "message") === ABOUT_TEXT.test(type) || ABOUT_PART.test(type);
      return fitsType && (item.announced !== undefined || item.index === this.output.count - 1);
    }
    if (typeOfItem(done) !== item.type) return false;
    if (item.type !== "message") return done.call_id === parseObject(item.announced ?? "")?.call_id;
    return item.announced !== undefined || withoutFootnotes(textOfMessage(done)).startsWith(streamedOf(item));
  }
}

function streamedOf({ type, parts }: OpenItem): string {
  return type === "message" ? withoutFootnotes(parts[0]?.text ?? "") : "";
}

function key(isMessage: boolean, upstreamId: string | undefined): string {
  return `${isMessage ? "message" : "other"}:${upstreamId ?? ""}`;
}
