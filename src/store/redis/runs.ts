import type { Conversation, QueuedTurn } from "../../run/conversation.ts";
import { tagOf } from "../../run/id.ts";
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
} from "../store.ts";
import type { Connection, Result } from "./connection.ts";

/**
 * A run is one hash, log included, and its conversation another. So a run expires, is evicted or is
 * lost as a whole, and one hash tag puts both in the same Cluster slot.
 */
export class RedisRuns implements RunStore {
  constructor(private readonly redis: Connection) {}

  async conversation(tag: string): Promise<Conversation | undefined> {
    const [head, queue] = await this.redis.command((client) =>
      client.hmget(this.conversationKey(tag), "head", "queue"),
    );
    return head ? { head, queue: parseQueue(queue ?? "") } : undefined;
  }

  async create(run: NewRun): Promise<boolean> {
    const { id, replica, delivery, head = "", joinKey = "", usefulFor = "" } = run;
    const sealed = [run.header, run.request, run.credential];
    const word = run.steers ? `${id}!` : id;
    const plain = [delivery, word, head, joinKey, usefulFor];
    return String(await this.on(id, "create", id, replica, ...sealed, ...plain)) === "created";
  }

  async inspect(id: string, asReader = false): Promise<StoredRun | undefined> {
    const result = (await this.on(id, "inspect", Number(asReader))) as Result[] | null;
    if (!result) return undefined;
    const [header, replica, epoch, length, ended, cancelled, delivery, credential, unreadFor, ...rest] =
      result;
    const [spares, joinKey, usefulFor, queue] = rest;
    return {
      header: header as Buffer,
      fence: { replica: String(replica), epoch: Number(epoch) },
      length: Number(length),
      ended: ended !== null,
      cancelled: cancelled !== null,
      delivery: String(delivery),
      credential: (credential as Buffer | null) ?? undefined,
      spares: (spares as Buffer | null) ?? undefined,
      joinKey: joinKey?.toString(),
      usefulFor: (usefulFor as number | null) ?? undefined,
      unreadFor: Number(unreadFor),
      queue: parseQueue(String(queue ?? "")),
    };
  }

  async request(id: string): Promise<Buffer | undefined> {
    return (await this.redis.command((client) => client.hgetBuffer(this.runKey(id), "request"))) ?? undefined;
  }

  async append(id: string, fence: Fence, index: number, entry: Buffer, closing?: Closing): Promise<Appended> {
    const last = closing
      ? [closing.turn, closing.history, closing.keepRunFor, closing.keepConversationFor]
      : [];
    const result = await this.on(
      id,
      "append",
      id,
      fence.replica,
      fence.epoch,
      index,
      entry,
      this.channel(id),
      ...last,
    );
    return String(result) as Appended;
  }

  async read(id: string, from: number, asReader = false): Promise<Page | undefined> {
    const result = (await this.on(id, "read", from, PAGE_BYTES, Number(asReader))) as Result[] | null;
    if (!result) return undefined;
    const [length, ended, ...entries] = result;
    return { entries: entries as Buffer[], length: Number(length), ended: ended !== null };
  }

  watch(id: string, onHint: () => void): () => void {
    return this.redis.hints.listen(this.channel(id), onHint);
  }

  async earlierTurns(id: string): Promise<{ id: string; turn: Buffer }[] | undefined> {
    const result = (await this.on(id, "earlier-turns", id)) as [Buffer, Buffer][] | null;
    return result?.map(([earlier, turn]) => ({ id: String(earlier), turn }));
  }

  async claim(id: string, epoch: number, replica: string): Promise<boolean> {
    return String(await this.on(id, "claim", epoch, replica)) === "claimed";
  }

  async amend(id: string, change: Amendment): Promise<void> {
    const [[field, value]] = Object.entries(change) as [[string, Buffer | true]];
    await this.on(id, "amend", field, value === true ? 1 : value);
  }

  async keep(id: string, { bound, time, conversation }: Keeping): Promise<void> {
    await this.on(id, "keep", id, bound, time, Number(conversation));
  }

  async swapDelivery(id: string, expected: string | undefined, next: string): Promise<boolean> {
    return String(await this.on(id, "swap-delivery", expected ?? "", next)) === "swapped";
  }

  async erase(id: string, erasure: Erasure): Promise<void> {
    await this.on(id, "erase", id, Number(erasure.turn), Number(erasure.conversation));
  }

  private on(id: string, script: string, ...args: (string | number | Buffer)[]): Promise<Result> {
    return this.redis.script(script, [this.runKey(id), this.conversationKey(tagOf(id))], ...args);
  }

  private runKey(id: string): string {
    return `${this.redis.prefix}:{${tagOf(id)}}:run:${id}`;
  }

  private conversationKey(tag: string): string {
    return `${this.redis.prefix}:{${tag}}:conversation`;
  }

  private channel(id: string): string {
    return `${this.redis.prefix}:log:${id}`;
  }
}

/** Ids parted by spaces, with `!` after each turn that steers. */
function parseQueue(words: string): QueuedTurn[] {
  return words
    .split(" ")
    .flatMap((word) => (word ? { id: word.replace("!", ""), steers: word.endsWith("!") } : []));
}
