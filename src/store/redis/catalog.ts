import { type Catalog, EARLIER_RUNS, type IndexUpdate } from "../store.ts";
import type { Argument, Connection } from "./connection.ts";

/** The lists share the roster's Cluster slot, so that one script can list a run as ended and take it off the roster. */
export function redisCatalog(redis: Connection): Catalog {
  async function update(how: string, replica: string, { id, into, outOf, keepFor }: IndexUpdate) {
    const keys = [`runs:${replica}`, ...into, ...outOf].map(redis.rosterKey);
    await redis.script("update-lists", keys, how, id, Math.ceil(keepFor), into.length);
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
      return (pages as Buffer[][]).map((page) =>
        page.flatMap((id, at) => (at % 2 === 0 ? { id: String(id), until: Number(page[at + 1]) } : [])),
      );
    },
  };
}
