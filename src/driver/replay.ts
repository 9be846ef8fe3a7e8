import { Ledger } from "../json/ledger.ts";
import type { Records } from "../store/records.ts";
import type { RunStore } from "../store/store.ts";

/** A run's state as of some entry of its log. */
export interface Replayed {
  ledger: Ledger;
  length: number;
  bytes: number;
}

export function emptyLog(): Replayed {
  return { ledger: new Ledger(), length: 0, bytes: 0 };
}

/** Rebuilds a run's state from its log, or brings one that was rebuilt earlier up to date. */
export async function replay(
  runs: RunStore,
  id: string,
  records: Records,
  log = emptyLog(),
): Promise<Replayed> {
  for (;;) {
    const page = await runs.read(id, log.length);
    for (const sealed of page?.entries ?? []) {
      log.ledger.apply(records.openEntry(log.length++, sealed).changes);
      log.bytes += sealed.length;
    }
    if (!page || log.length >= page.length) return log;
  }
}
