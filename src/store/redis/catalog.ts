import { type Bookmark, type Catalog, EARLIER_RUNS, type IndexUpdate } from "../store.ts";
import type { Argument, Connection, Result } from "./connection.ts";

/** The lists share the roster's Cluster slot, so that one script can list a run as ended and take it off the roster. */
export class RedisCatalog implements Catalog {
  constructor(private readonly redis: Connection) {}

  open(replica: string, indexUpdate: IndexUpdate): Promise<void> {
    return this.update("open", replica, indexUpdate);
  }

  close(replica: string, indexUpdate: IndexUpdate): Promise<void> {
    return this.update("close", replica, indexUpdate);
  }

  refile(indexUpdate: IndexUpdate): Promise<void> {
    return this.update("refile", "", indexUpdate);
  }

  async count(lists: string[]): Promise<number[]> {
    return (await this.query("count-lists", lists)) as number[];
  }

  async read(lists: string[], most: number, after?: Bookmark): Promise<Bookmark[][]> {
    const bookmark = after ? [after.until, after.id] : [];
    const pages = await this.query("read-lists", lists, most, ...bookmark);
    return (pages as Buffer[][]).map((page) =>
      page.flatMap((id, at) => (at % 2 === 0 ? { id: String(id), until: Number(page[at + 1]) } : [])),
    );
  }

  private async update(
    how: "open" | "close" | "refile",
    replica: string,
    { id, into, outOf, keepFor }: IndexUpdate,
  ): Promise<void> {
    const keys = [`runs:${replica}`, ...into, ...outOf].map(this.redis.rosterKey);
    await this.redis.script("update-lists", keys, how, id, Math.ceil(keepFor), into.length);
  }

  /** The script is told the key of `EARLIER_RUNS`, because that list's scores are not expiries. */
  private query(script: string, lists: string[], ...args: Argument[]): Promise<Result> {
    const { rosterKey } = this.redis;
    return this.redis.script(script, lists.map(rosterKey), rosterKey(EARLIER_RUNS), ...args);
  }
}
