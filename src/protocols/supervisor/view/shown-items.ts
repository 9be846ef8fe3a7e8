/**
 * The run's items as the client knows them: each item's id and `output_index`, and how much of it has been
 * sent. The indexes have no gaps. A strict client also gets one id for each item, which no other item has.
 */

import { member, patch, stringIn } from "../../../core/json/text.ts";
import type { JsonObject } from "../../../core/json/value.ts";
import type { Fact, ItemOpened, ItemsRevised, Json, Stage } from "../../../core/log/format.ts";
import type { Output } from "../../../core/log/output.ts";
import { APPROVAL, itemSoFar } from "../../responses-format/events.ts";
import { itemId } from "../item-ids.ts";
import { freeId, strictItem } from "./strict.ts";

export interface ShownItem {
  /** `index` is the item's position in the log. `place` is the client's `output_index`, which skips hidden items. */
  index: number;
  place: number;
  type: string;
  id?: string;
  /** The item as the client had it in `output_item.added`, if it did. */
  announced?: Json;
  /** Whether the client's events about it carry `output_index`. */
  indexed: boolean;
  fields?: JsonObject;
  /** How much of each content part's lifecycle the client has had. A function call has one, for its arguments. */
  parts: (Stage | "none")[];
  annotations: number;
  /** Set if the id is the gateway's own or comes from format 1. Such an id is the same in all of the item's events. */
  hasFixedId: boolean;
}

export class ShownItems {
  /** Whether the upstream puts `output_index` on its events. */
  upstreamIndexes = false;
  private readonly opened = new Map<number, ShownItem>();
  /** Each text is the upstream's, shared with the run's state. The client's form is only made when it is needed. */
  private readonly finished = new Map<number, { place: number; text: Json | (() => Json); id?: string }>();
  /** Each id in use, with the number of the upstream request that used it first. */
  private readonly usedIds = new Map<string, number>();
  private requests = 0;
  private count = 0;

  constructor(
    private readonly output: Output,
    readonly runId: string,
    readonly strict: boolean,
    private readonly ownIds: boolean,
  ) {}

  note(fact: Fact): void {
    if (fact.type === "leg_started") this.requests++;
    else if (fact.type === "item_opened") this.open(fact);
    else if (fact.type === "items_revised") this.revise(fact);
    else if (fact.type === "carried_over") {
      this.requests = fact.requests;
      for (const id of fact.ids) this.usedIds.set(id, 0);
    }
  }

  at(index: number): ShownItem {
    return this.opened.get(index) as ShownItem;
  }

  /** What the client has had of each part, in deltas. */
  textsOf({ index, parts }: ShownItem): string[] {
    const texts = this.output.textsOf(index);
    return Array.from({ length: Math.max(parts.length, texts.length) }, (_, part) => texts[part] ?? "");
  }

  /** The item as the client has it so far. */
  asSent(item: ShownItem, status?: string, texts = this.textsOf(item)): Json {
    return itemSoFar(item, texts, status);
  }

  /** The upstream's item as the client is to see it. */
  shown(text: Json, id: string | undefined, status?: string): Json {
    if (this.strict) return strictItem(text, id, status);
    return id === undefined || id === stringIn(member(text, "id")) ? text : patch(text, { id });
  }

  /** An item closed without its text stays out of the output. An item that the view has made gives a function. */
  close({ index, place }: ShownItem, text?: Json | (() => Json), id?: string): void {
    this.opened.delete(index);
    if (text !== undefined) this.finished.set(index, { place, text, id });
  }

  /** The output as it stands, half-streamed items included, in the order in which they began. */
  all(): Json[] {
    const finished = [...this.finished.values()].map(({ place, text, id }) => ({
      place,
      text: typeof text === "string" ? this.shown(text, id) : text(),
    }));
    const open = [...this.opened.values()].map((item) => ({
      ...item,
      text: this.asSent(item, "in_progress"),
    }));
    return [...finished, ...open].sort((a, b) => a.place - b.place).map(({ text }) => text);
  }

  /** An id that repeats within a leg is passed on, as with no gateway. An id from an earlier leg gets a suffix. */
  idInLeg(upstreamId: string | undefined, type?: string): string | undefined {
    if (upstreamId === undefined) return undefined;
    if (!this.usedIds.has(upstreamId)) this.usedIds.set(upstreamId, this.requests);
    const fresh = this.usedIds.get(upstreamId) === this.requests;
    return fresh || type === APPROVAL ? upstreamId : `${upstreamId}_leg${this.requests}`;
  }

  idOfItemInLeg(text: Json): string | undefined {
    return this.idInLeg(stringIn(member(text, "id")), stringIn(member(text, "type")));
  }

  private open({ item: index, itemType: type, id: upstreamId, indexed, fields, knownAs }: ItemOpened): void {
    const fixedId = knownAs ?? (this.ownIds ? itemId(this.runId, index, type) : undefined);
    const id =
      fixedId ?? (this.strict ? this.uniqueId(upstreamId, index, type) : this.idInLeg(upstreamId, type));
    const shown = {
      place: this.count++,
      indexed: this.strict || !!indexed,
      hasFixedId: fixedId !== undefined,
    };
    this.upstreamIndexes ||= indexed === true;
    this.opened.set(index, { index, type, id, fields, parts: [], annotations: 0, ...shown });
  }

  /** Reorders the revised items among the places that they had. Hidden and synthetic items stay where they are. */
  private revise({ versions }: ItemsRevised): void {
    const moves = versions.flatMap(({ item, place: index, text }) => {
      const known = this.finished.get(item);
      this.finished.delete(item);
      if (typeof known?.text !== "string") return known ? { ...known, index, stays: true } : [];
      const id = this.strict || this.ownIds ? known.id : this.idOfItemInLeg(text);
      return { index, place: known.place, text, id, stays: false };
    });
    const places = moves.flatMap(({ place, stays }) => (stays ? [] : place)).sort((a, b) => b - a);
    for (const { index, place, text, id, stays } of moves) {
      this.finished.set(index, { place: stays ? place : (places.pop() as number), text, id });
    }
  }

  private uniqueId(upstreamId: string | undefined, index: number, type: string): string {
    const id = (type === APPROVAL && upstreamId) || freeId(upstreamId, index, this.runId, this.usedIds);
    this.usedIds.set(id, this.requests);
    return id;
  }
}
