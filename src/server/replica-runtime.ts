/** Wires together the parts that work with one store. No part knows of this class: each is given what it needs. */
import type { Config } from "../config/config.ts";
import { CANCEL, LocalReplica } from "../runtime/cluster/local-replica.ts";
import type { MemoryBudget } from "../runtime/cluster/memory-budget.ts";
import { Successors } from "../runtime/cluster/successors.ts";
import { Takeovers } from "../runtime/cluster/takeovers.ts";
import { UnclaimableRuns } from "../runtime/cluster/unclaimable-runs.ts";
import { Drivers } from "../runtime/driver/drivers.ts";
import { EarlierTurns } from "../runtime/driver/earlier-turns.ts";
import { RunRecovery } from "../runtime/driver/run-recovery.ts";
import { VendorRecords } from "../runtime/driver/vendor-records.ts";
import { WriteBeat } from "../runtime/driver/write-beat.ts";
import { Callers } from "../runtime/readers/callers.ts";
import { InputLists } from "../runtime/readers/input-lists.ts";
import { Replays } from "../runtime/readers/replays.ts";
import type { StoreRuntime } from "../runtime/readers/store-runtime.ts";
import type { Keyring } from "../store/keyring.ts";
import { EVERY_RUN, Lists, listOf, STATES } from "../store/lists.ts";
import type { Renewal, ReplicaNote, Store } from "../store/store.ts";
import type { Monitor } from "../telemetry/monitor.ts";
import type { Upstreams } from "../upstream/upstreams.ts";

/** What a process has one of, however many stores it uses. */
export interface Services {
  config: Config;
  keyring: Keyring;
  upstreams: Upstreams;
  monitor: Monitor;
  memoryBudget: MemoryBudget;
}

export class ReplicaRuntime implements StoreRuntime {
  readonly replica: LocalReplica;
  readonly drivers: Drivers;
  readonly callers: Callers;
  readonly replays: Replays;
  readonly inputLists: InputLists;
  readonly earlierTurns: EarlierTurns;
  readonly vendorRecords: VendorRecords;
  readonly config: Config;
  readonly keyring: Keyring;
  readonly lists: Lists;
  readonly memoryBudget: MemoryBudget;
  readonly isFallback: boolean;
  private readonly takeovers: Takeovers;
  private readonly successors: Successors;
  /** How many runs `fallback` listed at the last renewal. */
  private runsInFallback = 0;

  /** `fallback` keeps the ending of a run that `store` has lost. */
  constructor(
    services: Services,
    store: Store,
    private readonly fallback?: Store,
  ) {
    const { config, keyring, upstreams, monitor, memoryBudget } = services;
    [this.config, this.keyring, this.memoryBudget] = [config, keyring, memoryBudget];
    this.inputLists = new InputLists(memoryBudget);
    const drives = (id: string): boolean => this.drivers.get(id) !== undefined;
    const replica = new LocalReplica(store, config, monitor.log, {
      drives,
      onPoke: (id) => this.onPoke(id),
      onRenewal: (renewal) => this.onRenewal(renewal),
      note: () => this.note(),
    });
    this.callers = new Callers(replica, keyring, upstreams, drives);
    this.earlierTurns = new EarlierTurns(replica, keyring);
    this.vendorRecords = new VendorRecords(replica, keyring, config);
    this.lists = new Lists(keyring, config);
    this.successors = new Successors(replica, {
      isRead: (id): boolean => drivers.readers.has(id),
      takeBack: (id, listedUnder) => this.takeovers.consider(id, listedUnder),
    });
    const { successors, earlierTurns, vendorRecords, lists } = this;
    const writeBeat = new WriteBeat();
    const parts = {
      ...services,
      replica,
      successors,
      earlierTurns,
      vendorRecords,
      lists,
      fallback,
      writeBeat,
    };
    const drivers = new Drivers(
      parts,
      // Not through `inBackground`, since shutdown must not wait for it.
      ({ header, credentials }) => void this.callers.keepAsking(header, credentials.at(-1) ?? {}),
    );
    const recovery = new RunRecovery(parts, drivers);
    const unclaimable = new UnclaimableRuns(store, config, monitor.log);
    this.takeovers = new Takeovers(replica, drivers, recovery, unclaimable, config);
    this.replays = new Replays(store.runs, keyring, memoryBudget);
    this.isFallback = config.redisUrls !== undefined && !store.shared;
    [this.replica, this.drivers] = [replica, drivers];
  }

  get id(): string {
    return this.replica.id;
  }

  get readers(): Drivers["readers"] {
    return this.drivers.readers;
  }

  get isLastToLeave(): boolean {
    return this.replica.status !== "serving" && !this.successors.mayExist;
  }

  get idle(): boolean {
    return this.drivers.size === 0 && this.readers.size === 0 && !this.replica.busy;
  }

  drain(): void {
    if (this.replica.status === "serving") this.replica.status = "draining";
    this.replica.lease.renewNow();
    this.drivers.drain();
  }

  close(): Promise<void> {
    this.drivers.stop();
    return this.replica.close();
  }

  /** A replica in good health has nothing to say, and its renewals then write nothing more. */
  private note(): ReplicaNote | undefined {
    const drainingRuns = this.replica.status === "serving" ? undefined : this.drivers.size;
    const runsInMemory = this.runsInFallback;
    return drainingRuns !== undefined || runsInMemory > 0 ? { drainingRuns, runsInMemory } : undefined;
  }

  private async countRunsInFallback(): Promise<void> {
    const counts = await this.fallback?.catalog.count(STATES.map((state) => listOf(state, EVERY_RUN)));
    this.runsInFallback = counts?.reduce((sum, count) => sum + count) ?? 0;
  }

  private onPoke(id: string): void {
    if (id.startsWith(CANCEL)) this.drivers.get(id.slice(CANCEL.length))?.cancel("operator");
    else this.replica.inBackground(this.drivers.get(id)?.poked() ?? this.takeovers.adopt(id));
  }

  private onRenewal({ unbroken, pokes, listed, lapsed }: Renewal): void {
    const { replica, drivers, takeovers } = this;
    void this.countRunsInFallback();
    for (const id of unbroken ? pokes : [...pokes, ...drivers.ids()]) this.onPoke(id);
    if (listed !== drivers.size) replica.inBackground(takeovers.reconcile());
    if (replica.status === "serving" && lapsed.length > 0) replica.inBackground(takeovers.sweep(lapsed));
    if (replica.status === "draining")
      replica.inBackground(this.successors.refresh(lapsed).then(() => drivers.drain()));
  }
}
