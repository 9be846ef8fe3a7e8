import { type Bookmark, type Catalog, type IndexUpdate, inListOrder } from "../store.ts";
import type { MemoryRoster } from "./roster.ts";

export class MemoryCatalog implements Catalog {
  /** By list, each run and when it expires. */
  private readonly lists = new Map<string, Map<string, number>>();
  /** By run, the hashes of its ids in one string. A map by hash would take several times the memory. */
  private readonly ids = new Map<string, { hashes: string; until: number }>();

  constructor(private readonly roster: MemoryRoster) {}

  async open(replica: string, indexUpdate: IndexUpdate): Promise<void> {
    if (this.roster.has(replica, indexUpdate.id)) await this.refile(indexUpdate);
  }

  async close(replica: string, indexUpdate: IndexUpdate): Promise<void> {
    await Promise.all([this.roster.delist(replica, indexUpdate.id), this.refile(indexUpdate)]);
  }

  async refile(indexUpdate: IndexUpdate): Promise<void> {
    const { id, into, outOf, keepFor } = indexUpdate;
    this.changeIds(indexUpdate);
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

  async find(idHash: string, most: number): Promise<Bookmark[]> {
    const now = Date.now();
    const found: Bookmark[] = [];
    for (const [id, { hashes, until }] of this.ids)
      if (until > now && hashes.includes(idHash)) found.push({ id, until });
    return found.sort(inListOrder).slice(0, most);
  }

  /** Runs can be evicted early, and their entries must not pile up. */
  sweep(exists: (id: string) => boolean): void {
    const now = Date.now();
    for (const [name, list] of this.lists) {
      for (const [id, until] of list) if (until <= now || !exists(id)) list.delete(id);
      if (list.size === 0) this.lists.delete(name);
    }
    for (const [id, { until }] of this.ids) if (until <= now || !exists(id)) this.ids.delete(id);
  }

  private changeIds({ id, addIds = [], removeIds = [], keepFor }: IndexUpdate): void {
    const known = this.ids.get(id);
    const hashes = new Set([...(known?.hashes.split(" ") ?? []), ...addIds]);
    for (const hash of removeIds) hashes.delete(hash);
    const until = known && addIds.length === 0 ? known.until : Date.now() + keepFor;
    if (hashes.size > 0) this.ids.set(id, { hashes: [...hashes].join(" "), until });
    else this.ids.delete(id);
  }

  private unexpired(name: string): Bookmark[] {
    const now = Date.now();
    const entries: Bookmark[] = [];
    for (const [id, until] of this.lists.get(name) ?? []) if (until > now) entries.push({ id, until });
    return entries;
  }
}
