/**
 * The lists and the index of ids share the roster's Cluster slot, so that one script can list a run as ended,
 * index it, and take it off the roster.
 *
 * A key for each id would cost over 200 bytes. So the first digits of an id's hash choose one of 4,096 sorted
 * sets, the buckets. An entry is the rest of the hash and then the run's id, both as bytes. That is short enough
 * for Redis to keep a bucket of up to 128 entries in its compact encoding.
 */
import { hexOf, runId } from "../../core/run/id.ts";
import { type Bookmark, type Catalog, EARLIER_RUNS, type IndexUpdate } from "../store.ts";
import type { Argument, Connection } from "./connection.ts";

const BUCKET_DIGITS = 3;
/** An upstream that gives all its responses one id fills a bucket, and one script must not block Redis for long. */
const ENTRIES_IN_ONE_READ = 1000;

const bucketOf = (idHash: string) => `ids:${idHash.slice(0, BUCKET_DIGITS)}`;
const entryOf = (idHash: string, runHex = "") => Buffer.from(idHash.slice(BUCKET_DIGITS) + runHex, "hex");

/** `reply` has each member, followed by its score. */
function bookmarksIn(reply: Buffer[], idOf: (member: Buffer) => string): Bookmark[] {
  return reply.flatMap((member, at) =>
    at % 2 === 0 ? { id: idOf(member), until: Number(reply[at + 1]) } : [],
  );
}

export function redisCatalog(redis: Connection): Catalog {
  async function update(how: string, replica: string, indexUpdate: IndexUpdate) {
    const { id, into, outOf, addIds = [], removeIds = [], keepFor } = indexUpdate;
    const idHashes = [...addIds, ...removeIds];
    const keys = [`runs:${replica}`, ...into, ...outOf, ...idHashes.map(bucketOf)].map(redis.rosterKey);
    const counts = [into.length, outOf.length, addIds.length];
    const entries = idHashes.map((idHash) => entryOf(idHash, hexOf(id)));
    await redis.script("update-lists", keys, how, id, Math.ceil(keepFor), ...counts, ...entries);
  }

  /** The script is told the key of `EARLIER_RUNS`, because that list's scores are not expiries. */
  const query = (script: string, lists: string[], ...args: Argument[]) =>
    redis.script(script, lists.map(redis.rosterKey), redis.rosterKey(EARLIER_RUNS), ...args);

  return {
    open: (replica, indexUpdate) => update("open", replica, indexUpdate),
    close: (replica, indexUpdate) => update("close", replica, indexUpdate),
    refile: (indexUpdate) => update("refile", "", indexUpdate),
    count: (lists) => query("count-lists", lists) as Promise<number[]>,
    async read(lists, most, after) {
      const pages = await query("read-lists", lists, most, ...(after ? [after.until, after.id] : []));
      return (pages as Buffer[][]).map((page) => bookmarksIn(page, String));
    },
    async find(idHash, most) {
      const keys = [redis.rosterKey(bucketOf(idHash))];
      const start = entryOf(idHash);
      const found: Bookmark[] = [];
      for (let rank = 0; found.length < most; rank += ENTRIES_IN_ONE_READ) {
        const reply = await redis.script("find-id", keys, start, rank, rank + ENTRIES_IN_ONE_READ - 1);
        const [hasMore, entries] = reply as [number, Buffer[]];
        found.push(...bookmarksIn(entries, (entry) => runId("", entry.toString("hex", start.length))));
        if (!hasMore) break;
      }
      return found.slice(0, most);
    },
  };
}
