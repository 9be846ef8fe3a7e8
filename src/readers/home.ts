import type { Member } from "../cluster/member.ts";
import type { Room } from "../cluster/room.ts";
import type { Config } from "../config/config.ts";
import type { Drivers } from "../driver/drivers.ts";
import type { EarlierTurns } from "../driver/earlier-turns.ts";
import type { VendorRecords } from "../driver/vendor-records.ts";
import type { Keyring } from "../store/keyring.ts";
import type { Lists } from "../store/lists.ts";
import type { Callers } from "./callers.ts";
import type { Replays } from "./replays.ts";

/** A store in which runs live, and what it takes to serve them from this process. */
export interface Home {
  readonly member: Member;
  readonly drivers: Drivers;
  readonly callers: Callers;
  readonly replays: Replays;
  readonly earlierTurns: EarlierTurns;
  readonly vendorRecords: VendorRecords;
  readonly config: Config;
  readonly keyring: Keyring;
  readonly lists: Lists;
  readonly room: Room;
  /** Whether runs only come here because Redis cannot take them. */
  readonly isFallback: boolean;
  /** Whether it is draining with no other replica to go to. */
  readonly isLastToLeave: boolean;
}

/** The in-process store, then Redis if there is one. */
export type Homes = [Home, ...Home[]];
