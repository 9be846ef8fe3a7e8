/** The answer so far, in the upstream's own words: its items, open and finished, and its calls. */
import { bytesHeld } from "../json/text.ts";
import type { Call, Fact, ItemsRevised, Json, Stage } from "./format.ts";

const MAX_UNJOINED_PIECES = 64;

/** One content part of a message, or a call's arguments. */
export class Part {
  stage?: Stage;
  /** The length of `escaped`. */
  length = 0;
  private joined = "";
  private pieces: string[] = [];

  /** The text with the JSON escapes that the deltas used. The finished item nearly always uses the same. */
  get escaped(): string {
    return this.joined + this.pieces.join("");
  }

  get text(): string {
    return JSON.parse(`"${this.escaped}"`) as string;
  }

  append(escaped: string): void {
    this.length += escaped.length;
    // A piece is often a slice that keeps a whole network read in memory, so pieces are joined regularly.
    if (this.pieces.push(escaped) < MAX_UNJOINED_PIECES) return;
    this.joined = this.escaped;
    this.pieces = [];
  }
}

export interface OpenItem {
  index: number;
  type: string;
  id?: string;
  announced?: Json;
  parts: Part[];
}

export class Output {
  /** How many items have been opened. */
  count = 0;
  /** About how many bytes all this holds. */
  size = 0;
  readonly open = new Map<number, OpenItem>();
  readonly finished = new Map<number, Json>();
  /** For each place that a revision has moved an item to, where that item was opened. */
  readonly origins = new Map<number, number>();
  /** Calls with no output yet, and the round that each was made in. */
  readonly unsettled = new Map<string, number | undefined>();
  /** Calls that wait for a person's approval, and approved ones whose output has not been seen. */
  readonly asked = new Set<string>();
  readonly approved = new Set<string>();
  /** The history's last line, if that is an aside. */
  endsInAside?: Json;
  private readonly asides: [place: number, text: Json][] = [];

  /** The finished items in the order in which they began. */
  items(): Json[] {
    return inOrder([...this.finished]);
  }

  /** The finished items, the asides and any `others`, in order. */
  history(others: [place: number, text: Json][] = []): Json[] {
    return inOrder([...this.finished, ...others, ...this.asides]);
  }

  get hasAsides(): boolean {
    return this.asides.length > 0;
  }

  textsOf(index: number): string[] {
    return this.open.get(index)?.parts.map((part) => part.text) ?? [];
  }

  apply(fact: Fact): void {
    switch (fact.type) {
      case "delta":
        if (!fact.apart) this.append(fact.item, fact.part, fact.values[0] as string);
        break;
      case "item_opened":
        this.count = fact.item + 1;
        this.open.set(fact.item, { index: fact.item, type: fact.itemType, id: fact.id, parts: [] });
        break;
      case "item_announced":
        (this.open.get(fact.item) as OpenItem).announced = fact.text;
        this.size += fact.text.length;
        if (fact.start) this.append(fact.item, 0, fact.start);
        break;
      case "detail":
        if (fact.item !== undefined && fact.stage) this.partOf(fact.item, fact.part).stage = fact.stage;
        break;
      case "item_finished":
        this.close(fact.item);
        this.keep(fact.item, fact.text);
        this.endsInAside = undefined;
        break;
      case "item_cut":
        this.close(fact.item);
        break;
      case "items_revised":
        this.revise(fact);
        break;
      case "items_withdrawn":
        this.withdraw(fact.from);
        break;
      case "aside":
        this.asides.push([this.count - 0.5, fact.text]);
        this.endsInAside = fact.text;
        this.size += fact.text.length;
        break;
      case "call":
        this.applyCall(fact);
    }
  }

  private revise({ versions }: ItemsRevised): void {
    const origins = versions.map(({ item }) => this.origins.get(item) ?? item);
    for (const [at, { place, text }] of versions.entries()) {
      this.keep(place, text);
      this.origins.set(place, origins[at] as number);
    }
  }

  private withdraw(from: number): void {
    for (let index = from; index < this.count; index++) {
      if (this.open.has(index)) this.close(index);
      this.size -= bytesHeld(this.finished.get(index) ?? "");
      this.finished.delete(index);
    }
  }

  private applyCall({ id, is, round }: Call): void {
    if (is === "made" || is === "approved") this.unsettled.set(id, round);
    if (is === "settled" || is === "answered") this.unsettled.delete(id);
    if (is === "asked" || is === "approved") this[is].add(id);
    if (is === "answered") for (const ids of [this.asked, this.approved]) ids.delete(id);
  }

  private append(index: number, part: number, escaped: string): void {
    this.partOf(index, part).append(escaped);
    this.size += 2 * escaped.length;
  }

  private partOf(index: number, part: number): Part {
    const { parts } = this.open.get(index) as OpenItem;
    while (parts.length <= part) parts.push(new Part());
    return parts[part] as Part;
  }

  private close(index: number): void {
    const { parts, announced = "" } = this.open.get(index) as OpenItem;
    this.size -= parts.reduce((sum, { length }) => sum + 2 * length, announced.length);
    this.open.delete(index);
  }

  private keep(index: number, text: Json): void {
    this.size += bytesHeld(text) - bytesHeld(this.finished.get(index) ?? "");
    this.finished.set(index, text);
  }
}

function inOrder(lines: [number, Json][]): Json[] {
  return lines.sort(([a], [b]) => a - b).map(([, text]) => text);
}
