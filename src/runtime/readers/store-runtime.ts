import type { Config } from "../../config/config.ts";
import type { Keyring } from "../../store/keyring.ts";
import type { Lists } from "../../store/lists.ts";
import type { LocalReplica } from "../cluster/local-replica.ts";
import type { MemoryBudget } from "../cluster/memory-budget.ts";
import type { Drivers } from "../driver/drivers.ts";
import type { EarlierTurns } from "../driver/earlier-turns.ts";
import type { VendorRecords } from "../driver/vendor-records.ts";
import type { Callers } from "./callers.ts";
import type { Replays } from "./replays.ts";

/** A store in which runs live, and what it takes to serve them from this process. */
export interface StoreRuntime {
  readonly replica: LocalReplica;
  readonly drivers: Drivers;
  readonly callers: Callers;
  readonly replays: Replays;
  readonly earlierTurns: EarlierTurns;
  readonly vendorRecords: VendorRecords;
  readonly config: Config;
  readonly keyring: Keyring;
  readonly lists: Lists;
  readonly memoryBudget: MemoryBudget;
  /** Whether runs only come here because Redis cannot take them. */
  readonly isFallback: boolean;
  /** Whether this replica is draining and no other replica can take its runs. */
  readonly isLastToLeave: boolean;
}

/** The in-process store, then Redis if there is one. */
export type StoreRuntimes = [StoreRuntime, ...StoreRuntime[]];
