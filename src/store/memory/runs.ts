import { GatewayError } from "../../errors.ts";
import type { Conversation } from "../../run/conversation.ts";
import { tagOf } from "../../run/id.ts";
import { Hints } from "../hints.ts";
import {
  type Amendment,
  type Appended,
  type Closing,
  type Erasure,
  type Fence,
  type Keeping,
  type NewRun,
  PAGE_BYTES,
  type Page,
  type RunStore,
  type StoredRun,
  supersedes,
} from "../store.ts";

interface Sized {
  bytes: number;
  expiresAt: number;
}

interface RunRow extends Sized, Omit<StoredRun, "length" | "unreadFor" | "usefulFor" | "queue"> {
  request?: Buffer;
  entries: Buffer[];
  readAt: number;
  usefulUntil?: number;
  previousHead?: string;
}

interface ConversationRow extends Sized, Conversation {
  /** In order of acceptance. A turn has no record until it ends. */
  turns: Map<string, Buffer | undefined>;
}

/** Roughly what the objects around a row, and around each buffer, take. */
const ROW_BYTES = 1024;
const BUFFER_BYTES = 128;

export class MemoryRuns implements RunStore {
  private readonly runs = new Map<string, RunRow>();
  private readonly conversations = new Map<string, ConversationRow>();
  /** Finished runs and idle conversations, in the order in which they became so. */
  private readonly evictable = new Map<Sized, () => void>();
  private readonly hints = new Hints();
  private bytes = 0;

  constructor(private readonly capacity: number) {}

  has(id: string): boolean {
    return this.run(id) !== undefined;
  }

  sweep(): void {
    for (const row of this.evictable.keys()) this.unlessExpired(row);
  }

  async conversation(tag: string): Promise<Conversation | undefined> {
    const row = this.unlessExpired(this.conversations.get(tag));
    return row && { head: row.head, queue: row.queue };
  }

  async create({ id, replica, steers, head, usefulFor, ...parts }: NewRun): Promise<boolean> {
    if (this.has(id)) return true;
    const bytes = ROW_BYTES + sizeOf(parts.header, parts.request, parts.credential);
    this.makeRoom(bytes + ROW_BYTES);
    const known = this.conversationOf(id);
    if (known?.head !== head) return false;

    const blank = { bytes: 0, expiresAt: Infinity };
    const conversation = known ?? { ...blank, head: id, queue: [], turns: new Map() };
    if (!known) this.resize(conversation, ROW_BYTES);
    Object.assign(conversation, {
      head: id,
      queue: [...conversation.queue, { id, steers }],
      expiresAt: Infinity,
    });
    conversation.turns.set(id, undefined);
    this.evictable.delete(conversation);
    this.conversations.set(tagOf(id), conversation);

    const state = { fence: { replica, epoch: 1 }, ended: false, cancelled: false, readAt: Date.now() };
    const usefulUntil = usefulFor && Date.now() + usefulFor;
    const run = { ...blank, ...parts, ...state, entries: [], previousHead: head, usefulUntil };
    this.resize(run, bytes);
    this.runs.set(id, run);
    return true;
  }

  async inspect(id: string, asReader = false): Promise<StoredRun | undefined> {
    const run = this.run(id);
    if (!run) return undefined;
    if (asReader) run.readAt = Date.now();
    const { header, fence, ended, cancelled, delivery, credential, spares, joinKey, usefulUntil } = run;
    const queue = this.conversationOf(id)?.queue ?? [];
    const unreadFor = Date.now() - run.readAt;
    return {
      header,
      fence,
      ended,
      cancelled,
      delivery,
      credential,
      spares,
      joinKey,
      usefulFor: usefulUntil && usefulUntil - Date.now(),
      queue,
      unreadFor,
      length: run.entries.length,
    };
  }

  async request(id: string): Promise<Buffer | undefined> {
    return this.run(id)?.request;
  }

  async append(id: string, fence: Fence, index: number, entry: Buffer, closing?: Closing): Promise<Appended> {
    const run = this.run(id);
    if (!run || run.fence.epoch < fence.epoch) return "lost";
    if (supersedes(run.fence, fence)) return "fenced";
    if (index < run.entries.length) return "stored";
    if (run.ended) return "fenced";
    if (index > run.entries.length) return "lost";
    // An ending always fits, since it is what makes a run's room free to take.
    if (!closing) this.makeRoom(sizeOf(entry));
    run.entries.push(entry);
    this.resize(run, sizeOf(entry));
    if (closing) this.close(id, run, closing);
    this.hints.tell(id);
    return "stored";
  }

  async read(id: string, from: number, asReader = false): Promise<Page | undefined> {
    const run = this.run(id);
    if (!run) return undefined;
    if (asReader) run.readAt = Date.now();
    let to = from;
    for (let bytes = 0; to < run.entries.length && bytes < PAGE_BYTES; to++) {
      bytes += run.entries[to]?.length ?? 0;
    }
    return { entries: run.entries.slice(from, to), length: run.entries.length, ended: run.ended };
  }

  watch(id: string, onHint: () => void): () => void {
    return this.hints.listen(id, onHint);
  }

  async earlierTurns(id: string): Promise<{ id: string; turn: Buffer }[] | undefined> {
    const earlier = [];
    for (const [other, turn] of this.conversationOf(id)?.turns ?? []) {
      if (other === id) return earlier;
      if (!turn) break;
      earlier.push({ id: other, turn });
    }
    return undefined;
  }

  async claim(id: string, epoch: number, replica: string): Promise<boolean> {
    const run = this.run(id);
    if (!run || run.ended) return false;
    if (run.fence.epoch === epoch) {
      Object.assign(run, { fence: { replica, epoch: epoch + 1 }, readAt: Date.now() });
    }
    return run.fence.epoch === epoch + 1 && run.fence.replica === replica;
  }

  async amend(id: string, change: Amendment): Promise<void> {
    const run = this.run(id);
    if (run && (!run.ended || "header" in change)) Object.assign(run, change);
  }

  async keep(id: string, keeping: Keeping): Promise<void> {
    const conversation = keeping.conversation ? this.conversationOf(id) : undefined;
    const within = keeping.bound === "at_most" ? Math.min : Math.max;
    for (const row of [this.run(id), conversation?.head === id ? conversation : undefined]) {
      if (row && row.expiresAt < Infinity) row.expiresAt = within(row.expiresAt, Date.now() + keeping.time);
    }
  }

  async swapDelivery(id: string, expected: string | undefined, next: string): Promise<boolean> {
    const run = this.run(id);
    if (!run || (expected !== undefined && run.delivery !== expected && run.delivery !== next)) return false;
    Object.assign(run, { delivery: next, readAt: Date.now() });
    return true;
  }

  async erase(id: string, erasure: Erasure): Promise<void> {
    const run = this.run(id);
    if (!run?.ended) return;
    this.evict(run);
    const conversation = this.conversationOf(id);
    if (!conversation) return;
    if (erasure.conversation && conversation.head === id && conversation.queue.length === 0) {
      this.evict(conversation);
    } else if (erasure.turn && conversation.turns.get(id)?.length) this.setTurn(conversation, id, undefined);
  }

  private close(id: string, run: RunRow, closing: Closing): void {
    this.resize(run, -sizeOf(run.request, run.credential));
    Object.assign(run, {
      ended: true,
      request: undefined,
      credential: undefined,
      spares: undefined,
      readAt: Date.now(),
    });
    this.retire(run, closing.keepRunFor, () => this.runs.delete(id));

    const conversation = this.conversationOf(id);
    if (!conversation?.turns.has(id)) return;
    conversation.queue = conversation.queue.filter((turn) => turn.id !== id);
    if (closing.history === "withdraw" && conversation.head === id) {
      conversation.turns.delete(id);
      conversation.head = run.previousHead ?? "";
    } else {
      this.setTurn(conversation, id, closing.turn);
    }
    for (const earlier of closing.history === "replace" ? conversation.turns.keys() : []) {
      if (earlier === id) break;
      this.setTurn(conversation, earlier, undefined);
      conversation.turns.delete(earlier);
    }
    if (conversation.queue.length > 0) return;
    const keepFor = conversation.head === "" ? 0 : closing.keepConversationFor;
    this.retire(conversation, keepFor, () => this.conversations.delete(tagOf(id)));
  }

  private setTurn(conversation: ConversationRow, id: string, turn: Buffer | undefined): void {
    this.resize(conversation, sizeOf(turn) - sizeOf(conversation.turns.get(id)));
    conversation.turns.set(id, turn);
  }

  private run(id: string): RunRow | undefined {
    return this.unlessExpired(this.runs.get(id));
  }

  private conversationOf(id: string): ConversationRow | undefined {
    return this.unlessExpired(this.conversations.get(tagOf(id)));
  }

  private unlessExpired<Row extends Sized>(row: Row | undefined): Row | undefined {
    if (!row || row.expiresAt > Date.now()) return row;
    this.evict(row);
    return undefined;
  }

  private retire(row: Sized, keepFor: number, remove: () => void): void {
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

function sizeOf(...buffers: (Buffer | undefined)[]): number {
  return buffers.reduce((sum, buffer) => sum + (buffer ? buffer.length + BUFFER_BYTES : 0), 0);
}
