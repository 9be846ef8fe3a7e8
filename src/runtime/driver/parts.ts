import type { Config } from "../../config/config.ts";
import type { Keyring } from "../../store/keyring.ts";
import type { Lists } from "../../store/lists.ts";
import type { Store } from "../../store/store.ts";
import type { Monitor } from "../../telemetry/monitor.ts";
import type { Upstreams } from "../../upstream/upstreams.ts";
import type { LocalReplica } from "../cluster/local-replica.ts";
import type { MemoryBudget } from "../cluster/memory-budget.ts";
import type { Successors } from "../cluster/successors.ts";
import type { EarlierTurns } from "./earlier-turns.ts";
import type { VendorRecords } from "./vendor-records.ts";
import type { WriteBeat } from "./write-beat.ts";

/** What all the runs in one store share. */
export interface SharedParts {
  readonly replica: LocalReplica;
  readonly config: Config;
  readonly keyring: Keyring;
  readonly lists: Lists;
  readonly memoryBudget: MemoryBudget;
  readonly earlierTurns: EarlierTurns;
  readonly vendorRecords: VendorRecords;
}

export interface DriverParts extends SharedParts {
  upstreams: Upstreams;
  monitor: Monitor;
  successors: Successors;
  writeBeat: WriteBeat;
  /** Keeps the ending of a run that the replica's store has lost. */
  fallback?: Store;
}
