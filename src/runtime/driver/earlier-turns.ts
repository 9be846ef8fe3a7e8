import { LRUCache } from "lru-cache";
import { GatewayError } from "../../core/errors.ts";
import { lengthOf } from "../../core/json/slices.ts";
import type { RunSpec, TurnRecord } from "../../core/log/format.ts";
import { historyIn } from "../../core/run/conversation.ts";
import { tagOf } from "../../core/run/id.ts";
import type { Keyring } from "../../store/keyring.ts";
import { Records } from "../../store/records.ts";
import type { LocalReplica } from "../cluster/local-replica.ts";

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

  constructor(
    private readonly replica: LocalReplica,
    private readonly keyring: Keyring,
  ) {}

  /** `own` is what the turn itself has left, once it has ended. */
  async of(
    { id, suppliesHistory }: RunSpec,
    slot: number,
    patience: number,
  ): Promise<{ earlier: TurnRecord[]; own(): TurnRecord }> {
    const { replica } = this;
    const slots = await replica.retry(
      () => replica.store.runs.lineage(tagOf(id), slot, suppliesHistory ? undefined : 1),
      patience,
    );
    const earlier = historyIn(slots, id);
    if (!earlier) throw missing();
    const own = () => {
      const { record } = slots.at(-1) ?? {};
      if (!record?.length) throw missing();
      return this.open(id, record);
    };
    return { earlier: earlier.map((turn) => this.open(turn.id, turn.record)), own };
  }

  private open(id: string, sealed: Buffer): TurnRecord {
    // With its authentication tag, since after a rollback a turn can end a second time.
    const key = id + sealed.toString("base64", sealed.length - 12);
    const cached = this.opened.get(key);
    if (cached) return cached;
    const turn = new Records(this.keyring, id).open("turn", sealed);
    this.opened.set(key, turn, { size: lengthOf(turn) + ENTRY_BYTES });
    return turn;
  }
}

function missing(): GatewayError {
  const message = "Part of this conversation's history has been deleted or lost. Start a new conversation.";
  return new GatewayError({ code: "conversation_history_missing", message });
}
