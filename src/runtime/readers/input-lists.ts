/**
 * Keeps the list of a run's input between one page and the next. Without this each page would read and
 * parse the whole history, so a client that lists all of it would take time with the square of its length.
 */
import { LRUCache } from "lru-cache";
import type { InputList } from "../../core/log/view.ts";
import type { MemoryBudget } from "../cluster/memory-budget.ts";

const CACHED_BYTES = 64 * 1024 * 1024;
/** The cache is besides the memory budget, and must not fill a small heap. */
const SHARE_OF_BUDGET = 1 / 4;
/** Short, because a client asks for the next page at once, and deleted turns should not linger unencrypted. */
const CACHED_FOR = 30_000;

export class InputLists {
  private readonly kept: LRUCache<string, InputList>;

  constructor({ bytes: budget }: MemoryBudget) {
    this.kept = new LRUCache({
      maxSize: Math.ceil(Math.min(CACHED_BYTES, budget * SHARE_OF_BUDGET)),
      sizeCalculation: ({ bytes }) => Math.max(bytes, 1),
      ttl: CACHED_FOR,
      ttlAutopurge: true,
    });
  }

  /** `version` must name the run, and differ whenever the store would give another input for it. */
  async of(version: string, make: () => Promise<InputList | undefined>): Promise<InputList | undefined> {
    const known = this.kept.get(version);
    if (known) return known;
    const list = await make();
    if (list) this.kept.set(version, list);
    return list;
  }
}
