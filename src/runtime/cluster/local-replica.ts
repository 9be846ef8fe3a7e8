/** This process as one store knows it: its id, its lease, and how it retries calls to that store. */
import { randomBytes } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import type { Config } from "../../config/config.ts";
import { hasCode } from "../../core/errors.ts";
import { type Renewal, type ReplicaNote, type Store, StoreRefusal } from "../../store/store.ts";
import type { Logger } from "../../telemetry/log.ts";
import { Lease } from "./lease.ts";

export interface ReplicaListener {
  drives(id: string): boolean;
  /** Something has changed in the store that the run's driver should know. */
  onPoke(id: string): void;
  onRenewal(renewal: Renewal): void;
  /** Sent with each renewal of the lease. */
  note?(): ReplicaNote | undefined;
}

/** A poke that names no run asks the replica to renew its lease at once. */
const RENEW_NOW = "";
/** Before an id, asks the replica to cancel that run for an operator. An unstored run has no other way to hear of it. */
export const CANCEL = "cancel:";

const RETRY_PAUSES = [10, 50, 100, 250];
/** After a refusal, the pauses double from the first of these to the second. */
const FIRST_PAUSE_IF_REFUSED = 250;
const LONGEST_PAUSE_IF_REFUSED = 16_000;
/** Five tries, which is enough to outlast the rewriting of an ACL. */
const PATIENCE_IF_REFUSED = 3000;
const BRIEF_PATIENCE = 1000;
const LONGEST_PAUSE = 100;
const ENLIST_BATCH = 500;

export class LocalReplica {
  readonly id = randomBytes(6).toString("hex");
  readonly lease: Lease;
  status: "serving" | "draining" | "closed" = "serving";
  private readonly background = new Set<Promise<unknown>>();
  private stopListening?: () => void;

  constructor(
    readonly store: Store,
    config: Pick<Config, "lease">,
    private readonly log: Logger,
    private readonly listener: ReplicaListener,
  ) {
    this.lease = new Lease(
      store.roster,
      this.id,
      config.lease,
      (renewal) => listener.onRenewal(renewal),
      () => listener.note?.(),
    );
  }

  get busy(): boolean {
    return this.background.size > 0;
  }

  async start(): Promise<void> {
    this.stopListening = this.store.roster.listen(this.id, (id) => {
      if (id === RENEW_NOW) this.lease.renewNow();
      else this.listener.onPoke(id);
    });
    await this.lease.start();
  }

  async close(): Promise<void> {
    const { roster } = this.store;
    this.status = "closed";
    this.stopListening?.();
    await this.lease.stop();
    // If this fails, the lease lapses by itself.
    await roster
      .resign(this.id)
      .then(() => roster.forget(this.id))
      .catch(() => {});
  }

  /** Has the run's driver, wherever it is, look at the store again. */
  async poke(id: string): Promise<void> {
    const owner = (await this.store.runs.inspect(id))?.fence.replica;
    if (owner === this.id || this.listener.drives(id)) this.listener.onPoke(id);
    if (owner !== undefined && owner !== this.id) await this.store.roster.poke(owner, id);
  }

  /** Has another replica renew its lease now, and so look for runs to claim. */
  askToRenew(other: string): Promise<void> {
    return this.store.roster.poke(other, RENEW_NOW);
  }

  askToCancel(other: string, id: string): Promise<void> {
    return this.store.roster.poke(other, CANCEL + id);
  }

  /** Whether another replica is dead. Waits until its lease has lapsed (true) or is renewed (false). */
  async outlives(other: string): Promise<boolean> {
    const { lease, store } = this;
    if (other === this.id) return false;
    const before = await store.roster.leaseEnd(other);
    await this.askToRenew(other);
    for (let pause = 1; lease.healthy; pause = Math.min(pause * 2, LONGEST_PAUSE)) {
      const end = await store.roster.leaseEnd(other);
      if (end === undefined ? lease.steady : end !== before) return end === undefined;
      await sleep(pause);
    }
    return false;
  }

  async enlist(ids: string[], under = this.id): Promise<void> {
    for (let from = 0; from < ids.length; from += ENLIST_BATCH) {
      await this.store.roster.enlist(under, ids.slice(from, from + ENLIST_BATCH));
    }
  }

  /**
   * Repeats a store call while the store is away, for `patience` ms at most. A refusal, such as an ACL's, is
   * unlikely to end by itself, so a refused call is repeated ever less often, and always within a limit.
   */
  async retry<T>(
    call: () => Promise<T>,
    patience = Infinity,
    patienceIfRefused = patience === Infinity ? PATIENCE_IF_REFUSED : patience,
  ): Promise<T> {
    const deadline = performance.now() + patience;
    let [outages, refusals, refusedFor] = [0, 0, 0];
    for (;;) {
      try {
        return await call();
      } catch (error) {
        const left = deadline - performance.now();
        if (!hasCode(error, "store_unavailable") || this.status === "closed" || left <= 0) throw error;
        if (error instanceof StoreRefusal) {
          if (refusedFor >= patienceIfRefused) throw error;
          const pause = Math.min(FIRST_PAUSE_IF_REFUSED * 2 ** refusals++, LONGEST_PAUSE_IF_REFUSED, left);
          refusedFor += pause;
          // So long a pause must not keep a process alive that has shut down.
          await sleep(pause, undefined, { ref: false });
        } else await sleep(RETRY_PAUSES[outages++] ?? RETRY_PAUSES.at(-1));
      }
    }
  }

  /** For a call that a client waits on. Outlasts a dropped connection, but reports a real outage at once. */
  retryBriefly<T>(call: () => Promise<T>): Promise<T> {
    return this.retry(call, this.store.shared && this.lease.healthy ? BRIEF_PATIENCE : 0);
  }

  /** Runs work that only shutdown waits for, and logs its unexpected errors. */
  inBackground(work: Promise<unknown>): void {
    const task = work
      .catch((err) => {
        if (!hasCode(err, "store_unavailable")) this.log.error({ err }, "internal error");
      })
      .finally(() => this.background.delete(task));
    this.background.add(task);
  }
}
