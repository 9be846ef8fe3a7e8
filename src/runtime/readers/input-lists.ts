/**
 * Keeps the list of a run's input between one page and the next. Without this each page would read and
 * parse the whole history, so a client that lists all of it would take time with the square of its length.
 */
import { LRUCache } from "lru-cache";
import type { InputList } from "../../core/log/view.ts";

const CACHED_BYTES = 64 * 1024 * 1024;
/** Short, because a client asks for the next page at once, and deleted turns should not linger unencrypted. */
const CACHED_FOR = 30_000;

export class InputLists {
  private readonly kept = new LRUCache<string, InputList>({
    maxSize: CACHED_BYTES,
    sizeCalculation: ({ bytes }) => Math.max(bytes, 1),
    ttl: CACHED_FOR,
    ttlAutopurge: true,
  });

  /** `version` must name the run, and differ whenever the store would give another input for it. */
  async of(version: string, make: () => Promise<InputList | undefined>): Promise<InputList | undefined> {
    const known = this.kept.get(version);
    if (known) return known;
    const list = await make();
    if (list) this.kept.set(version, list);
    return list;
  }
}
