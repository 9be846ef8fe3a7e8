import { type Bookmark, type Catalog, type IndexUpdate, inListOrder } from "../store.ts";
import type { MemoryRoster } from "./roster.ts";

export class MemoryCatalog implements Catalog {
  /** By list, each run and when it expires. */
  private readonly lists = new Map<string, Map<string, number>>();

  constructor(private readonly roster: MemoryRoster) {}

  async open(replica: string, indexUpdate: IndexUpdate): Promise<void> {
    if (this.roster.has(replica, indexUpdate.id)) await this.refile(indexUpdate);
  }

  async close(replica: string, indexUpdate: IndexUpdate): Promise<void> {
    await Promise.all([this.roster.delist(replica, indexUpdate.id), this.refile(indexUpdate)]);
  }

  async refile({ id, into, outOf, keepFor }: IndexUpdate): Promise<void> {
    for (const name of outOf) this.lists.get(name)?.delete(id);
    for (const name of into) {
      const list = this.lists.get(name) ?? new Map<string, number>();
      if (!list.has(id)) this.lists.set(name, list.set(id, Date.now() + keepFor));
    }
  }

  async count(lists: string[]): Promise<number[]> {
    return lists.map((name) => this.unexpired(name).length);
  }

  async read(lists: string[], most: number, after?: Bookmark): Promise<Bookmark[][]> {
    return lists.map((name) =>
      this.unexpired(name)
        .filter((entry) => !after || inListOrder(after, entry) < 0)
        .sort(inListOrder)
        .slice(0, most),
    );
  }

  /** Runs can be evicted early, and their entries must not pile up. */
  sweep(exists: (id: string) => boolean): void {
    const now = Date.now();
    for (const [name, list] of this.lists) {
      for (const [id, until] of list) if (until <= now || !exists(id)) list.delete(id);
      if (list.size === 0) this.lists.delete(name);
    }
  }

  private unexpired(name: string): Bookmark[] {
    const now = Date.now();
    const entries: Bookmark[] = [];
    for (const [id, until] of this.lists.get(name) ?? []) if (until > now) entries.push({ id, until });
    return entries;
  }
}
