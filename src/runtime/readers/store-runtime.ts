import type { Drivers } from "../driver/drivers.ts";
import type { SharedParts } from "../driver/parts.ts";
import type { Callers } from "./callers.ts";
import type { InputLists } from "./input-lists.ts";
import type { Replays } from "./replays.ts";

/** A store in which runs live, and what it takes to serve them from this process. */
export interface StoreRuntime extends SharedParts {
  readonly drivers: Drivers;
  readonly callers: Callers;
  readonly replays: Replays;
  readonly inputLists: InputLists;
  /** Whether runs only come here because Redis cannot take them. */
  readonly isFallback: boolean;
  /** Whether this replica is draining and no other replica can take its runs. */
  readonly isLastToLeave: boolean;
}

/** The in-process store, then Redis if there is one. */
export type StoreRuntimes = [StoreRuntime, ...StoreRuntime[]];
