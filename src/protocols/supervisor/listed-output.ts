/** Brings a leg's items in line with the response objects that list them. */
import type { RunLog } from "../../core/log/recorder.ts";
import { hasText, type Item } from "../responses-format/events.ts";
import type { Calls } from "./calls.ts";
import { isContinuation } from "./checkpoint.ts";
import type { Finished, ItemEvents } from "./item-events.ts";
import { contentKeyOf, matchListed, type Streamed } from "./matching.ts";

export class ListedOutput {
  /** Finished since the leg's last recap. */
  private streamed: Streamed[] = [];
  /** Finished before it. A later recap may list these again. */
  private readonly earlier = new Set<string>();

  constructor(
    private readonly log: RunLog,
    private readonly itemEvents: ItemEvents,
    private readonly calls: Calls,
  ) {}

  /** Only what an item is known by is kept: the rest may be large, and the log has it. */
  noteFinished({ index, value: { type, id, call_id, content } }: Finished): void {
    this.streamed.push({ index, value: { type, id, call_id, content }, open: false });
  }

  /**
   * An item that the recap leaves out, or lists without its text, stays as it is. `finish` is given
   * those that the stream never finished, and returns their index.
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

    // The order is the recap's too: an upstream may refuse reasoning that does not precede its message.
    const places = listed.map(({ item }) => item).sort((a, b) => a - b);
    const versions = listed
      .map((version, position) => ({ ...version, place: places[position] as number }))
      .filter(({ item, place, text }) => item !== place || text !== this.log.state.output.finished.get(item));
    if (versions.length > 0) this.log.tell({ type: "items_revised", versions });
    for (const { value } of [...this.streamed, ...items]) this.earlier.add(contentKeyOf(value));
    this.streamed = [];
  }
}
