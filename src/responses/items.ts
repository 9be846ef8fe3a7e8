/**
 * Which item an event is about, and what the client calls it.
 *
 * Upstream ids repeat, go missing, and may differ between a message's deltas and its done event.
 * So an id only ever finds an item that is still open; an item's identity is its `index`.
 */
import type { GrowingText, Ledger, Table } from "../json/ledger.ts";
import { asNumber, asString } from "../json/value.ts";
import {
  type Dialect,
  type Item,
  textOfMessage,
  typeOfItem,
  type UpstreamEvent,
  withoutFootnotes,
} from "./events.ts";

/** Never renamed: the client answers by its id, and the upstream must know that answer. */
export const APPROVAL = "mcp_approval_request";

/** How much of a content part's lifecycle the client has had. */
export type Stage = "none" | "added" | "text_done" | "done";

export interface OpenItem {
  /** Its place in the run's output, which is the client's `output_index`. */
  index: number;
  type: string;
  id?: string;
  upstreamId?: string;
  /** The item as the client had it in `output_item.added`, if it did. */
  announced?: string;
  /** Whether the client's events about it carry `output_index`. */
  indexed: boolean;
  step?: number;
  /** One for each content part of a message. A function call has one, for its arguments. */
  parts: Stage[];
}

export class Items {
  private readonly state: { count: number; leg: number; upstreamIndexes: boolean; breakDue?: boolean };
  private readonly opened: Table<number, OpenItem>;
  private readonly finished: Table<number, string>;
  /** Each upstream id, with the leg that used it first. */
  private readonly usedIds: Table<string, number>;
  // No leg survives its driver, so these need no place in the ledger.
  private readonly indexByUpstreamIndex = new Map<number, number>();
  private readonly indexByUpstreamId = new Map<string, number>();

  constructor(
    private readonly ledger: Ledger,
    private readonly dialect: Dialect,
    private readonly runId: string,
  ) {
    this.state = ledger.record("items", { count: 0, leg: 0, upstreamIndexes: false });
    this.opened = ledger.table("open");
    this.finished = ledger.table("output");
    this.usedIds = ledger.table("ids");
  }

  get count(): number {
    return this.state.count;
  }

  /** Whether the upstream puts `output_index` on its events. */
  get upstreamIndexes(): boolean {
    return this.state.upstreamIndexes;
  }

  /** Whether a paragraph break must come before the next message. */
  get breakDue(): boolean {
    return this.state.breakDue === true;
  }

  set breakDue(due: boolean) {
    this.state.breakDue = due || undefined;
  }

  get anyOpen(): boolean {
    return this.opened.size > 0;
  }

  openAt(index: number): OpenItem | undefined {
    return this.opened.get(index);
  }

  allOpen(): OpenItem[] {
    return [...this.opened.values()];
  }

  /** The text of each finished item, and of any `others`, in the order in which they began. */
  output(others: [number, string][] = []): string[] {
    return [...this.finished, ...others].sort(([a], [b]) => a - b).map(([, text]) => text);
  }

  startLeg(): void {
    this.state.leg++;
    this.indexByUpstreamId.clear();
    this.startLifecycle();
  }

  startLifecycle(): void {
    this.indexByUpstreamIndex.clear();
  }

  finishedInLeg(upstreamId: string | undefined): boolean {
    const indexOf = (isMessage: boolean) => this.indexByUpstreamId.get(key(isMessage, upstreamId)) ?? -1;
    return (
      upstreamId !== undefined && [true, false].some((isMessage) => this.finished.has(indexOf(isMessage)))
    );
  }

  clientIndex(upstreamIndex: number): number | undefined {
    return this.indexByUpstreamIndex.get(upstreamIndex);
  }

  find(event: UpstreamEvent, isMessage: boolean, id = asString(event.value.item_id)): OpenItem | undefined {
    const byIndex = this.opened.get(this.clientIndex(asNumber(event.value.output_index) ?? -1) ?? -1);
    const idsAgree = id === undefined || byIndex?.upstreamId === undefined || byIndex.upstreamId === id;
    if (byIndex && idsAgree && (byIndex.type === "message") === isMessage) return byIndex;
    return this.opened.get(this.indexByUpstreamId.get(key(isMessage, id)) ?? -1);
  }

  /**
   * The open items that a done event finishes: one, or several if each delta came under a new id.
   * A done message repeats its deltas, so its text tells where the ids do not.
   */
  finishedBy(event: UpstreamEvent, done: Item): OpenItem[] {
    const isMessage = typeOfItem(done.value) === "message";
    const found = this.find(event, isMessage, asString(done.value.id));
    if (!isMessage || event.value.output_index !== undefined) return found ? [found] : [];
    const text = withoutFootnotes(textOfMessage(done.value));
    const sent = (item: OpenItem) =>
      item.type === "message" ? withoutFootnotes(this.textOf(item, 0).whole) : "";

    const fragments: OpenItem[] = [];
    let length = 0;
    for (const item of this.opened.values()) {
      const fragment = sent(item);
      if (fragment === "" || !text.startsWith(fragment, length)) break;
      fragments.push(item);
      length += fragment.length;
    }
    if (fragments.length > 0 && (!found || fragments.includes(found))) return fragments;

    const newest = this.opened.get(this.state.count - 1);
    const item = found ?? newest;
    if (!item) return [];
    // Once other items have followed, an equal id may just be a repeated one.
    const repeats = sent(item) !== "" && text.startsWith(sent(item));
    return repeats || (item === found && item === newest) ? [item] : [];
  }

  open(type: string, upstreamId: string | undefined, upstreamIndex?: number): OpenItem {
    const index = this.state.count++;
    const id =
      this.dialect === "openai" ? this.uniqueId(upstreamId, index, type) : this.idInLeg(upstreamId, type);
    const indexed = this.dialect === "openai" || upstreamIndex !== undefined;
    const item: OpenItem = { index, type, id, upstreamId, indexed, parts: [] };
    this.state.upstreamIndexes ||= upstreamIndex !== undefined;
    if (upstreamIndex !== undefined) this.indexByUpstreamIndex.set(upstreamIndex, index);
    this.indexByUpstreamId.set(key(type === "message", upstreamId), index);
    this.opened.set(index, item);
    return item;
  }

  update(item: OpenItem, changes: Partial<OpenItem>): void {
    this.opened.set(item.index, Object.assign(item, changes));
  }

  setStage(item: OpenItem, part: number, stage: Stage): void {
    item.parts[part] = stage;
    this.update(item, {});
  }

  /** What the client has had of one part, in deltas. */
  textOf(item: OpenItem, part: number): GrowingText {
    return this.ledger.text(`${item.index}.${part}`);
  }

  /** An item closed without its text stays out of the output. */
  close(item: OpenItem, text?: string): void {
    for (let part = 0; part <= item.parts.length; part++) this.ledger.dropText(`${item.index}.${part}`);
    this.opened.delete(item.index);
    if (text !== undefined) this.finished.set(item.index, text);
  }

  finishedText(index: number): string | undefined {
    return this.finished.get(index);
  }

  revise(index: number, text: string): void {
    if (this.finished.get(index) !== text) this.finished.set(index, text);
  }

  /** Repeats within a leg are the upstream's own, and are mirrored. Only those across legs are ours. */
  idInLeg(upstreamId: string | undefined, type?: string): string | undefined {
    if (upstreamId === undefined) return undefined;
    if (!this.usedIds.has(upstreamId)) this.usedIds.set(upstreamId, this.state.leg);
    const fresh = this.usedIds.get(upstreamId) === this.state.leg;
    return fresh || type === APPROVAL ? upstreamId : `${upstreamId}_leg${this.state.leg}`;
  }

  private uniqueId(upstreamId: string | undefined, index: number, type: string): string {
    const id = (type === APPROVAL && upstreamId) || freeId(upstreamId, index, this.runId, this.usedIds);
    this.usedIds.set(id, this.state.leg);
    return id;
  }
}

/** The item's own id if nothing has taken it, else one made from its place in the run. */
export function freeId(
  id: string | undefined,
  index: number,
  runId: string,
  taken: { has(id: string): boolean },
) {
  let free = id || `item_${runId.slice(-12)}_${index}`;
  while (taken.has(free)) free = `${free}_${index}`;
  return free;
}

function key(isMessage: boolean, upstreamId: string | undefined): string {
  return `${isMessage ? "message" : "other"}:${upstreamId ?? ""}`;
}
