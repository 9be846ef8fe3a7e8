/** Replays the logs of runs that are not driven here. Live runs are cached, so a poll reads only what is new. */
import { LRUCache } from "lru-cache";
import type { RunSpec } from "../../core/log/format.ts";
import type { Playback } from "../../core/log/playback.ts";
import type { Keyring } from "../../store/keyring.ts";
import { Records } from "../../store/records.ts";
import { Replay } from "../../store/replay.ts";
import type { RunStore, StoredRun } from "../../store/store.ts";
import type { MemoryBudget } from "../cluster/memory-budget.ts";

const KEPT_FOR = 120_000;
const ENTRY_BYTES = 16 * 1024;

export class Replays {
  private readonly kept: LRUCache<string, Replay>;

  constructor(
    private readonly runs: RunStore,
    private readonly keyring: Keyring,
    private readonly memoryBudget: MemoryBudget,
  ) {
    this.kept = new LRUCache({
      maxSize: Math.ceil(memoryBudget.bytes / 3),
      ttl: KEPT_FOR,
      ttlAutopurge: true,
    });
  }

  /** `use` must be done with the playback when it returns, since the next poll goes on with it. */
  async read<T>(spec: RunSpec, stored: StoredRun, use: (playback: Playback) => T): Promise<T> {
    const records = new Records(this.keyring, spec.id);
    // Under one fence a log only grows, or is cut back and ended. Under another it may have been rewritten.
    const key = `${spec.id} ${stored.fence.replica} ${stored.fence.epoch}`;
    const known = this.kept.get(key);
    const replay =
      known && known.length < stored.length + Number(!stored.ended) ? known : new Replay(spec, records);
    this.kept.delete(key);
    const summary = stored.summary && records.open("summary", stored.summary);
    if (summary?.afterGap) replay.length = stored.length - 1;
    const share = this.memoryBudget.take();
    const makeRoom = (bytes: number) => share.growOrRefuse(Math.max(0, bytes - share.bytes));
    try {
      makeRoom(summary?.bytes ?? 0);
      const { playback, size } = await replay.catchUp(this.runs, (more) => makeRoom(replay.size + more));
      if (!playback.state.ending) this.kept.set(key, replay, { size: size + ENTRY_BYTES });
      return use(playback);
    } finally {
      share.release();
    }
  }
}
