import { JOIN_CANDIDATES, type JoinIndex } from "../store.ts";

export class MemoryJoins implements JoinIndex {
  /** By key, each run and when it expires. */
  private readonly keys = new Map<string, Map<string, number>>();

  async add(key: string, id: string, keepFor: number, alone = false): Promise<boolean> {
    const listed = this.unexpired(key);
    if (alone && listed.some(([other]) => other !== id)) return false;
    const kept = [...new Map(listed).set(id, Date.now() + keepFor)].sort(([, a], [, b]) => b - a);
    this.keys.set(key, new Map(kept.slice(0, JOIN_CANDIDATES)));
    return true;
  }

  async remove(key: string, id: string): Promise<void> {
    this.keys.get(key)?.delete(id);
  }

  async list(key: string): Promise<string[]> {
    return this.unexpired(key).map(([id]) => id);
  }

  /** Runs can be evicted early, and their keys must not pile up. */
  sweep(exists: (id: string) => boolean): void {
    for (const key of this.keys.keys()) {
      if (!this.unexpired(key).some(([id]) => exists(id))) this.keys.delete(key);
    }
  }

  private unexpired(key: string): [string, number][] {
    return [...(this.keys.get(key) ?? [])].filter(([, expiresAt]) => expiresAt > Date.now());
  }
}
