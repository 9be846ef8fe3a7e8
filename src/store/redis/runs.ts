import { CANCELLERS } from "../../core/errors.ts";
import type { Conversation, QueuedTurn, Revision } from "../../core/run/conversation.ts";
import { tagOf } from "../../core/run/id.ts";
import { type Appended, type Fence, PAGE_BYTES, type RunStore, type Write } from "../store.ts";
import type { Argument, Connection, Result } from "./connection.ts";

/**
 * A run is one hash, log included, and its conversation another. So a run expires, is evicted or is
 * lost as a whole, and one hash tag puts both in the same Cluster slot.
 */
export function redisRuns(redis: Connection): RunStore {
  const runKey = (id: string) => `${redis.prefix}:{${tagOf(id)}}:run:${id}`;
  const reportKey = (id: string) => `${redis.prefix}:{${tagOf(id)}}:report:${id}`;
  const conversationKey = (tag: string) => `${redis.prefix}:{${tag}}:conversation`;
  const keysOf = (id: string) => [runKey(id), conversationKey(tagOf(id))];
  const channel = (id: string) => `${redis.prefix}:log:${id}`;
  const runScript = (id: string, script: string, ...args: Argument[]) =>
    redis.script(script, keysOf(id), ...args);

  /** With `closing`, the write also ends the run. */
  async function append(id: string, { replica, epoch }: Fence, write: Write, closing?: Argument[]) {
    const { index, entry, replaces = 0, summary = "" } = write;
    const keys = closing ? [...keysOf(id), reportKey(id)] : keysOf(id);
    const args = [replica, epoch, index, entry, replaces, summary, channel(id)];
    return String(await redis.script("append", keys, ...args, ...(closing ?? []))) as Appended | "moved";
  }

  async function readLineage(
    content: "records" | "sizes",
    tag: string,
    slot: number,
    most = Number.MAX_SAFE_INTEGER,
  ) {
    const newestFirst = await redis.readScript("lineage", [conversationKey(tag)], slot, most, content);
    return (newestFirst as Result[][]).reverse();
  }

  return {
    async conversation(tag) {
      const fields = ["head", "queue", "first", "turns"];
      return conversationIn(
        await redis.command((client) => client.hmgetBuffer(conversationKey(tag), ...fields)),
      );
    },

    async lineage(tag, slot, most) {
      return (await readLineage("records", tag, slot, most)).map(([id, record, parent]) => ({
        id: String(id),
        record: bytesIn(record),
        parent: parent ? Number(parent) : undefined,
      }));
    },

    async lineageSizes(tag, slot, most) {
      const slots = await readLineage("sizes", tag, slot, most);
      return slots.map(([id, bytes]) => ({ id: String(id), bytes: Number(bytes) }));
    },

    async revise(tag, revision) {
      const result = await redis.script("revise", [conversationKey(tag)], ...argumentsOf(revision));
      return String(result) === "revised";
    },

    async create({ id, previousHead = "", joinKey = "", usefulFor = "", ...run }, revision) {
      const { replica, header, request, credential, delivery, slot } = run;
      const fields = [replica, header, request, credential, delivery, slot, previousHead, joinKey, usefulFor];
      return String(await runScript(id, "create", ...fields, ...argumentsOf(revision))) === "created";
    },

    async inspect(id, asReader = false) {
      const result = (await runScript(id, "inspect", Number(asReader))) as Result[][] | null;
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
    },

    end(id, fence, write, { keepFor, revision, report }) {
      const times = [keepFor, report?.sealed ?? "", report?.keepFor ?? ""];
      return append(id, fence, write, [...times, ...(revision ? argumentsOf(revision) : [])]);
    },

    async read(id, from, asReader = false) {
      const result = await redis.readScript("read", [runKey(id)], from, PAGE_BYTES, Number(asReader));
      if (!result) return undefined;
      const [length, ended, ...pairs] = result as [Buffer, Buffer | null, ...[number, Buffer][]];
      const entries = pairs.map(([index, sealed]) => ({ index, sealed }));
      return { entries, length: Number(length), ended: ended !== null };
    },

    async amend(id, change) {
      const [[field, value]] = Object.entries(change) as [[string, Argument]];
      await runScript(id, "amend", field, value);
    },

    append: (id, fence, write) => append(id, fence, write) as Promise<Appended>,
    request: async (id) => bytesIn(((await redis.readScript("request", [runKey(id)])) as Result[])[0]),
    report: (id) => redis.command((client) => client.hgetBuffer(reportKey(id), "report")).then(bytesIn),
    putReport: async (id, { sealed, keepFor }, delivery) =>
      void (await redis.script("put-report", [reportKey(id)], sealed, delivery, Math.ceil(keepFor))),
    reportedDelivery: async (id) =>
      (await redis.command((client) => client.hgetBuffer(reportKey(id), "delivery")))?.toString(),
    watch: (id, onHint) => redis.hints.listen(channel(id), onHint),
    claim: async (id, epoch, replica) => String(await runScript(id, "claim", epoch, replica)) === "claimed",
    swapDelivery: async (id, expected, next) =>
      String(await redis.script("swap-delivery", [runKey(id), reportKey(id)], expected ?? "", next)) ===
      "swapped",
    keep: async (id, bound, time) => void (await runScript(id, "keep", bound, time)),
    erase: async (id) => void (await redis.script("erase", [runKey(id), reportKey(id)])),
  };
}

function bytesIn(result: Result | undefined): Buffer | undefined {
  return (result as Buffer | null) ?? undefined;
}

function conversationIn([head, queue, first, last]: Result[]): Conversation | undefined {
  if (!head) return undefined;
  const turns = (String(queue).match(/\S+/g) ?? []).map(turnIn);
  return { head: String(head), queue: turns, first: Number(first ?? 1), last: Number(last) };
}

function turnIn(word: string): QueuedTurn {
  const turn = { id: word.replace(/[!~]/, ""), steers: word.endsWith("!") };
  return word.endsWith("~") ? { ...turn, forks: true } : turn;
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
    ...[write?.slot ?? "", write?.id ?? "", write?.parent ?? ""],
    ...(write?.record ? ["set", write.record] : ["clear", ""]),
    ...[expires, time],
  ];
}
