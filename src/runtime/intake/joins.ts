/** Finds the run that an earlier copy of a POST started, so that a retry joins that run and repeats no work. */
import { hash, randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import type { EdgeRequest } from "../../core/envelope/headers.ts";
import { type Failure, GatewayError } from "../../core/errors.ts";
import type { Fingerprint, HeaderMap, Summary } from "../../core/log/format.ts";
import { type Attachment, type Delivery, deliveryOf, isWithdrawn } from "../../core/run/delivery.ts";
import { differences, fingerprintOf } from "../../core/run/fingerprint.ts";
import { isAboutToStop, mayJoin, TIME_TO_HOP } from "../../core/run/join.ts";
import { Records } from "../../store/records.ts";
import type { StoredRun } from "../../store/store.ts";
import type { Logger } from "../../telemetry/log.ts";
import type { Caller } from "../../upstream/auth.ts";
import type { Api } from "../../upstream/routes.ts";
import { awaitCreation, mayBeWithdrawn } from "../cluster/creation-race.ts";
import { promptly } from "../cluster/slow-store.ts";
import { handleOf, type RunHandle } from "../readers/run-handle.ts";
import type { StoreRuntime } from "../readers/store-runtime.ts";

/** What is needed to find the run that a request may join. */
export interface Joining {
  request: { caller: Caller; api: Api; isRetry: boolean; edge?: EdgeRequest };
  /** Every key under which the run may be listed. The first is the one to write. */
  keys: [string, ...string[]];
  keyed: boolean;
  digest: string;
  fingerprint: Fingerprint;
  /** Set if the request is better served without the store than after a wait for it. */
  isImpatient: boolean;
  /** False for a background POST that is answered at once, and so never becomes a reader. */
  reads: boolean;
}

/** A run, and the delivery state that says that this request is its reader. */
export interface Ticket {
  handle: RunHandle;
  attachment?: Delivery;
  /** Whether the client had left this run before. */
  givenUp?: boolean;
}

const LONGEST_PAUSE = 100;
/** Counted from the lapse of a lease. A run still unclaimed by then waits for a replica with free memory. */
const TIME_TO_TAKE_OVER = 2000;

const KEY_REUSED: Failure = {
  code: "idempotency_key_reused",
  message: "This Idempotency-Key was used with another request.",
};

export function newAttachment({ replica }: StoreRuntime, edge?: EdgeRequest): Attachment {
  const attachment = { state: "attached", replica: replica.id, nonce: randomUUID() } as const;
  return edge ? { ...attachment, edge: { key: edge.key, patience: edge.patience } } : attachment;
}

/** Makes a request the run's reader. How that request leaves then decides whether an identical POST may join. */
export async function attach(handle: RunHandle, edge?: EdgeRequest): Promise<Ticket> {
  return (await attachIf(handle, edge, () => true)) as Ticket;
}

/** For a request that comes back. Returns nothing if another has joined since, and so owns the answer. */
export function attachAgain(
  handle: RunHandle,
  ownName: string | undefined,
  edge?: EdgeRequest,
): Promise<Ticket | undefined> {
  return attachIf(handle, edge, (joiner) => joiner === undefined || joiner === ownName);
}

async function attachIf(
  handle: RunHandle,
  edge: EdgeRequest | undefined,
  isAllowed: (joiner: string | undefined) => boolean,
): Promise<Ticket | undefined> {
  const { runtime, header, id } = handle;
  if (header.spec.background) return { handle };
  const reader = newAttachment(runtime, edge);
  // The request is served even if the store cannot record it.
  for (;;) {
    const seen = await runtime.replica.store.runs.inspect(id).then(
      (stored) => stored && deliveryOf(stored),
      () => undefined,
    );
    if (seen) handle.joiner = seen.joiner;
    if (!isAllowed(handle.joiner)) return undefined;
    const change = await handle.changeDelivery(seen, { type: "reader_attached", reader }).catch(() => {});
    if (change !== "stale") return ticketFor(handle, reader);
  }
}

export function ticketFor(handle: RunHandle, reader: Attachment): Ticket {
  return { handle, attachment: { ...reader, joiner: handle.joiner } };
}

export function fingerprint(headers: HeaderMap): Fingerprint {
  return fingerprintOf(headers, (value) => hash("sha256", value, "base64url").slice(0, 16));
}

export class JoinSearch {
  /** Whether each replica is dead. Finding out takes a wait, and many twins have their readers on one replica. */
  private readonly deaths = new Map<string, boolean>();
  private readonly startedAt = Date.now();

  constructor(
    private readonly runtime: StoreRuntime,
    private readonly joining: Joining,
    private readonly log: Logger,
  ) {}

  async find(): Promise<Ticket | undefined> {
    for (const key of this.joining.keys) {
      const ticket = await (this.joining.keyed ? this.byKey(key) : this.amongTwins(key));
      if (ticket) return ticket;
    }
    return undefined;
  }

  private async byKey(key: string): Promise<Ticket | undefined> {
    const { joins } = this.runtime.replica.store;
    const [id] = await joins.list(key);
    if (id === undefined) return undefined;
    const stored = await awaitCreation(this.runtime.replica.store, key, id, this.runtime.config.lease);
    if (!stored || isWithdrawn(stored)) {
      await joins.remove(key, id);
      return !stored && (await this.restoreIfCreated(key, id)) ? this.byKey(key) : undefined;
    }
    const handle = handleOf(this.runtime, id, stored);
    const { caller, edge } = this.joining.request;
    if (this.joining.digest !== handle.header.digest || !(await handle.belongsTo(caller)))
      throw new GatewayError(KEY_REUSED);
    if (this.summaryOf(id, stored)?.cause?.mayRepeat) return joins.remove(key, id).then(() => undefined);
    // `attach` would skip a background run, and would not notice a withdrawal that came first.
    const seen = deliveryOf(stored);
    if (mayBeWithdrawn(seen, stored.length > 0)) {
      const reader = newAttachment(this.runtime);
      const change = await handle.changeDelivery(seen, { type: "reader_attached", reader });
      if (change !== "changed") return this.byKey(key);
    }
    return { ...(await attach(handle, edge)), givenUp: wasGivenUp(stored) };
  }

  private async amongTwins(key: string): Promise<Ticket | undefined> {
    const { runtime } = this;
    const { caller, api, edge } = this.joining.request;
    const { joins, runs } = runtime.replica.store;
    const listed = joins.list(key).then((ids) => {
      const unread = ids.filter((id) => !runtime.drivers.readers.has(id));
      return Promise.all(unread.map(async (id) => ({ id, stored: await runs.inspect(id) })));
    });
    for (const { id, stored } of await (this.joining.isImpatient ? promptly(listed) : listed)) {
      const twin = stored && (await this.joinable(id, stored));
      if (!twin) continue;
      const handle = handleOf(runtime, id, twin);
      if (!(await handle.belongsTo(caller)) || !(await this.hasSameHeaders(handle))) continue;
      if (api.protocol.isModelApi && !(await this.isWorthJoining(id, twin))) continue;
      const reader = this.joining.reads ? newAttachment(runtime, edge) : undefined;
      const joiner = edge?.key ?? randomUUID();
      const change = await handle.changeDelivery(deliveryOf(twin), { type: "retry_joined", reader, joiner });
      if (change !== "changed") continue;
      if (reader) handle.joiner = joiner;
      return { ...(reader ? ticketFor(handle, reader) : { handle }), givenUp: wasGivenUp(twin) };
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

  /** Puts the key back if the run was stored after all. See `awaitCreation`. */
  private async restoreIfCreated(key: string, id: string): Promise<boolean> {
    const { replica, config } = this.runtime;
    const { runs, joins } = replica.store;
    if (!(await replica.retryBriefly(() => runs.inspect(id)))) return false;
    return replica.retryBriefly(() => joins.add(key, id, config.runTimeout + config.retention, true));
  }

  /** Returns the twin in the state in which it may be joined, or nothing if it may not. */
  private async joinable(id: string, twin: StoredRun): Promise<StoredRun | undefined> {
    const { replica, config } = this.runtime;
    const { store } = replica;
    const { isRetry } = this.joining.request;
    const judge = (run: StoredRun) =>
      mayJoin({ ...run, delivery: deliveryOf(run) }, isRetry, config.abandonAfter);
    const [verdict, delivery] = [judge(twin), deliveryOf(twin)];
    // If the twin's own client does come back, the join's compare-and-set fails.
    if (verdict === "if_no_hop") return this.waitForHops(twin).then(() => twin);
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
  private waitForHops({ unreadFor }: StoredRun): Promise<void> {
    return sleep(Math.max(0, this.startedAt + TIME_TO_HOP - unreadFor - Date.now()));
  }

  /**
   * A model's request is better served by a new run than by joining one that failed. If the twin's driver is
   * gone, this waits for a successor, which alone can tell whether the run can be mended.
   */
  private async isWorthJoining(id: string, twin: StoredRun): Promise<boolean> {
    const deadline = Date.now() + TIME_TO_TAKE_OVER;
    let stored: StoredRun | undefined = twin;
    for (let pause = 1; stored; pause = Math.min(pause * 2, LONGEST_PAUSE)) {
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

/** A replica that had both the driver and the reader may have sent the answer, and died before recording so. */
function mayBeSent(ended: StoredRun): boolean {
  const delivery = deliveryOf(ended);
  return delivery.state === "attached" && delivery.replica === ended.fence.replica;
}

function wasGivenUp(stored: StoredRun): boolean {
  const delivery = deliveryOf(stored);
  return delivery.state === "lost" && delivery.by === "client";
}
