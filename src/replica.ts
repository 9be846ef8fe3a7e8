/** Wires up what this process does in one store. No part knows of this: each is given the few that it needs. */
import { Departure } from "./cluster/departure.ts";
import { Member } from "./cluster/member.ts";
import type { Room } from "./cluster/room.ts";
import { Strays } from "./cluster/strays.ts";
import { Takeovers } from "./cluster/takeovers.ts";
import type { Config } from "./config/config.ts";
import { Drivers } from "./driver/drivers.ts";
import { EarlierTurns } from "./driver/earlier-turns.ts";
import { Succession } from "./driver/succession.ts";
import { VendorRecords } from "./driver/vendor-records.ts";
import { Callers } from "./readers/callers.ts";
import type { Home } from "./readers/home.ts";
import { Replays } from "./readers/replays.ts";
import type { Keyring } from "./store/keyring.ts";
import { Lists } from "./store/lists.ts";
import type { Renewal, Store } from "./store/store.ts";
import type { Monitor } from "./telemetry/monitor.ts";
import type { Upstreams } from "./transport/upstreams.ts";

/** What a process has one of, however many stores it uses. */
export interface Services {
  config: Config;
  keyring: Keyring;
  upstreams: Upstreams;
  monitor: Monitor;
  room: Room;
}

export class Replica implements Home {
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
  readonly isFallback: boolean;
  private readonly takeovers: Takeovers;
  private readonly departure: Departure;

  /** `fallback` keeps the ending of a run that `store` has lost. */
  constructor({ config, keyring, upstreams, monitor, room }: Services, store: Store, fallback?: Store) {
    const member = new Member(store, config, monitor.log, {
      drives: (id) => drivers.get(id) !== undefined,
      onPoke: (id) => this.onPoke(id),
      onRenewal: (renewal) => this.onRenewal(renewal),
    });
    const callers = new Callers(member, keyring, upstreams, (id): boolean => drivers.get(id) !== undefined);
    const earlierTurns = new EarlierTurns(member, keyring);
    this.earlierTurns = earlierTurns;
    const vendorRecords = new VendorRecords(member, keyring, config);
    this.vendorRecords = vendorRecords;
    const lists = new Lists(keyring, config);
    this.lists = lists;
    this.departure = new Departure(member, {
      isRead: (id): boolean => drivers.readers.has(id),
      takeBack: (id, listedUnder) => this.takeovers.consider(id, listedUnder),
    });
    const drivers = new Drivers(
      {
        member,
        departure: this.departure,
        config,
        monitor,
        room,
        earlierTurns,
        vendorRecords,
        lists,
        fallback,
      },
      // Not in the member's background, since shutdown must not wait for it.
      ({ header, credentials }) => void callers.keepAsking(header, credentials.at(-1) ?? {}),
    );
    const { assess, retire } = new Succession({
      member,
      drivers,
      config,
      keyring,
      lists,
      upstreams,
      room,
      monitor,
    });
    this.takeovers = new Takeovers(
      member,
      drivers,
      assess,
      retire,
      new Strays(store, config, monitor.log),
      config,
    );
    this.replays = new Replays(store.runs, keyring, room);
    this.isFallback = config.redisUrls !== undefined && !store.shared;
    [this.member, this.drivers, this.callers] = [member, drivers, callers];
    [this.config, this.keyring, this.room] = [config, keyring, room];
  }

  get id(): string {
    return this.member.id;
  }

  get readers(): Drivers["readers"] {
    return this.drivers.readers;
  }

  get isLastToLeave(): boolean {
    return this.member.status !== "serving" && !this.departure.mayHaveSuccessor;
  }

  get idle(): boolean {
    return this.drivers.size === 0 && this.readers.size === 0 && !this.member.busy;
  }

  drain(): void {
    if (this.member.status === "serving") this.member.status = "draining";
    this.member.lease.renewNow();
    this.drivers.drain();
  }

  close(): Promise<void> {
    this.drivers.stop();
    return this.member.close();
  }

  private onPoke(id: string): void {
    this.member.inBackground(this.drivers.get(id)?.poked() ?? this.takeovers.adopt(id));
  }

  private onRenewal({ unbroken, pokes, listed, lapsed }: Renewal): void {
    const { member, drivers, takeovers } = this;
    for (const id of unbroken ? pokes : [...pokes, ...drivers.ids()]) this.onPoke(id);
    if (listed !== drivers.size) member.inBackground(takeovers.reconcile());
    if (member.status === "serving" && lapsed.length > 0) member.inBackground(takeovers.sweep(lapsed));
    if (member.status === "draining")
      member.inBackground(this.departure.look(lapsed).then(() => drivers.drain()));
  }
}
