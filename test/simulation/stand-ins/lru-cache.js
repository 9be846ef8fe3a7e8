import { LRUCache as Full } from "lru-cache";

/** More than any world puts in one cache. */
const MOST = 256;

/** The real one allocates all of its `max` at once, which would take longer than a world's runs. */
export class LRUCache extends Full {
  constructor(options) {
    super(options.max > MOST ? { ...options, max: MOST } : options);
  }
}
