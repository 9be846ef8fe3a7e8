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
/** Short, because the cache only helps turns in quick succession, and deleted turns should not linger unencrypted. */
const CACHED_FOR = 30_000;

/** Reads a conversation's history. The store always says which turns exist; the cache only saves decrypting. */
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

  /** `own` gives the record of this turn itself, and may be called only once the turn has ended. */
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
    // The key includes the authentication tag, since a turn can end a second time after the store has lost writes.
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
