/**
 * Writes the life of an item to a run's log: opened, announced, extended by deltas, and finished or cut.
 * A protocol's reader decides which item an event is about, and in what form the event is stored.
 */
import { BLANKS, NUMBER, withBlanks } from "../../core/json/template.ts";
import { memberSpans, Raw, type Span } from "../../core/json/text.ts";
import { DeltaPattern } from "../../core/log/delta-pattern.ts";
import type { Delta, ItemCut, ItemFinished, ItemOpened, Json } from "../../core/log/format.ts";
import type { OpenItem } from "../../core/log/output.ts";
import type { RunLog } from "../../core/log/recorder.ts";
import type { UpstreamEvent } from "./events.ts";

/** Returns an event as it is to be stored, with these members changed. */
export type StoredForm = (changes: Record<string, unknown>) => Json;

/** The fact holds the item's text, so the stored event only keeps the position of that member. */
const WITHOUT_ITEM = { item: 0 };

/** What differs from one delta to the next: the text, and the random padding with which OpenAI hides its length. */
const VARYING = ["delta", "obfuscation"];

export class ItemRecorder {
  /** The pattern of the last frame, if that was a delta. A reader clears it when any other frame arrives. */
  deltas?: DeltaPattern;

  constructor(private readonly log: RunLog) {}

  open(itemType: string, id: string | undefined, more?: Pick<ItemOpened, "indexed" | "fields">): OpenItem {
    const { output } = this.log.state;
    const item = output.count;
    this.log.tell({ type: "item_opened", item, itemType, id, ...more });
    return output.open.get(item) as OpenItem;
  }

  /** `start` is the escaped text that a call's arguments already have. */
  announce({ index }: OpenItem, text: Json, stored: StoredForm, start?: string): void {
    this.log.tell({ type: "item_announced", item: index, text, start, event: stored(WITHOUT_ITEM) });
  }

  /** Also keeps the delta's pattern, by which the deltas that follow are read without being parsed. */
  delta(
    { data, name, value }: UpstreamEvent,
    target: Pick<Delta, "item" | "part" | "apart">,
    stored: StoredForm,
  ): void {
    const spans = memberSpans(data);
    const keys = VARYING.filter((key) => typeof value[key] === "string");
    const strings = keys.map((key, at): [Span, string] => [spans.get(key) as Span, `"${BLANKS[at]}"`]);
    const number: [Span, string][] = Number.isInteger(value.sequence_number)
      ? [[spans.get("sequence_number") as Span, NUMBER]]
      : [];
    const form = stored(Object.fromEntries(keys.map((key, at) => [key, new Raw(`"${BLANKS[at]}"`)])));
    const values = strings.map(([{ start, end }]) => data.slice(start + 1, end - 1));
    const { item, part, apart } = target;
    const first: Delta = { type: "delta", item, part, form, apart, values };
    this.log.tell(first);
    this.deltas = new DeltaPattern(first, withBlanks(data, [...strings, ...number]), name);
  }

  /** `stored` is given if an event finished the item. */
  finish({ index }: OpenItem, text: Json, by: ItemFinished["by"], stored?: StoredForm): void {
    this.log.tell({ type: "item_finished", item: index, text, by, event: stored?.(WITHOUT_ITEM) });
  }

  /** Cuts these items, or else all that are open. */
  cut(fate: ItemCut["fate"], items: Iterable<OpenItem> = this.log.state.output.open.values()): void {
    for (const { index } of items) this.log.tell({ type: "item_cut", item: index, fate });
  }
}
