/**
 * Where runs live. A store holds sealed bytes, checks fences and writes atomically; it decides
 * nothing. Any call may throw `store_unavailable`, and may have taken effect all the same, so every
 * write can safely be made twice.
 */
import { type Canceller, GatewayError } from "../core/errors.ts";
import type { Conversation, QueuePosition, Revision, Slot } from "../core/run/conversation.ts";
import type { Bucket, Counts } from "../telemetry/tally.ts";

export interface Store {
  readonly runs: RunStore;
  readonly roster: Roster;
  readonly joins: JoinIndex;
  readonly catalog: Catalog;
  /** Only a shared store has them. A process that is alone reads its own tally. */
  readonly tallies?: Tallies;
  /** Whether other processes see the store, so that a run can outlive this process. */
  readonly shared: boolean;
  close(): Promise<void>;
}

/** The store refused a command, as Redis does when its ACL lacks one. Retrying will not help until an operator acts. */
export class StoreRefusal extends GatewayError {
  constructor() {
    super({
      code: "store_unavailable",
      message: "Redis refused a command. The gateway's log has the remedy.",
    });
  }
}

/** The owner of a run that was handed over and has not been claimed yet. */
export const NOBODY = "nobody";

/** The right to write to a run. Both parts must match: a rollback can give out an epoch twice. */
export interface Fence {
  replica: string;
  epoch: number;
}

/** Whether the run has gone to another driver. An epoch that is lower means a rollback instead. */
export function supersedes(stored: Fence, own: Fence): boolean {
  return stored.epoch > own.epoch || (stored.epoch === own.epoch && stored.replica !== own.replica);
}

export interface NewRun extends QueuePosition {
  id: string;
  replica: string;
  header: Buffer;
  request: Buffer;
  credential: Buffer;
  delivery: string;
  /** `joinKey` and `usefulFor` are kept unsealed, so that a replica which cannot open the run can still clear it away. */
  joinKey?: string;
  /** Milliseconds until the run may be removed even if it never ends. */
  usefulFor?: number;
}

export interface StoredRun extends QueuePosition {
  header: Buffer;
  fence: Fence;
  /** Missing for a run of format 1, and while the log is empty. */
  summary?: Buffer;
  /** How many writes the log has. */
  length: number;
  ended: boolean;
  /** Who cancelled the run. An earlier release stored only `true`. */
  cancelled: boolean | Canceller;
  /** Milliseconds since the run was last read, claimed, ended or given a new delivery state. */
  unreadFor: number;
  delivery: string;
  /** `credential` and `spares` are erased when the run ends. */
  credential?: Buffer;
  spares?: Buffer;
  joinKey?: string;
  /** What is left of `NewRun.usefulFor`. */
  usefulFor?: number;
  conversation?: Conversation;
}

export interface Write {
  index: number;
  entry: Buffer;
  /** How many writes before this one the entry also holds. Their own entries are dropped. */
  replaces?: number;
  summary?: Buffer;
}

/** What goes with a run's last write. The request and the credentials are erased with it. */
export interface Closing {
  keepFor: number;
  revision?: Revision;
  report?: KeptReport;
}

/** A report stays after its run expires. `erase` removes both. */
export interface KeptReport {
  sealed: Buffer;
  keepFor: number;
}

/** `lost`: the run, or a write that was acknowledged, is no longer there. */
export type Appended = "stored" | "fenced" | "lost";

export interface StoredEntry {
  /** The index of the last write that the entry holds. */
  index: number;
  sealed: Buffer;
}

export interface Page {
  entries: StoredEntry[];
  length: number;
  ended: boolean;
}

export type Amendment = { cancelled: Canceller } | { spares: Buffer } | { header: Buffer };

/** A page ends with the entry that takes it past this size. */
export const PAGE_BYTES = 256 * 1024;

export interface RunStore {
  conversation(tag: string): Promise<Conversation | undefined>;
  /** The slot and those that it follows, as far as they are kept and `most` allows, the oldest first. */
  lineage(tag: string, slot: number, most?: number): Promise<Slot[]>;
  /** The same slots with only the size of each record, which is 0 if the slot has none. */
  lineageSizes(tag: string, slot: number, most?: number): Promise<{ id: string; bytes: number }[]>;
  /** False if the conversation has changed since it was read. */
  revise(tag: string, revision: Revision): Promise<boolean>;
  /** Stores the run, at epoch 1. False, with nothing done, if its conversation has changed since it was read. */
  create(run: NewRun, revision: Revision): Promise<boolean>;
  /** `asReader` resets `unreadFor`. */
  inspect(id: string, asReader?: boolean): Promise<StoredRun | undefined>;
  request(id: string): Promise<Buffer | undefined>;
  report(id: string): Promise<Buffer | undefined>;
  /** The last delivery state of a run that has a report. It is kept beside the report, which is sealed earlier. */
  reportedDelivery(id: string): Promise<string | undefined>;
  /** For a run that has no log here. Replaces any earlier report. */
  putReport(id: string, report: KeptReport, delivery: string): Promise<void>;
  append(id: string, fence: Fence, write: Write): Promise<Appended>;
  /** Appends the last write. `moved`: nothing was done, since the conversation has changed since it was read. */
  end(id: string, fence: Fence, write: Write, closing: Closing): Promise<Appended | "moved">;
  /** The entries that hold the writes from `from` on. `asReader` also asks that later appends be announced to `watch`. */
  read(id: string, from: number, asReader?: boolean): Promise<Page | undefined>;
  /** A hint that the log has grown. It may come late, twice or never. */
  watch(id: string, onHint: () => void): () => void;
  /** Gives a live run at `epoch` to `replica`, at the next epoch. */
  claim(id: string, epoch: number, replica: string): Promise<boolean>;
  /** Of a run that has ended, only the header can be changed. */
  amend(id: string, change: Amendment): Promise<void>;
  /** Without `expected`, replaces whatever is there. */
  swapDelivery(id: string, expected: string | undefined, next: string): Promise<boolean>;
  /** Moves the expiry of a run that has ended, if it is not within the bound already. */
  keep(id: string, bound: "at_least" | "at_most", time: number): Promise<void>;
  /** Erases the run's report too. Does nothing to a run that has not ended. */
  erase(id: string): Promise<void>;
}

export interface Renewal {
  /** False if the lease had lapsed or vanished, so that others may have claimed this replica's runs. */
  unbroken: boolean;
  /** Runs that were poked since the last renewal. */
  pokes: string[];
  /** How many runs are listed under this replica. */
  listed: number;
  lapsed: string[];
  /** Milliseconds until the next lease ends, unless it is renewed. */
  nextLapse: number;
}

/** What a replica tells the other replicas' operator pages about itself. It lasts as long as one lease. */
export interface ReplicaNote {
  /** Set while the replica shuts down: how many runs it still drives. */
  drainingRuns?: number;
  /** How many runs it keeps in its own memory, because the shared store was away or lost them. */
  runsInMemory?: number;
}

export interface Presence extends ReplicaNote {
  /** Milliseconds until its lease ends, below 0 once it has. Nothing if it resigned, or never had one. */
  leaseLeft?: number;
  listed: number;
}

/** Who is alive, and which runs each may own. A run is listed before it is owned, so lists may be stale. */
export interface Roster {
  renew(replica: string, lease: number, note?: ReplicaNote): Promise<Renewal>;
  resign(replica: string): Promise<void>;
  /** When a live replica's lease ends. Each renewal changes it. */
  leaseEnd(replica: string): Promise<number | undefined>;
  presence(replica: string): Promise<Presence>;
  replicas(): Promise<string[]>;
  /** Drops a lapsed replica that has no runs left. */
  forget(replica: string): Promise<void>;
  enlist(replica: string, ids: string[]): Promise<void>;
  delist(replica: string, id: string): Promise<void>;
  runsOf(replica: string): Promise<string[]>;
  /** Tells a replica to look at a run: at once through `listen` if all goes well, else at its next renewal. */
  poke(replica: string, id: string): Promise<void>;
  listen(replica: string, onPoke: (id: string) => void): () => void;
}

/** A change to the lists that hold a run. In a list that already holds the run, it keeps its place. */
export interface IndexUpdate {
  id: string;
  into: string[];
  outOf: string[];
  /** Hashes of ids, in hex, by which `Catalog.find` is to find the run. They always get the new expiry. */
  addIds?: string[];
  removeIds?: string[];
  keepFor: number;
}

/** A place in a list. Lists are ordered by `until`, when the entry expires, and then by id, both descending. */
export interface Bookmark {
  until: number;
  id: string;
}

/** The list in which an earlier release kept its newest 200 runs, scored by their start. It is only read, and expires as a whole. */
export const EARLIER_RUNS = "recent";

/** Named lists of runs and an index of their ids, for operators. A list costs nothing for the entries that are not read. */
export interface Catalog {
  /** Lists a live run, but only while the roster has it under `replica`, so that a late call cannot undo `close`. */
  open(replica: string, indexUpdate: IndexUpdate): Promise<void>;
  /** Lists an ended run and takes it off the replica's roster in one step, so that a crash cannot leave it listed as live. */
  close(replica: string, indexUpdate: IndexUpdate): Promise<void>;
  /** Changes the lists, whatever the roster says. */
  refile(indexUpdate: IndexUpdate): Promise<void>;
  count(lists: string[]): Promise<number[]>;
  /** For each list, its first entries past `after`. */
  read(lists: string[], most: number, after?: Bookmark): Promise<Bookmark[][]>;
  /** The runs that have an id with this hash, those that stay longest first. */
  find(idHash: string, most: number): Promise<Bookmark[]>;
}

/** The fleet's counts for the operator page, in buckets of time. */
export interface Tallies {
  /** Raises the replica's counts in each bucket to these. A count that is as high already stays as it is. */
  raise(replica: string, buckets: Bucket[]): Promise<void>;
  /** For each bucket, the sum of all replicas' counts. */
  read(names: string[]): Promise<Counts[]>;
}

export function inListOrder(a: Bookmark, b: Bookmark): number {
  return b.until - a.until || Number(a.id < b.id) - Number(a.id > b.id);
}

/** How many runs under one key a retry can choose from. */
export const JOIN_CANDIDATES = 16;

/** A `keepFor` that lists a run until further notice. Its key then has no expiry, so Redis cannot evict it. */
export const WHILE_LIVE = 1e13;

/** The runs that a retried POST might be meant for. */
export interface JoinIndex {
  /** Lists a run, or changes how long it stays listed. With `alone`, fails if another is listed. */
  add(key: string, id: string, keepFor: number, alone?: boolean): Promise<boolean>;
  remove(key: string, id: string): Promise<void>;
  /** Those that stay longest come first. */
  list(key: string): Promise<string[]>;
}
