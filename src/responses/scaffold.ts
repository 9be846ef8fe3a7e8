/**
 * The events about an item that the gateway makes up itself: in the `openai` dialect, whatever part
 * of the lifecycle the upstream left out; in both, the closing of an item that was cut off.
 */
import { elements, member, objectText, patch, Raw } from "../json/text.ts";
import { asString, parseObject } from "../json/value.ts";
import {
  ARGUMENTS_DELTA,
  type Dialect,
  ITEM_ADDED,
  ITEM_DONE,
  type Item,
  PART_ADDED,
  PART_DONE,
  readItem,
  TEXT_DELTA,
  TEXT_DONE,
  textPart,
} from "./events.ts";
import type { Items, OpenItem } from "./items.ts";
import type { Outbox } from "./outbox.ts";
import { strictItem } from "./strict.ts";

export class Scaffold {
  private readonly strict: boolean;

  constructor(
    private readonly items: Items,
    private readonly outbox: Outbox,
    private readonly runId: string,
    dialect: Dialect,
  ) {
    this.strict = dialect === "openai";
  }

  /** Makes sure that a strict client knows the item before anything else is said about it. */
  announce(item: OpenItem, source?: Item): void {
    if (!this.strict || item.announced !== undefined) return;
    const announced =
      item.type === "message" || !source
        ? objectText({ type: item.type, id: item.id, role: "assistant", status: "in_progress", content: [] })
        : inProgress(strictItem(source, item.id));
    this.noteAnnounced(item, announced);
    this.send(ITEM_ADDED, item, { item: new Raw(announced) });
  }

  noteAnnounced(item: OpenItem, announced: string): void {
    this.items.update(item, { announced });
    if (item.type !== "function_call") return;
    this.items.textOf(item, 0).append(asString(parseObject(announced)?.arguments) ?? "");
  }

  /** Makes sure that the message has this content part, and that a strict client knows it. */
  openPart(item: OpenItem, part: number, empty: unknown = textPart("")): void {
    if (item.parts[part] !== undefined) return;
    this.announce(item);
    this.items.setStage(item, part, this.strict ? "added" : "none");
    if (this.strict) this.sendAbout(PART_ADDED, item, part, { part: empty });
  }

  appendText(item: OpenItem, part: number, delta: string): void {
    this.openPart(item, part);
    this.items.textOf(item, part).append(delta);
    this.sendAbout(TEXT_DELTA, item, part, { delta });
  }

  /**
   * Makes up a delta for the rest of a text or of a call's arguments. No event can take any back.
   * `quietly` only notes it, for an item that may never be told whole.
   */
  catchUp(item: OpenItem, part: number, whole = "", quietly = false): void {
    const sent = this.items.textOf(item, part);
    const delta = whole.startsWith(sent.whole) ? whole.slice(sent.whole.length) : "";
    if (delta === "") return;
    if (quietly) sent.append(delta);
    else if (item.type === "message") this.appendText(item, part, delta);
    else if (item.type === "function_call") {
      sent.append(delta);
      this.send(ARGUMENTS_DELTA, item, { item_id: item.id, delta });
    }
  }

  cut(item: OpenItem, fate: "discard" | "keep"): void {
    const part = item.parts.length - 1;
    const takesText = item.parts[part] === "none" || item.parts[part] === "added";
    if (fate === "discard" && item.type === "message" && takesText) this.appendText(item, part, "\n\n");
    const text = this.asSent(item, "incomplete");
    this.sendDone(item, readItem(text));
    this.items.close(item, fate === "keep" ? text : undefined);
  }

  /** A finished message can take no more text, so the break is an empty message that is cut at once. */
  sendParagraphBreak(step: number | undefined): void {
    const { items, outbox, runId } = this;
    items.breakDue = false;
    const item = items.open("message", `msg_break_${items.count}`);
    items.update(item, { step, indexed: item.indexed || items.upstreamIndexes });
    // Where items have indexes, clients throw on one that was not announced.
    const scaffold = item.indexed ? new Scaffold(items, outbox, runId, "openai") : this;
    scaffold.openPart(item, 0);
    scaffold.cut(item, "discard");
  }

  /** Sends what must come before the item's done event. A strict client builds its text from these. */
  leadUpTo(item: OpenItem, done: Item): void {
    this.announce(item, done);
    if (item.type === "message") {
      // Deltas that name no part all went to the first, though they may have held the text of later ones.
      let surplus = item.parts.length === 1 ? this.items.textOf(item, 0).whole : "";
      for (const [part, partText] of elements(member(done.text, "content")).entries()) {
        const text = asString(parseObject(partText)?.text) ?? "";
        const had = surplus.slice(0, text.length);
        surplus = text.startsWith(had) ? surplus.slice(text.length) : "";
        if (part > 0 && text.startsWith(had)) this.items.textOf(item, part).append(had);
        this.closePart(item, part, partText);
      }
    } else if (this.strict && item.type === "function_call" && item.parts[0] !== "done") {
      this.catchUp(item, 0, asString(done.value.arguments));
    }
  }

  sendDone(item: OpenItem, done: Item): void {
    this.leadUpTo(item, done);
    this.send(ITEM_DONE, item, { item: new Raw(done.text) });
  }

  /** The item as the client has it so far. */
  asSent(item: OpenItem, status?: string): string {
    const base = item.announced ?? objectText({ type: item.type, id: item.id, role: "assistant" });
    const sent = (part: number) => this.items.textOf(item, part).whole;
    if (item.type === "function_call") return patch(base, { status, arguments: sent(0) });
    if (item.type !== "message") return patch(base, { status });
    return patch(base, { status, content: item.parts.map((_, part) => textPart(sent(part))) });
  }

  private closePart(item: OpenItem, part: number, partText: string): void {
    const value = parseObject(partText);
    const text = value?.type === "output_text" ? (asString(value.text) ?? "") : undefined;
    this.openPart(item, part, text === undefined ? new Raw(partText) : undefined);
    const stage = item.parts[part];
    if (stage === "none" || stage === "done") return;
    if (stage === "added" && text !== undefined) {
      this.catchUp(item, part, text);
      this.sendAbout(TEXT_DONE, item, part, { text });
    }
    this.sendAbout(PART_DONE, item, part, { part: new Raw(partText) });
  }

  private sendAbout(type: string, item: OpenItem, part: number, fields: Record<string, unknown>): void {
    this.send(type, item, { item_id: item.id, content_index: item.indexed ? part : undefined, ...fields });
  }

  private send(type: string, item: OpenItem, fields: Record<string, unknown>): void {
    const index = item.indexed ? item.index : undefined;
    // A sparse upstream names the response on every event, and its clients rely on that.
    const id = this.strict ? undefined : this.runId;
    this.outbox.send(type, "{}", { output_index: index, ...fields, id, step: item.step });
  }
}

function inProgress(item: string): string {
  return member(item, "status") === undefined ? item : patch(item, { status: "in_progress" });
}
