import { isDeepStrictEqual } from "node:util";
import { GatewayError } from "../../core/errors.ts";
import type { Conversation, Revision, Slot } from "../../core/run/conversation.ts";
import { tagOf } from "../../core/run/id.ts";
import { Hints } from "../hints.ts";
import {
  type Amendment,
  type Appended,
  type Closing,
  type Fence,
  type KeptReport,
  type NewRun,
  PAGE_BYTES,
  type Page,
  type RunStore,
  type StoredEntry,
  type StoredRun,
  supersedes,
  type Write,
} from "../store.ts";
import { ROW_BYTES, RUN_BYTES, SLOT_BYTES, sizeOf, unshared, WRITE_BYTES } from "./sizes.ts";

interface Sized {
  bytes: number;
  expiresAt: number;
}

interface RunRow extends Sized {
  run: Omit<StoredRun, "unreadFor" | "usefulFor" | "conversation">;
  request?: Buffer;
  /** By index. Those that were replaced leave holes. */
  entries: (Buffer | undefined)[];
  readAt: number;
  usefulUntil?: number;
}

interface ConversationRow extends Sized {
  conversation: Conversation;
  slots: Map<number, Slot>;
}

export class MemoryRuns implements RunStore {
  private readonly runs = new Map<string, RunRow>();
  private readonly conversations = new Map<string, ConversationRow>();
  private readonly reports = new Map<string, Sized & { sealed: Buffer; delivery: string }>();
  /** Finished runs, reports and idle conversations, the oldest first. */
  private readonly evictable = new Map<Sized, () => void>();
  private readonly hints = new Hints();
  private bytes = 0;

  constructor(private readonly capacity: number) {}

  has(id: string): boolean {
    return this.row(id) !== undefined;
  }

  hasReport(id: string): boolean {
    return this.unlessExpired(this.reports.get(id)) !== undefined;
  }

  sweep(): void {
    for (const row of this.evictable.keys()) this.unlessExpired(row);
  }

  async conversation(tag: string): Promise<Conversation | undefined> {
    return this.conversationRow(tag)?.conversation;
  }

  async lineage(tag: string, slot: number, most = Infinity): Promise<Slot[]> {
    const slots = this.conversationRow(tag)?.slots;
    const lineage: Slot[] = [];
    for (let at = slot, found = slots?.get(at); found && lineage.length < most; found = slots?.get(at)) {
      lineage.push(found);
      at = found.parent ?? at - 1;
    }
    return lineage.reverse();
  }

  async lineageSizes(tag: string, slot: number, most?: number): Promise<{ id: string; bytes: number }[]> {
    return (await this.lineage(tag, slot, most)).map(({ id, record }) => ({
      id,
      bytes: record?.length ?? 0,
    }));
  }

  async revise(tag: string, revision: Revision): Promise<boolean> {
    return this.reviseNow(tag, revision);
  }

  async create({ id, replica, request, usefulFor, ...parts }: NewRun, revision: Revision): Promise<boolean> {
    if (this.has(id)) return true;
    const fence = { replica, epoch: 1 };
    const run = { ...withUnshared(parts), fence, length: 0, ended: false, cancelled: false };
    const bytes = RUN_BYTES + sizeOfRun(run) + sizeOf(request);
    this.makeRoom(bytes + ROW_BYTES + SLOT_BYTES);
    if (!this.reviseNow(tagOf(id), revision)) return false;

    const usefulUntil = usefulFor && Date.now() + usefulFor;
    const row: RunRow = { bytes: 0, expiresAt: Infinity, run, entries: [], readAt: Date.now(), usefulUntil };
    row.request = unshared(request);
    this.resize(row, bytes);
    this.runs.set(id, row);
    return true;
  }

  async inspect(id: string, asReader = false): Promise<StoredRun | undefined> {
    const row = this.row(id, asReader);
    if (!row) return undefined;
    return {
      ...row.run,
      unreadFor: Date.now() - row.readAt,
      usefulFor: row.usefulUntil && row.usefulUntil - Date.now(),
      conversation: this.conversationRow(tagOf(id))?.conversation,
    };
  }

  async request(id: string): Promise<Buffer | undefined> {
    return this.row(id)?.request;
  }

  async report(id: string): Promise<Buffer | undefined> {
    return this.unlessExpired(this.reports.get(id))?.sealed;
  }

  async reportedDelivery(id: string): Promise<string | undefined> {
    return this.unlessExpired(this.reports.get(id))?.delivery;
  }

  async append(id: string, fence: Fence, write: Write): Promise<Appended> {
    const row = this.writable(id, fence, write);
    if (typeof row === "string") return row;
    this.makeRoom(WRITE_BYTES + sizeOf(write.entry) + sizeOf(write.summary));
    return this.write(id, row, write);
  }

  /** An ending is never refused for lack of memory, because only an ended run can be evicted. */
  async end(
    id: string,
    fence: Fence,
    write: Write,
    { keepFor, revision, report }: Closing,
  ): Promise<Appended | "moved"> {
    const row = this.writable(id, fence, write);
    if (typeof row === "string") return row;
    if (revision && !this.isUnchanged(tagOf(id), revision.from)) return "moved";
    // First, so that the run is evicted before its conversation is.
    this.expireAfter(row, keepFor, () => this.runs.delete(id));
    if (revision) this.reviseNow(tagOf(id), revision);
    if (report) this.keepReport(id, report, row.run.delivery);
    this.resize(row, -sizeOf(row.request));
    Object.assign(row, { request: undefined, readAt: Date.now() });
    this.change(row, { ended: true, credential: undefined, spares: undefined });
    return this.write(id, row, write);
  }

  async read(id: string, from: number, asReader = false): Promise<Page | undefined> {
    const row = this.row(id, asReader);
    if (!row) return undefined;
    const { length, ended } = row.run;
    const entries: StoredEntry[] = [];
    for (let index = from, bytes = 0; index < length && bytes < PAGE_BYTES; index++) {
      const sealed = row.entries[index];
      if (sealed) entries.push({ index, sealed });
      bytes += sealed?.length ?? 0;
    }
    return { entries, length, ended };
  }

  watch(id: string, onHint: () => void): () => void {
    return this.hints.listen(id, onHint);
  }

  async claim(id: string, epoch: number, replica: string): Promise<boolean> {
    const row = this.row(id);
    if (!row || row.run.ended) return false;
    if (row.run.fence.epoch === epoch) {
      row.run.fence = { replica, epoch: epoch + 1 };
      row.readAt = Date.now();
    }
    return row.run.fence.epoch === epoch + 1 && row.run.fence.replica === replica;
  }

  async amend(id: string, change: Amendment): Promise<void> {
    const row = this.row(id);
    if (row && (!row.run.ended || "header" in change)) this.change(row, change);
  }

  async keep(id: string, bound: "at_least" | "at_most", time: number): Promise<void> {
    const row = this.row(id);
    if (row?.run.ended)
      row.expiresAt = Math[bound === "at_most" ? "min" : "max"](row.expiresAt, Date.now() + time);
  }

  async swapDelivery(id: string, expected: string | undefined, next: string): Promise<boolean> {
    const row = this.row(id);
    if (!row || (expected !== undefined && ![expected, next].includes(row.run.delivery))) return false;
    this.change(row, { delivery: next });
    const report = this.reports.get(id);
    if (report) {
      this.resize(report, sizeOf(next) - sizeOf(report.delivery));
      report.delivery = next;
    }
    row.readAt = Date.now();
    return true;
  }

  async erase(id: string): Promise<void> {
    const row = this.row(id);
    if (!row?.run.ended) return;
    this.evict(row);
    const report = this.reports.get(id);
    if (report) this.evict(report);
  }

  async putReport(id: string, report: KeptReport, delivery: string): Promise<void> {
    const earlier = this.reports.get(id);
    if (earlier) this.evict(earlier);
    this.makeRoom(ROW_BYTES + sizeOf(report.sealed));
    this.keepReport(id, report, delivery);
  }

  private keepReport(id: string, { sealed, keepFor }: KeptReport, delivery: string): void {
    const row = { bytes: 0, expiresAt: Infinity, sealed: unshared(sealed), delivery };
    this.reports.set(id, row);
    this.resize(row, ROW_BYTES + sizeOf(sealed) + sizeOf(delivery));
    this.expireAfter(row, keepFor, () => this.reports.delete(id));
  }

  /** The run's row if the write should be made, or else the result to return. */
  private writable(id: string, fence: Fence, { index }: Write): RunRow | Appended {
    const row = this.row(id);
    if (!row || row.run.fence.epoch < fence.epoch) return "lost";
    if (supersedes(row.run.fence, fence)) return "fenced";
    if (index < row.run.length) return "stored";
    if (row.run.ended) return "fenced";
    return index > row.run.length ? "lost" : row;
  }

  private write(id: string, row: RunRow, { index, entry, replaces = 0, summary }: Write): "stored" {
    this.resize(row, WRITE_BYTES + sizeOf(entry) - sum(row.entries.slice(index - replaces)));
    row.entries.fill(undefined, index - replaces).push(unshared(entry));
    row.run.length = index + 1;
    if (summary) this.change(row, { summary });
    this.hints.notify(id);
    return "stored";
  }

  private change(row: RunRow, fields: Partial<RunRow["run"]>): void {
    const before = sizeOfRun(row.run);
    Object.assign(row.run, withUnshared(fields));
    this.resize(row, sizeOfRun(row.run) - before);
  }

  private isUnchanged(tag: string, seen: Conversation | undefined): boolean {
    const now = this.conversationRow(tag)?.conversation;
    return now?.head === seen?.head && isDeepStrictEqual(now?.queue, seen?.queue);
  }

  private reviseNow(tag: string, { from, to, write, expiry }: Revision): boolean {
    if (!this.isUnchanged(tag, from)) return false;
    const known = this.conversationRow(tag);
    if (!to) {
      if (known) this.evict(known);
      this.conversations.delete(tag);
      return true;
    }
    const row = known ?? { bytes: 0, expiresAt: Infinity, conversation: to, slots: new Map<number, Slot>() };
    if (!known) this.resize(row, ROW_BYTES);
    const { first, last } = row.conversation;
    for (let slot = first; slot < to.first; slot++) this.setSlot(row, slot, undefined);
    for (let slot = last; slot > to.last; slot--) this.setSlot(row, slot, undefined);
    if (write) {
      const parent = write.parent ?? row.slots.get(write.slot)?.parent;
      this.setSlot(row, write.slot, { id: write.id, record: write.record && unshared(write.record), parent });
    }
    row.conversation = to;
    this.conversations.set(tag, row);

    if (expiry === "never") {
      row.expiresAt = Infinity;
      this.evictable.delete(row);
    } else if (expiry) {
      const time = "after" in expiry ? expiry.after : Math.min(expiry.atMost, row.expiresAt - Date.now());
      this.expireAfter(row, time, () => this.conversations.delete(tag));
    }
    return true;
  }

  private setSlot(row: ConversationRow, number: number, slot: Slot | undefined): void {
    this.resize(row, sizeOfSlot(slot) - sizeOfSlot(row.slots.get(number)));
    if (slot) row.slots.set(number, slot);
    else row.slots.delete(number);
  }

  private row(id: string, asReader = false): RunRow | undefined {
    const row = this.unlessExpired(this.runs.get(id));
    if (row && asReader) row.readAt = Date.now();
    return row;
  }

  private conversationRow(tag: string): ConversationRow | undefined {
    return this.unlessExpired(this.conversations.get(tag));
  }

  private unlessExpired<Row extends Sized>(row: Row | undefined): Row | undefined {
    if (!row || row.expiresAt > Date.now()) return row;
    this.evict(row);
    return undefined;
  }

  private expireAfter(row: Sized, keepFor: number, remove: () => void): void {
    row.expiresAt = Date.now() + keepFor;
    this.evictable.set(row, remove);
  }

  private evict(row: Sized): void {
    this.evictable.get(row)?.();
    this.evictable.delete(row);
    this.resize(row, -row.bytes);
  }

  private resize(row: Sized, change: number): void {
    row.bytes += change;
    this.bytes += change;
  }

  private makeRoom(bytes: number): void {
    for (const row of this.evictable.keys()) {
      if (this.bytes + bytes <= this.capacity) return;
      this.evict(row);
    }
    if (this.bytes + bytes <= this.capacity) return;
    throw new GatewayError({
      code: "store_unavailable",
      message: "The in-process store is full of live runs.",
    });
  }
}

/** Without its log. */
function sizeOfRun({ header, summary, credential, spares, delivery, joinKey }: RunRow["run"]): number {
  return sum([header, summary, credential, spares, delivery, joinKey]);
}

function sizeOfSlot(slot: Slot | undefined): number {
  return slot ? SLOT_BYTES + sizeOf(slot.record) : 0;
}

function sum(values: (Buffer | string | undefined)[]): number {
  return values.reduce((total, value) => total + sizeOf(value), 0);
}

function withUnshared<Fields extends object>(fields: Fields): Fields {
  const copy = { ...fields };
  for (const name in copy) {
    const value = copy[name];
    if (Buffer.isBuffer(value)) copy[name] = unshared(value) as typeof value;
  }
  return copy;
}
