/**
 * Pairs the items that a response object lists with the items that were streamed. No single field identifies
 * an item on every server, so a caller tries several keys in turn, the most reliable first.
 */
export class Pairing<Listed, Streamed> {
  readonly pairs = new Map<Listed, Streamed>();
  private readonly unpaired: Set<Streamed>;

  constructor(
    private readonly listed: Listed[],
    streamed: Streamed[],
  ) {
    this.unpaired = new Set(streamed);
  }

  /** Pairs, in their order, the remaining items that have equal keys. An item without a key stays unpaired. */
  by(
    listedKey: (item: Listed, position: number) => string | undefined,
    streamedKey: (item: Streamed) => string | undefined,
  ): void {
    const candidates = new Map<string | undefined, Streamed[]>();
    for (const item of [...this.unpaired].reverse()) {
      const key = streamedKey(item);
      if (key !== undefined && !candidates.get(key)?.push(item)) candidates.set(key, [item]);
    }
    for (const [position, item] of this.listed.entries()) {
      const match = this.pairs.has(item) ? undefined : candidates.get(listedKey(item, position))?.pop();
      if (!match) continue;
      this.pairs.set(item, match);
      this.unpaired.delete(match);
    }
  }
}
