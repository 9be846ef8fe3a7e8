/** Brings a leg's items in line with the response objects that list them. */
import type { RunLog } from "../../core/log/recorder.ts";
import { hasText, type Item } from "../responses-format/events.ts";
import type { Calls } from "./calls.ts";
import { isContinuation } from "./checkpoint.ts";
import type { Finished, ItemEvents } from "./item-events.ts";
import { contentKeyOf, matchListed, type Streamed } from "./matching.ts";

export class ListedOutput {
  /** The items that were finished since the last response object. */
  private streamed: Streamed[] = [];
  /** The content keys of the items before those. A later response object may list them again. */
  private readonly earlier = new Set<string>();

  constructor(
    private readonly log: RunLog,
    private readonly itemEvents: ItemEvents,
    private readonly calls: Calls,
  ) {}

  /** Keeps only the fields that identify an item. The rest may be large, and the log has it. */
  noteFinished({ index, value: { type, id, call_id, content } }: Finished): void {
    this.streamed.push({ index, value: { type, id, call_id, content }, open: false });
  }

  /**
   * Revises the log's items to match `output`. An item that `output` leaves out, or lists without its text,
   * stays as it is. `finish` is called for each item that the stream never finished, and returns that item's
   * index.
   */
  apply(output: Item[], sparse: boolean, finish: (item: Item, openAt: number | undefined) => number): void {
    const items = output.filter(({ value }) => !isContinuation(value));
    const streamed = items.length > 0 ? [...this.streamed, ...this.itemEvents.openItems()] : [];
    const values = items.map(({ value }) => value);
    const matches = matchListed(values, streamed, sparse);
    const listed = items.flatMap((item) => {
      const match = matches.get(item.value);
      if (match ? hasText(match.value) && !hasText(item.value) : this.earlier.has(contentKeyOf(item.value)))
        return [];
      if (match) this.calls.rename(match.value, item.value);
      return { item: match && !match.open ? match.index : finish(item, match?.index), text: item.text };
    });

    // The listed order is kept too, since an upstream may refuse a history in which reasoning does not precede its
    // message.
    const places = listed.map(({ item }) => item).sort((a, b) => a - b);
    const versions = listed
      .map((version, position) => ({ ...version, place: places[position] as number }))
      .filter(({ item, place, text }) => item !== place || text !== this.log.state.output.finished.get(item));
    if (versions.length > 0) this.log.tell({ type: "items_revised", versions });
    for (const { value } of [...this.streamed, ...items]) this.earlier.add(contentKeyOf(value));
    this.streamed = [];
  }
}
