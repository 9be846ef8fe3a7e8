import { CANCELLERS } from "../../core/errors.ts";
import type { Conversation, QueuedTurn, Revision, Slot } from "../../core/run/conversation.ts";
import { tagOf } from "../../core/run/id.ts";
import {
  type Amendment,
  type Appended,
  type Closing,
  type Fence,
  type NewRun,
  PAGE_BYTES,
  type Page,
  type RunStore,
  type StoredRun,
  type Write,
} from "../store.ts";
import type { Argument, Connection, Result } from "./connection.ts";

/**
 * A run is one hash, log included, and its conversation another. So a run expires, is evicted or is
 * lost as a whole, and one hash tag puts both in the same Cluster slot.
 */
export class RedisRuns implements RunStore {
  constructor(private readonly redis: Connection) {}

  async conversation(tag: string): Promise<Conversation | undefined> {
    const key = this.conversationKey(tag);
    return conversationIn(
      await this.redis.command((client) => client.hmgetBuffer(key, "head", "queue", "first", "turns")),
    );
  }

  async lineage(tag: string, slot: number, most = Number.MAX_SAFE_INTEGER): Promise<Slot[]> {
    const slots = (await this.redis.readScript(
      "lineage",
      [this.conversationKey(tag)],
      slot,
      most,
    )) as Result[][];
    return slots
      .map(([id, record, parent]) => ({
        id: String(id),
        record: bytesIn(record),
        parent: parent ? Number(parent) : undefined,
      }))
      .reverse();
  }

  async revise(tag: string, revision: Revision): Promise<boolean> {
    return (
      String(await this.redis.script("revise", [this.conversationKey(tag)], ...argumentsOf(revision))) ===
      "revised"
    );
  }

  async create(run: NewRun, revision: Revision): Promise<boolean> {
    const { id, replica, delivery, slot, previousHead = "", joinKey = "", usefulFor = "" } = run;
    const fields = [
      replica,
      run.header,
      run.request,
      run.credential,
      delivery,
      slot,
      previousHead,
      joinKey,
      usefulFor,
    ];
    return String(await this.runScript(id, "create", ...fields, ...argumentsOf(revision))) === "created";
  }

  async inspect(id: string, asReader = false): Promise<StoredRun | undefined> {
    const result = (await this.runScript(id, "inspect", Number(asReader))) as Result[][] | null;
    if (!result) return undefined;
    const [[header, replica, epoch, length, ended, cancelled, delivery, ...rest] = [], conversation = []] =
      result;
    const [credential, unreadFor, spares, joinKey, usefulFor, summary, slot, previousHead] = rest;
    return {
      header: header as Buffer,
      fence: { replica: String(replica), epoch: Number(epoch) },
      summary: bytesIn(summary),
      length: Number(length),
      ended: ended !== null,
      cancelled: cancelled !== null && (CANCELLERS.find((who) => who === String(cancelled)) ?? true),
      delivery: String(delivery),
      credential: bytesIn(credential),
      spares: bytesIn(spares),
      joinKey: joinKey?.toString(),
      usefulFor: (usefulFor as number | null) ?? undefined,
      unreadFor: Number(unreadFor),
      slot: Number(slot),
      previousHead: String(previousHead) || undefined,
      conversation: conversationIn(conversation),
    };
  }

  async request(id: string): Promise<Buffer | undefined> {
    return bytesIn(((await this.redis.readScript("request", [this.runKey(id)])) as Result[])[0]);
  }

  async report(id: string): Promise<Buffer | undefined> {
    return bytesIn(await this.redis.command((client) => client.hgetBuffer(this.reportKey(id), "report")));
  }

  async append(id: string, fence: Fence, write: Write): Promise<Appended> {
    return (await this.write(id, fence, write, [])) as Appended;
  }

  end(
    id: string,
    fence: Fence,
    write: Write,
    { keepFor, revision, report }: Closing,
  ): Promise<Appended | "moved"> {
    const times = [keepFor, report?.sealed ?? "", report?.keepFor ?? ""];
    return this.write(id, fence, write, [...times, ...(revision ? argumentsOf(revision) : [])]);
  }

  async read(id: string, from: number, asReader = false): Promise<Page | undefined> {
    const result = await this.redis.readScript("read", [this.runKey(id)], from, PAGE_BYTES, Number(asReader));
    if (!result) return undefined;
    const [length, ended, ...entries] = result as [Buffer, Buffer | null, ...[number, Buffer][]];
    return {
      entries: entries.map(([index, sealed]) => ({ index, sealed })),
      length: Number(length),
      ended: ended !== null,
    };
  }

  watch(id: string, onHint: () => void): () => void {
    return this.redis.hints.listen(this.channel(id), onHint);
  }

  async claim(id: string, epoch: number, replica: string): Promise<boolean> {
    return String(await this.runScript(id, "claim", epoch, replica)) === "claimed";
  }

  async amend(id: string, change: Amendment): Promise<void> {
    const [[field, value]] = Object.entries(change) as [[string, Argument]];
    await this.runScript(id, "amend", field, value);
  }

  async keep(id: string, bound: "at_least" | "at_most", time: number): Promise<void> {
    await this.runScript(id, "keep", bound, time);
  }

  async swapDelivery(id: string, expected: string | undefined, next: string): Promise<boolean> {
    return String(await this.runScript(id, "swap-delivery", expected ?? "", next)) === "swapped";
  }

  async erase(id: string): Promise<void> {
    await this.redis.script("erase", [this.runKey(id), this.reportKey(id)]);
  }

  private async write(id: string, { replica, epoch }: Fence, write: Write, closing: Argument[]) {
    const { index, entry, replaces = 0, summary = "" } = write;
    const keys = [this.runKey(id), this.conversationKey(tagOf(id))];
    if (closing.length > 0) keys.push(this.reportKey(id));
    const result = await this.redis.script(
      "append",
      keys,
      replica,
      epoch,
      index,
      entry,
      replaces,
      summary,
      this.channel(id),
      ...closing,
    );
    return String(result) as Appended | "moved";
  }

  private runScript(id: string, script: string, ...args: Argument[]): Promise<Result> {
    return this.redis.script(script, [this.runKey(id), this.conversationKey(tagOf(id))], ...args);
  }

  private runKey(id: string): string {
    return `${this.redis.prefix}:{${tagOf(id)}}:run:${id}`;
  }

  private reportKey(id: string): string {
    return `${this.redis.prefix}:{${tagOf(id)}}:report:${id}`;
  }

  private conversationKey(tag: string): string {
    return `${this.redis.prefix}:{${tag}}:conversation`;
  }

  private channel(id: string): string {
    return `${this.redis.prefix}:log:${id}`;
  }
}

function bytesIn(result: Result | undefined): Buffer | undefined {
  return (result as Buffer | null) ?? undefined;
}

function conversationIn([head, queue, first, last]: Result[]): Conversation | undefined {
  if (!head) return undefined;
  const turns = String(queue)
    .split(" ")
    .flatMap((word) =>
      word
        ? {
            id: word.replace(/[!~]/, ""),
            steers: word.endsWith("!"),
            ...(word.endsWith("~") && { forks: true as const }),
          }
        : [],
    );
  return { head: String(head), queue: turns, first: Number(first ?? 1), last: Number(last) };
}

/** Each id is followed by a space, and before that by `!` if its turn steers or `~` if it forks. */
function queueText(queue: QueuedTurn[] = []): string {
  return queue.map(({ id, steers, forks }) => `${id}${steers ? "!" : ""}${forks ? "~" : ""} `).join("");
}

/** The arguments of `revise` in scripts/prelude.lua. */
function argumentsOf({ from, to, write, expiry }: Revision): Argument[] {
  const [[expires = "", time = ""] = []] = typeof expiry === "object" ? Object.entries(expiry) : [[expiry]];
  return [
    ...[from?.head ?? "", queueText(from?.queue)],
    ...[to?.head ?? "", queueText(to?.queue), to?.first ?? "", to?.last ?? ""],
    ...[
      write?.slot ?? "",
      write?.id ?? "",
      write?.parent ?? "",
      write?.record ? "set" : "clear",
      write?.record ?? "",
    ],
    ...[expires, time],
  ];
}
