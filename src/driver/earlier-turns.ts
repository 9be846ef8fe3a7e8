import { LRUCache } from "lru-cache";
import { GatewayError } from "../errors.ts";
import type { TurnRecord } from "../supervisor/turns.ts";
import type { Replica } from "./replica.ts";

const CACHED_BYTES = 16 * 1024 * 1024;
const ENTRY_BYTES = 512;
/** It only matters to turns that come fast, and what was deleted should not linger in the clear. */
const CACHED_FOR = 30_000;

/** Reads a conversation's history. The store says what exists; the cache only spares opening it at every turn. */
export class EarlierTurns {
  private readonly opened = new LRUCache<string, TurnRecord>({
    maxSize: CACHED_BYTES,
    ttl: CACHED_FOR,
    ttlAutopurge: true,
  });

  constructor(private readonly replica: Replica) {}

  async of(id: string): Promise<TurnRecord[]> {
    const { replica } = this;
    const earlier = await replica.persist(
      () => replica.store.runs.earlierTurns(id),
      replica.services.config.storePatience,
    );
    if (earlier) return earlier.flatMap((one) => (one.turn.length > 0 ? this.open(one.id, one.turn) : []));
    const message = "Part of this conversation's history has been deleted or lost. Start a new conversation.";
    throw new GatewayError({ code: "conversation_history_missing", message });
  }

  private open(id: string, sealed: Buffer): TurnRecord {
    // With its authentication tag, since after a rollback a turn can end a second time.
    const key = id + sealed.toString("base64", sealed.length - 12);
    const cached = this.opened.get(key);
    if (cached) return cached;
    const turn = this.replica.recordsOf(id).open("turn", sealed);
    this.opened.set(key, turn, { size: sealed.length + ENTRY_BYTES });
    return turn;
  }
}
