/** When a poll or a terminal event lists output that the client has not had, writes the events that the client missed. */
import { elements, member, patch, Raw, stringIn } from "../../core/json/text.ts";
import type { Json } from "../../core/log/format.ts";
import type { OpenItem, Output } from "../../core/log/output.ts";
import { ANNOTATION_ADDED, ITEM_ADDED, ITEM_DONE, TEXT_DELTA } from "../responses-format/events.ts";
import type { EventRecorder } from "./event-recorder.ts";
import { asStreamed, missingFrom, pairWithOpen, stillOpen } from "./matching.ts";
import { asAnnounced, closedAs, type Text, textsOf } from "./parts.ts";

export class MissedEvents {
  constructor(
    private readonly output: Output,
    private readonly events: EventRecorder,
  ) {}

  /** Whether every open item is continued by one of these items. */
  continuesAll(items: Json[]): boolean {
    const open = stillOpen(this.output);
    return pairWithOpen(missingFrom(items, this.output), open).size === open.length;
  }

  /** Finishes the log's items as a terminal event lists them. If it lists none, open messages count as complete. */
  recordWithoutEvents(listed: Json[]): void {
    const missing = missingFrom(listed, this.output);
    const starts = pairWithOpen(missing, stillOpen(this.output));
    const { items } = this.events;
    for (const one of missing)
      items.finish(starts.get(one) ?? this.events.open(one.type, one.id), one.item, "recap");
    for (const item of listed.length > 0 ? [] : stillOpen(this.output)) {
      if (item.type === "message") items.finish(item, closedAs(item, "completed"), "leg_end");
    }
    items.cut("discard");
  }

  /**
   * Sends what the client lacks of these items. `work` is the state of the response upstream. An open item
   * that none of them continues is closed as incomplete, unless the work has `stopped` early. After the
   * upstream has `restarted`, items that were still in progress are dropped.
   */
  send(items: Json[], work: "completed" | "stopped" | "restarted"): void {
    const isUnfinished = (item: Json) => work !== "completed" && member(item, "status") === '"in_progress"';
    const missing = missingFrom(items, this.output).filter(
      ({ item }) => work !== "restarted" || !isUnfinished(item),
    );
    const open = stillOpen(this.output);
    const starts = pairWithOpen(missing, open);
    const continued = new Set(starts.values());
    for (const item of work === "stopped" ? [] : open.filter((one) => !continued.has(one)))
      this.events.synthesize(item.index, { type: ITEM_DONE, item: new Raw(closedAs(item, "incomplete")) });
    for (const one of missing) {
      const start = starts.get(one) ?? this.announce(one.item);
      // Clients pair an item's end with its start by the id.
      const item = start.id === one.id ? one.item : patch(one.item, { id: start.id });
      this.finish(item, start, isUnfinished(item));
    }
  }

  private announce(item: Json): OpenItem {
    const place = this.output.count;
    this.events.synthesize(place, { type: ITEM_ADDED, item: new Raw(asAnnounced(item)) });
    return this.output.open.get(place) as OpenItem;
  }

  /** An item that a failure cut short gets its text, but no done events. */
  private finish(item: Json, open: OpenItem, cutShort: boolean): void {
    const name = stringIn(member(item, "name"));
    const texts = asStreamed(textsOf(item), open) ?? textsOf(item);
    for (const text of texts) this.finishText(text, open, cutShort && text === texts.at(-1), name);
    if (!cutShort) this.events.synthesize(open.index, { type: ITEM_DONE, item: new Raw(item) });
  }

  private finishText(whole: Text, open: OpenItem, cutShort: boolean, name: string | undefined): void {
    const { part, holder, address, partStem, stem, field, text } = whole;
    const send = (type: string, members: Record<string, unknown>) =>
      this.events.synthesize(open.index, { type, item_id: open.id, ...address, ...members });
    const { stage, text: had = "" } = open.parts[part] ?? {};
    const annotations = elements(member(holder, "annotations"));
    const logprobs = `${stem}.delta` === TEXT_DELTA ? { logprobs: [] } : {};
    // A stream that announces no items has no events for parts either.
    const framed = open.announced !== undefined;
    if (partStem && framed && !stage && had === "") {
      const empty = patch(holder, {
        ...(stem && { [field]: "" }),
        ...(annotations.length > 0 && { annotations: [] }),
      });
      send(`${partStem}.added`, { part: new Raw(empty) });
    }
    const textIsOpen = stem && (stage ?? "added") === "added";
    if (textIsOpen && text.length > had.length)
      send(`${stem}.delta`, { delta: text.slice(had.length), ...logprobs });
    if (cutShort || !framed) return;
    if (textIsOpen) {
      for (let at = this.events.annotationsOf(open.index, part); at < annotations.length; at++) {
        send(ANNOTATION_ADDED, { annotation_index: at, annotation: new Raw(annotations[at] as Json) });
      }
      send(`${stem}.done`, { name, [field]: text, ...logprobs });
    }
    if (partStem && stage !== "done") send(`${partStem}.done`, { part: new Raw(holder) });
  }
}
