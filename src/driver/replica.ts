/** This process as one store knows it: its lease, the runs that it drives and the readers that it serves. */
import { randomBytes } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import type { Config } from "../config/config.ts";
import { GatewayError, hasCode } from "../errors.ts";
import type { Keyring } from "../store/keyring.ts";
import { Records } from "../store/records.ts";
import type { Renewal, Store } from "../store/store.ts";
import type { Monitor } from "../telemetry/monitor.ts";
import type { Auth } from "../upstream/auth.ts";
import type { Upstream } from "../upstream/upstream.ts";
import { Callers } from "./callers.ts";
import { Driver, type Seat } from "./driver.ts";
import { EarlierTurns } from "./earlier-turns.ts";
import { Lease } from "./lease.ts";
import type { Reader } from "./reader.ts";
import { Takeovers } from "./takeovers.ts";

export interface Services {
  config: Config;
  keyring: Keyring;
  upstream: Upstream;
  auth: Auth;
  monitor: Monitor;
}

/** The one on the in-process store, then the one on Redis if there is one. */
export type Replicas = [Replica, ...Replica[]];

/** A poke that names no run asks for a sign of life. */
export const ARE_YOU_ALIVE = "";

const RETRY_PAUSES = [10, 50, 100, 250];
const BRIEF_PATIENCE = 1000;
const ENLIST_BATCH = 500;

const RESTARTING = new GatewayError({
  code: "gateway_restarting",
  message: "The gateway is restarting.",
});

export class Replica {
  readonly id = randomBytes(6).toString("hex");
  readonly lease: Lease;
  readonly drivers = new Map<string, Driver>();
  readonly readers = new Map<string, Set<Reader>>();
  /** Runs that are being created or claimed here, and have no driver yet. */
  readonly arriving = new Set<string>();
  draining = false;
  closed = false;
  readonly callers = new Callers(this);
  readonly earlierTurns = new EarlierTurns(this);
  private readonly takeovers = new Takeovers(this);
  private readonly chores = new Set<Promise<unknown>>();
  private stopListening?: () => void;

  /** `refuge` keeps the ending of a run that this replica's store has lost. */
  constructor(
    readonly services: Services,
    readonly store: Store,
    readonly refuge?: Store,
  ) {
    this.lease = new Lease(store.roster, this.id, services.config.lease, (renewal) =>
      this.onRenewal(renewal),
    );
  }

  /** Whether runs only come here because Redis cannot take them. */
  get isFallback(): boolean {
    return this.services.config.redisUrls !== undefined && !this.store.shared;
  }

  /** How many runs it drives, or is about to. */
  get load(): number {
    return this.drivers.size + this.arriving.size;
  }

  get idle(): boolean {
    return this.drivers.size === 0 && this.readers.size === 0 && this.chores.size === 0;
  }

  async start(): Promise<void> {
    this.stopListening = this.store.roster.listen(this.id, (id) => {
      if (id === ARE_YOU_ALIVE) this.lease.renewNow();
      else this.onPoke(id);
    });
    await this.lease.start();
  }

  recordsOf(id: string): Records {
    return new Records(this.services.keyring.sealerFor(id));
  }

  drive(seat: Seat): void {
    const { id } = seat.header.spec;
    const driver = new Driver(this, seat);
    this.drivers.get(id)?.stepDown();
    this.drivers.set(id, driver);
    for (const reader of this.readers.get(id) ?? []) reader.wake();
    // No chore, since shutdown must not wait for it.
    void this.callers.keepAsking(seat.header, seat.credentials.at(-1) ?? {});
    this.chore(
      driver.drive().finally(() => {
        if (this.drivers.get(id) === driver) this.drivers.delete(id);
      }),
    );
  }

  /** Counts a reader until the function that is returned is called. */
  attend(id: string, reader: Reader): () => void {
    const readers = this.readers.get(id) ?? new Set();
    this.readers.set(id, readers.add(reader));
    this.drivers.get(id)?.setAttended(true);
    return () => {
      readers.delete(reader);
      if (readers.size > 0) return;
      this.readers.delete(id);
      this.drivers.get(id)?.setAttended(false);
    };
  }

  /** Has the run's driver, wherever it is, look at the store again. */
  async poke(id: string): Promise<void> {
    const owner = (await this.store.runs.inspect(id))?.fence.replica;
    if (owner === this.id || this.drivers.has(id)) this.onPoke(id);
    if (owner !== undefined && owner !== this.id) await this.store.roster.poke(owner, id);
  }

  async enlist(ids: string[], under = this.id): Promise<void> {
    for (let from = 0; from < ids.length; from += ENLIST_BATCH) {
      await this.store.roster.enlist(
        under,
        ids.slice(from, from + ENLIST_BATCH),
        this.services.config.retention,
      );
    }
  }

  /** Repeats a store call while the store is away, for `patience` at most. */
  async persist<T>(call: () => Promise<T>, patience = Infinity): Promise<T> {
    const deadline = performance.now() + patience;
    for (let attempt = 0; ; attempt++) {
      try {
        return await call();
      } catch (error) {
        if (!hasCode(error, "store_unavailable") || this.closed || performance.now() >= deadline) throw error;
      }
      await sleep(RETRY_PAUSES[attempt] ?? RETRY_PAUSES.at(-1));
    }
  }

  /** For a call that a client waits on: rides out a dropped connection, where an outage is better told. */
  briefly<T>(call: () => Promise<T>): Promise<T> {
    return this.persist(call, this.store.shared && this.lease.healthy ? BRIEF_PATIENCE : 0);
  }

  /** Work that nobody waits for but shutdown. */
  chore(work: Promise<unknown>): void {
    const chore = work
      .catch((err) => {
        if (!hasCode(err, "store_unavailable")) this.services.monitor.log.error({ err }, "internal error");
      })
      .finally(() => this.chores.delete(chore));
    this.chores.add(chore);
  }

  /** Runs that no client here is waiting for now leave at their next checkpoint. */
  drain(): void {
    this.draining = true;
    for (const driver of this.drivers.values()) driver.wake();
  }

  /** The time for draining is up. */
  evict(): void {
    for (const driver of this.drivers.values()) driver.evict();
    for (const [id, readers] of this.readers) {
      if (!this.drivers.has(id)) this.dismiss(readers);
    }
  }

  dismiss(readers: Iterable<Reader> = []): void {
    for (const reader of readers) reader.dismiss(RESTARTING);
  }

  async close(): Promise<void> {
    this.closed = true;
    this.stopListening?.();
    for (const driver of this.drivers.values()) driver.stepDown();
    for (const readers of this.readers.values()) this.dismiss(readers);
    await this.lease.stop();
    // If this fails, the lease lapses by itself.
    await this.store.roster
      .resign(this.id)
      .then(() => this.store.roster.forget(this.id))
      .catch(() => {});
  }

  private onPoke(id: string): void {
    const driver = this.drivers.get(id);
    if (driver) driver.refresh();
    else this.chore(this.takeovers.adopt(id));
  }

  private onRenewal({ unbroken, pokes, listed, lapsed }: Renewal): void {
    for (const id of unbroken ? pokes : [...pokes, ...this.drivers.keys()]) this.onPoke(id);
    if (listed !== this.drivers.size) this.chore(this.takeovers.reconcile());
    if (!this.draining && lapsed.length > 0) this.chore(this.takeovers.sweep(lapsed));
  }
}
