/** Retries join, they don't repeat: finds the run that a POST has already started. */
import { hash, randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import type { EdgeRequest } from "../../core/envelope/headers.ts";
import { type Failure, GatewayError } from "../../core/errors.ts";
import type { Fingerprint, HeaderMap, Summary } from "../../core/log/format.ts";
import { differences, fingerprintOf } from "../../core/run/fingerprint.ts";
import {
  type Delivery,
  deliveryOf,
  isAboutToStop,
  mayJoin,
  TIME_TO_HOP,
  WITHDRAWN,
} from "../../core/run/join.ts";
import { Records } from "../../store/records.ts";
import type { StoredRun } from "../../store/store.ts";
import type { Logger } from "../../telemetry/log.ts";
import type { Caller } from "../../upstream/auth.ts";
import { promptly } from "../cluster/slow-store.ts";
import { handleOf, type RunHandle } from "../readers/run-handle.ts";
import type { StoreRuntime } from "../readers/store-runtime.ts";

export interface Joining {
  caller: Caller;
  /** Every key under which the run may be listed. The first is the one to write. */
  keys: [string, ...string[]];
  keyed: boolean;
  digest: string;
  fingerprint: Fingerprint;
  isRetry: boolean;
  /** A model's failure is worth less to a retry than a new attempt is. */
  isModelApi: boolean;
  /** Set if the request is better served without the store than after a wait for it. */
  isImpatient: boolean;
  /** False for a background POST that is answered at once, and so never becomes a reader. */
  reads: boolean;
  edge?: EdgeRequest;
}

/** A run, and the delivery state that says that this request is its reader. */
export interface Ticket {
  handle: RunHandle;
  attachment?: Delivery;
  /** Whether the client had left this run before. */
  givenUp?: boolean;
}

const LONGEST_PAUSE = 100;
/** After a lease has lapsed. A run that nobody has claimed by then waits for a replica with room. */
const TIME_TO_TAKE_OVER = 2000;

const KEY_REUSED: Failure = {
  code: "idempotency_key_reused",
  message: "This Idempotency-Key was used with another request.",
};

/** A background POST is answered at once, and nobody can tell whether that answer arrived. */
export const UNREAD: Delivery = { state: "lost", by: "client" };

export function attachmentTo({ replica }: StoreRuntime, edge?: EdgeRequest): Delivery {
  const attachment = { state: "attached", replica: replica.id, nonce: randomUUID() } as const;
  return edge ? { ...attachment, edge: { key: edge.key, patience: edge.patience } } : attachment;
}

/** For a reader that has come by the run's id. From now on it is its leaving that says whether an identical POST is a retry. */
export async function attach(handle: RunHandle, edge?: EdgeRequest): Promise<Ticket> {
  return (await attachAs(handle, edge, () => true)) as Ticket;
}

/** The same for a request that comes back. Nothing if another has joined the run since, and so has the answer. */
export function attachAgain(
  handle: RunHandle,
  own: string | undefined,
  edge?: EdgeRequest,
): Promise<Ticket | undefined> {
  return attachAs(handle, edge, (joiner) => joiner === undefined || joiner === own);
}

async function attachAs(
  handle: RunHandle,
  edge: EdgeRequest | undefined,
  mayHave: (joiner: string | undefined) => boolean,
): Promise<Ticket | undefined> {
  const { runtime, header, id } = handle;
  if (header.spec.background) return { handle };
  const attachment = attachmentTo(runtime, edge);
  for (;;) {
    const stored = await runtime.replica.store.runs.inspect(id).catch(() => undefined);
    if (stored) handle.joiner = deliveryOf(stored).joiner;
    if (!mayHave(handle.joiner)) return undefined;
    if (!stored || (await handle.setDelivery(attachment, stored.delivery).catch(() => true)))
      return { handle, attachment };
  }
}

export function fingerprint(headers: HeaderMap): Fingerprint {
  return fingerprintOf(headers, (value) => hash("sha256", value, "base64url").slice(0, 16));
}

export async function findJoin(
  runtime: StoreRuntime,
  joining: Joining,
  log: Logger,
): Promise<Ticket | undefined> {
  const search = new Search(runtime, joining, log);
  for (const key of joining.keys) {
    const ticket = await (joining.keyed ? search.byKey(key) : search.amongTwins(key));
    if (ticket) return ticket;
  }
  return undefined;
}

/** A key is written before its run, whose maker may still be at it, or may have died. */
export async function awaitCreation(
  { replica: { store }, config }: StoreRuntime,
  key: string,
  id: string,
): Promise<StoredRun | undefined> {
  const deadline = Date.now() + (store.shared ? config.lease : 0);
  for (let pause = 1; ; pause = Math.min(pause * 2, LONGEST_PAUSE)) {
    const stored = await store.runs.inspect(id);
    if (stored || Date.now() >= deadline || !(await store.joins.list(key)).includes(id)) return stored;
    await sleep(pause);
  }
}

class Search {
  /** Twins tend to have their readers on the same few replicas, and each verdict takes a wait. */
  private readonly deaths = new Map<string, boolean>();
  private readonly startedAt = Date.now();

  constructor(
    private readonly runtime: StoreRuntime,
    private readonly joining: Joining,
    private readonly log: Logger,
  ) {}

  async byKey(key: string): Promise<Ticket | undefined> {
    const { joins } = this.runtime.replica.store;
    const [id] = await joins.list(key);
    if (id === undefined) return undefined;
    const stored = await awaitCreation(this.runtime, key, id);
    if (!stored || stored.delivery === WITHDRAWN) {
      await joins.remove(key, id);
      return !stored && (await this.restoreIfCreated(key, id)) ? this.byKey(key) : undefined;
    }
    const handle = handleOf(this.runtime, id, stored);
    const { digest, caller, edge } = this.joining;
    if (digest !== handle.header.digest || !(await handle.belongsTo(caller)))
      throw new GatewayError(KEY_REUSED);
    if (this.summaryOf(id, stored)?.cause?.mayRepeat) return joins.remove(key, id).then(() => undefined);
    // Only a run that has not begun can still be withdrawn.
    const mayBeWithdrawn = stored.length === 0 && deliveryOf(stored).original;
    if (mayBeWithdrawn && !(await handle.setDelivery(attachmentTo(this.runtime), stored.delivery)))
      return this.byKey(key);
    return { ...(await attach(handle, edge)), givenUp: wasGivenUp(stored) };
  }

  async amongTwins(key: string): Promise<Ticket | undefined> {
    const { runtime } = this;
    const { joins, runs } = runtime.replica.store;
    const listed = joins.list(key).then((ids) => {
      const unread = ids.filter((id) => !runtime.drivers.readers.has(id));
      return Promise.all(unread.map(async (id) => ({ id, stored: await runs.inspect(id) })));
    });
    for (const { id, stored } of await (this.joining.isImpatient ? promptly(listed) : listed)) {
      const twin = stored && (await this.joinable(id, stored));
      if (!twin) continue;
      const handle = handleOf(runtime, id, twin);
      if (!(await handle.belongsTo(this.joining.caller)) || !(await this.hasSameHeaders(handle))) continue;
      if (this.joining.isModelApi && !(await this.isWorthJoining(id, twin))) continue;
      const attachment = this.joining.reads ? attachmentTo(runtime, this.joining.edge) : undefined;
      if (attachment) handle.joiner = this.joining.edge?.key ?? randomUUID();
      if (await handle.setDelivery(attachment ?? UNREAD, twin.delivery))
        return { handle, attachment, givenUp: wasGivenUp(twin) };
    }
    return undefined;
  }

  private async hasSameHeaders({ id, header }: RunHandle): Promise<boolean> {
    const { config } = this.runtime;
    const theirs = header.fingerprint ?? (await this.fingerprintOfRequest(id));
    const differs = theirs && differences(theirs, this.joining.fingerprint, config.retryIgnores);
    if (differs?.length) {
      this.log.info({ run: id, differs }, "a request is no retry of this run, since its headers differ");
    }
    return differs?.length === 0;
  }

  /** Release 0.1.0 stored no fingerprint, but a live run still has its request. */
  private async fingerprintOfRequest(id: string): Promise<Fingerprint | undefined> {
    const request = await this.runtime.replica.store.runs.request(id);
    return request && fingerprint(new Records(this.runtime.keyring, id).open("request", request).headers);
  }

  /** A maker that stored its run just before the key was removed has seen nothing amiss, and goes on. */
  private async restoreIfCreated(key: string, id: string): Promise<boolean> {
    const { replica, config } = this.runtime;
    const { runs, joins } = replica.store;
    if (!(await replica.retryBriefly(() => runs.inspect(id)))) return false;
    return replica.retryBriefly(() => joins.add(key, id, config.runTimeout + config.retention, true));
  }

  /** The twin as it was when it was found fit to join. */
  private async joinable(id: string, twin: StoredRun): Promise<StoredRun | undefined> {
    const { replica, config } = this.runtime;
    const { store } = replica;
    const { isRetry } = this.joining;
    const judge = (run: StoredRun) =>
      mayJoin({ ...run, delivery: deliveryOf(run) }, isRetry, config.abandonAfter);
    const [verdict, delivery] = [judge(twin), deliveryOf(twin)];
    // If a hop does come, it changes the delivery state, and the join then fails to swap it.
    if (verdict === "if_no_hop") return this.hopsAreDue(twin).then(() => twin);
    if (verdict !== "if_dead" || delivery.state !== "attached") return verdict === "yes" ? twin : undefined;

    // A retry usually arrives before the dead replica's lease has lapsed.
    const dead = this.deaths.get(delivery.replica) ?? (await replica.outlives(delivery.replica));
    this.deaths.set(delivery.replica, dead);
    if (dead) return twin;
    // A live replica may have reported its reader lost while we waited for it.
    const fresh = isRetry ? await store.runs.inspect(id) : undefined;
    return fresh && judge(fresh) === "yes" ? fresh : undefined;
  }

  /** All twins were seen at the same time, so one wait serves for them all. */
  private hopsAreDue({ unreadFor }: StoredRun): Promise<void> {
    return sleep(Math.max(0, this.startedAt + TIME_TO_HOP - unreadFor - Date.now()));
  }

  /** Only the successor of a driver that is gone can tell whether the run can be mended. */
  private async isWorthJoining(id: string, twin: StoredRun): Promise<boolean> {
    const deadline = Date.now() + TIME_TO_TAKE_OVER;
    for (
      let stored: StoredRun | undefined = twin, pause = 1;
      stored;
      pause = Math.min(pause * 2, LONGEST_PAUSE)
    ) {
      const summary = this.summaryOf(id, stored);
      if (stored.ended)
        return summary?.status !== "failed" && summary?.status !== "cancelled" && !mayBeSent(stored);
      if (isAboutToStop(deliveryOf(stored), stored.unreadFor)) return false;
      const hasDriver = summary?.epoch === stored.fence.epoch && !this.deaths.get(stored.fence.replica);
      if (hasDriver || Date.now() >= deadline) return true;
      await sleep(pause);
      stored = await this.runtime.replica.store.runs.inspect(id);
    }
    return false;
  }

  private summaryOf(id: string, { summary }: StoredRun): Summary | undefined {
    return summary && new Records(this.runtime.keyring, id).open("summary", summary);
  }
}

/** A replica that ended a run for a reader of its own may have sent the answer, and been lost before it could say so. */
function mayBeSent(ended: StoredRun): boolean {
  const delivery = deliveryOf(ended);
  return delivery.state === "attached" && delivery.replica === ended.fence.replica;
}

function wasGivenUp(stored: StoredRun): boolean {
  const delivery = deliveryOf(stored);
  return delivery.state === "lost" && delivery.by === "client";
}
