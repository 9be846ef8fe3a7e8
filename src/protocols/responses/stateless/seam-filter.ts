/**
 * Joins the reply to a hidden message onto the text that the client has. The client is shown neither the
 * words that the model was asked to repeat, nor the reasoning before them, which has no place in its output.
 */
import { member, objectText, patch, Raw, rawArray } from "../../../core/json/text.ts";
import { asNumber, asObject, asString, type JsonObject } from "../../../core/json/value.ts";
import type { Json } from "../../../core/log/format.ts";
import type { OpenItem } from "../../../core/log/output.ts";
import type { RunLog } from "../../../core/log/recorder.ts";
import type { Seam, SeamVerdict } from "../../mending/seam.ts";
import {
  ANNOTATION_ADDED,
  ITEM_ADDED,
  ITEM_DONE,
  PART_ADDED,
  PART_DONE,
  readEvent,
  TEXT_DELTA,
  TEXT_DONE,
  type UpstreamEvent,
} from "../../responses-format/events.ts";
import type { LegItems } from "./leg-items.ts";
import type { Notes } from "./notes.ts";
import { keyOf, sortOf } from "./roles.ts";

/** `discard` drops the whole leg, because its reply does not continue the text. */
export type FilterVerdict = "taken" | "not_mine" | "discard";

export class SeamFilter {
  /** Whether the reply has proved to be the rest of the text. */
  isAccepted = false;
  private readonly hidden = new Set<unknown>();
  /** The reply's message: the event that opened it, and the item that closed it. */
  private message?: { added: UpstreamEvent; done?: JsonObject; isIndexReused?: true };
  /** The client's item in which the rest goes on, until that is closed. */
  private joined?: OpenItem;
  /** How many characters the repeat has, and how many the client's item had before the rest. */
  private lengths = { repeat: 0, before: 0 };

  constructor(
    private readonly log: RunLog,
    private readonly notes: Notes,
    private readonly items: LegItems,
    private readonly seam: Seam,
  ) {}

  take(event: UpstreamEvent): FilterVerdict {
    const key = keyOf(event);
    // Some servers give a new item the index of an item that is closed.
    if (event.type === ITEM_ADDED) {
      this.hidden.delete(key);
      if (this.message?.done && key === keyOf(this.message.added)) this.message.isIndexReused = true;
    }
    if (this.hidden.has(key)) return "taken";
    const { message } = this;
    if (message && !message.isIndexReused && key === keyOf(message.added)) return this.takeFromMessage(event);
    if (this.isAccepted) return "not_mine";
    const item = asObject(event.value.item);
    const sort = item && sortOf(item);
    if (sort === "thought") this.hidden.add(key);
    else if (sort === "text" && event.type === ITEM_ADDED && !this.message) this.message = { added: event };
    else if (sort === "call" || sort === "result") return this.end(true, event) ? "not_mine" : "discard";
    else return "discard";
    return "taken";
  }

  /** The reply's text is over, since a call follows or the response has ended. False if it was no mend. */
  end(callFollows: boolean, event: UpstreamEvent): boolean {
    if (!this.isAccepted && this.apply(this.seam.end(callFollows), event) === "discard") return false;
    this.close(event);
    return true;
  }

  private takeFromMessage(event: UpstreamEvent): FilterVerdict {
    const { type, value, data } = event;
    if (type?.includes("refusal")) return "discard";
    if (type === TEXT_DELTA && !this.isAccepted)
      return this.apply(this.seam.add(asString(value.delta) ?? ""), event);
    if (type === ITEM_DONE && this.message) {
      this.message.done = asObject(value.item);
      this.close(event);
    } else if (this.joined && type === TEXT_DELTA) {
      this.items.read(value.content_index ? readEvent(patch(data, { content_index: 0 }), event.name) : event);
    } else if (this.joined && type === ANNOTATION_ADDED) this.annotate(event);
    return "taken";
  }

  private apply(verdict: SeamVerdict, event: UpstreamEvent): FilterVerdict {
    if (typeof verdict === "string") return verdict === "discard" ? verdict : "taken";
    const { items, message } = this;
    const { open, count } = this.log.state.output;
    this.isAccepted = true;
    this.joined = open.get(count - 1);
    if (!this.joined && message && verdict.rest !== "") {
      items.read(message.added);
      this.joined = items.at(message.added);
      this.show(event, PART_ADDED, { part: new Raw(this.part) });
    }
    if (!this.joined) return "taken";
    this.lengths = { repeat: [...verdict.repeat].length, before: [...this.text].length };
    if (verdict.rest !== "") this.show(event, TEXT_DELTA, { delta: verdict.rest, logprobs: [] });
    return "taken";
  }

  /** An annotation counts characters from the start of the reply, which began with the repeat. */
  private annotate(event: UpstreamEvent): void {
    const { repeat, before } = this.lengths;
    const annotation = asObject(event.value.annotation) ?? {};
    if ((asNumber(annotation.end_index ?? annotation.index) ?? Infinity) <= repeat) return;
    const moved = ["index", "start_index", "end_index"].flatMap((key) => {
      const at = asNumber(annotation[key]);
      return at === undefined ? [] : [[key, Math.max(0, at - repeat + before)]];
    });
    this.show(event, ANNOTATION_ADDED, {
      annotation_index: this.notes.run.annotationCount ?? 0,
      annotation: new Raw(patch(member(event.data, "annotation") ?? "{}", Object.fromEntries(moved))),
    });
  }

  /** The reply's own closing events have only its part of the text, so the client gets others with all of it. */
  private close(like: UpstreamEvent): void {
    const { joined, text, part } = this;
    if (!joined) return;
    const status =
      this.message?.done?.status ?? (like.type === "response.incomplete" ? "incomplete" : "completed");
    this.show(like, TEXT_DONE, { text, logprobs: [] });
    this.show(like, PART_DONE, { part: new Raw(part) });
    const item = new Raw(patch(joined.announced as Json, { status, content: rawArray([part]) }));
    this.show(like, ITEM_DONE, { item_id: undefined, content_index: undefined, item });
    this.joined = undefined;
  }

  private get text(): string {
    return this.joined?.parts[0]?.text ?? "";
  }

  private get part(): Json {
    const annotations = rawArray(this.notes.annotations);
    return objectText({ type: "output_text", annotations, logprobs: [], text: this.text });
  }

  /** Shows an event of the gateway's own about the joined item. `like` is one of the upstream's, for its form. */
  private show(like: UpstreamEvent, type: string, members: JsonObject): void {
    const joined = this.joined as OpenItem;
    const opening = this.message?.added ?? readEvent(objectText({ output_index: -1 }));
    const data = objectText({
      type,
      item_id: joined.id,
      output_index: opening.value.output_index,
      content_index: 0,
      ...members,
      sequence_number: like.value.sequence_number,
    });
    const event = readEvent(data, like.name && type);
    // If the server gives no index, its events name the reply's item by id, and this event names the client's.
    for (const naming of [opening, event]) this.items.resume(naming, joined);
    this.items.read(event);
  }
}
