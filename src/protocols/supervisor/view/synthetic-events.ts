/**
 * Item events that the gateway writes itself. A strict client gets every event of an item's life that the
 * upstream left out. Every client gets the events that close an item which was cut off.
 */
import { elements, member, membersOf, objectText, patch, Raw, stringIn } from "../../../core/json/text.ts";
import type { Json } from "../../../core/log/format.ts";
import {
  ARGUMENTS_DELTA,
  ITEM_ADDED,
  ITEM_DONE,
  PART_ADDED,
  PART_DONE,
  TEXT_DELTA,
  TEXT_DONE,
  textPart,
} from "../../responses-format/events.ts";
import type { Frames } from "./frames.ts";
import type { ShownItem, ShownItems } from "./shown-items.ts";

const PARAGRAPH_BREAK = "\n\n";

export class SyntheticEvents {
  constructor(
    private readonly items: ShownItems,
    private readonly frames: Frames,
    private readonly strict: boolean,
  ) {}

  /** Makes sure that a strict client knows the item before anything else is said about it. */
  announce(item: ShownItem, source?: Json): void {
    if (!this.strict || item.announced !== undefined) return;
    item.announced =
      item.type === "message" || !source
        ? objectText({ type: item.type, id: item.id, role: "assistant", status: "in_progress", content: [] })
        : inProgress(source);
    this.send(ITEM_ADDED, item, { item: new Raw(item.announced) });
  }

  /** Makes sure that the message has this content part, and that a strict client knows it. */
  openPart(item: ShownItem, part: number, empty: unknown = textPart("")): void {
    if (item.parts[part] !== undefined) return;
    this.announce(item);
    item.parts[part] = this.strict ? "added" : "none";
    if (this.strict) this.sendAbout(PART_ADDED, item, part, { part: empty });
  }

  /** A delta for more of a message's text or of a call's arguments. */
  sendDelta(item: ShownItem, part: number, delta: string | Raw): void {
    if (item.type === "function_call") this.send(ARGUMENTS_DELTA, item, { item_id: item.id, delta });
    if (item.type !== "message") return;
    this.openPart(item, part);
    this.sendAbout(TEXT_DELTA, item, part, { delta });
  }

  /**
   * Closes the item as `incomplete`. A discarded item will be followed by other text, so it ends with a
   * paragraph break. It is also left out of the final output, so that no text appears there twice.
   */
  cut(item: ShownItem, fate: "discard" | "keep"): void {
    const texts = this.items.textsOf(item);
    const part = item.parts.length - 1;
    const takesText = item.parts[part] === "none" || item.parts[part] === "added";
    if (fate === "discard" && item.type === "message" && takesText) {
      this.sendDelta(item, part, PARAGRAPH_BREAK);
      texts[part] += PARAGRAPH_BREAK;
    }
    const text = this.items.asSent(item, "incomplete", texts);
    this.sendDone(item, text, texts);
    this.items.close(item, fate === "keep" ? text : undefined, item.id);
  }

  /** A finished message can take no more text, so the break is an empty message that is cut at once. */
  sendParagraphBreak(item: ShownItem): void {
    const { items, frames } = this;
    item.indexed ||= items.upstreamIndexes;
    // Where items have indexes, clients throw on one that was not announced.
    const synthetic = item.indexed ? new SyntheticEvents(items, frames, true) : this;
    synthetic.openPart(item, 0);
    synthetic.cut(item, "discard");
  }

  /** Sends what must come before the item's done event. A strict client builds its text from these. */
  sendBeforeDone(item: ShownItem, done: Json, sent = this.items.textsOf(item)): void {
    const wasAnnounced = item.announced !== undefined;
    this.announce(item, done);
    if (item.type === "message") {
      // Deltas without a `content_index` all went to the first part, though they may hold later parts' text.
      let surplus = item.parts.length === 1 ? (sent[0] ?? "") : "";
      for (const [part, partText] of elements(member(done, "content")).entries()) {
        const text = stringIn(member(partText, "text")) ?? "";
        const had = surplus.slice(0, text.length);
        surplus = text.startsWith(had) ? surplus.slice(text.length) : "";
        this.closePart(item, part, partText, sent[part] ?? (text.startsWith(had) ? had : ""));
      }
    } else if (this.strict && wasAnnounced && item.type === "function_call" && item.parts[0] !== "done") {
      this.sendRestOfText(item, 0, sent[0] ?? "", stringIn(member(done, "arguments")) ?? "");
    }
  }

  sendDone(item: ShownItem, done: Json, sent?: string[]): void {
    this.sendBeforeDone(item, done, sent);
    this.send(ITEM_DONE, item, { item: new Raw(done) });
  }

  /** Sends the rest of a text as a delta. If the text differs from what was sent, no event can correct that. */
  private sendRestOfText(item: ShownItem, part: number, sent: string, whole: string): void {
    if (whole !== sent && whole.startsWith(sent)) this.sendDelta(item, part, whole.slice(sent.length));
  }

  private closePart(item: ShownItem, part: number, partText: Json, sent: string): void {
    const fields = membersOf(partText);
    const isText = stringIn(fields.get("type")) === "output_text";
    this.openPart(item, part, isText ? undefined : new Raw(partText));
    const stage = item.parts[part];
    if (stage === "none" || stage === "done") return;
    if (stage === "added" && isText) {
      const text = stringIn(fields.get("text")) ?? "";
      this.sendRestOfText(item, part, sent, text);
      this.sendAbout(TEXT_DONE, item, part, { text });
    }
    this.sendAbout(PART_DONE, item, part, { part: new Raw(partText) });
  }

  private sendAbout(type: string, item: ShownItem, part: number, fields: Record<string, unknown>): void {
    this.send(type, item, { item_id: item.id, content_index: item.indexed ? part : undefined, ...fields });
  }

  send(type: string, item: ShownItem, fields: Record<string, unknown>): void {
    const index = item.indexed ? item.place : undefined;
    // An upstream that announces no items puts the response's id on every event, and its clients rely on that.
    const id = this.strict ? undefined : this.items.runId;
    this.frames.send(type, new Map(), { output_index: index, ...fields, id, ...item.fields });
  }
}

function inProgress(item: Json): Json {
  return member(item, "status") ? patch(item, { status: "in_progress" }) : item;
}
