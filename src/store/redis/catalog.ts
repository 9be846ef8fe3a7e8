import { type Bookmark, type Catalog, EARLIER_RUNS, type IndexUpdate } from "../store.ts";
import type { Connection } from "./connection.ts";

/** The lists share the roster's Cluster slot, so that one script can file a run and take it off the roster. */
export class RedisCatalog implements Catalog {
  constructor(private readonly redis: Connection) {}

  open(replica: string, indexUpdate: IndexUpdate): Promise<void> {
    return this.file("open", replica, indexUpdate);
  }

  close(replica: string, indexUpdate: IndexUpdate): Promise<void> {
    return this.file("close", replica, indexUpdate);
  }

  refile(indexUpdate: IndexUpdate): Promise<void> {
    return this.file("refile", "", indexUpdate);
  }

  async count(lists: string[]): Promise<number[]> {
    return (await this.redis.script("count-lists", this.keysOf(lists), this.key(EARLIER_RUNS))) as number[];
  }

  async read(lists: string[], most: number, after?: Bookmark): Promise<Bookmark[][]> {
    const bookmark = after ? [after.until, after.id] : [];
    const pages = await this.redis.script(
      "read-lists",
      this.keysOf(lists),
      this.key(EARLIER_RUNS),
      most,
      ...bookmark,
    );
    return (pages as Buffer[][]).map((page) =>
      page.flatMap((id, at) => (at % 2 === 0 ? { id: String(id), until: Number(page[at + 1]) } : [])),
    );
  }

  private async file(
    how: keyof Catalog,
    replica: string,
    { id, into, outOf, keepFor }: IndexUpdate,
  ): Promise<void> {
    const keys = this.keysOf([`runs:${replica}`, ...into, ...outOf]);
    await this.redis.script("file", keys, how, id, Math.ceil(keepFor), into.length);
  }

  private keysOf(names: string[]): string[] {
    return names.map((name) => this.key(name));
  }

  private key(name: string): string {
    return `${this.redis.prefix}:{roster}:${name}`;
  }
}
