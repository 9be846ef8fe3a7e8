/** Retries join, they don't repeat: finds the run that a POST has already started. */
import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { GatewayError } from "../errors.ts";
import { type Delivery, mayJoin } from "../run/join.ts";
import type { StoredRun } from "../store/store.ts";
import { ARE_YOU_ALIVE, type Replica } from "./replica.ts";
import { RunHandle } from "./run-handle.ts";

export interface Joining {
  /** The key under each secret, the current one first. */
  keys: [string, ...string[]];
  keyed: boolean;
  digest: string;
  isRetry: boolean;
  /** False for a background POST that is answered at once, and so never becomes a reader. */
  reads: boolean;
}

/** A run, and the delivery state that says that this request is its reader. */
export interface Ticket {
  handle: RunHandle;
  attachment?: Delivery;
}

const LONGEST_PAUSE = 100;

/** A background POST is answered at once, and nobody can tell whether that answer arrived. */
export const UNREAD: Delivery = { state: "lost", by: "client" };

export function attachmentTo(replica: Replica): Delivery {
  return { state: "attached", replica: replica.id, nonce: randomUUID() };
}

export async function findJoin(replica: Replica, joining: Joining): Promise<Ticket | undefined> {
  const verdicts = new Map<string, Promise<boolean>>();
  const isDead = (other: string) =>
    verdicts.get(other) ?? verdicts.set(other, awaitVerdict(replica, other)).get(other);
  for (const key of joining.keys) {
    const ids = await replica.store.joins.list(key);
    if (joining.keyed) {
      const ticket = ids[0] === undefined ? undefined : await joinKeyed(replica, key, ids[0], joining);
      if (ticket) return ticket;
      continue;
    }
    const unread = ids.filter((id) => !replica.readers.has(id));
    const twins = await Promise.all(
      unread.map(async (id) => ({ id, stored: await replica.store.runs.inspect(id) })),
    );
    for (const { id, stored } of twins) {
      const ticket = stored && (await joinTwin(replica, id, stored, joining, isDead));
      if (ticket) return ticket;
    }
  }
  return undefined;
}

async function joinKeyed(
  replica: Replica,
  key: string,
  id: string,
  joining: Joining,
): Promise<Ticket | undefined> {
  const { runs, joins } = replica.store;
  // The key is written before its run, whose maker may still be at it, or may have died.
  const deadline = Date.now() + replica.services.config.lease;
  let stored = await runs.inspect(id);
  for (let pause = 1; !stored && Date.now() < deadline; pause = Math.min(pause * 2, LONGEST_PAUSE)) {
    if (!replica.store.shared || !(await joins.list(key)).includes(id)) break;
    await sleep(pause);
    stored = await runs.inspect(id);
  }
  const delivery = stored && (JSON.parse(stored.delivery) as Delivery);
  if (!stored || delivery?.state === "withdrawn") {
    await joins.remove(key, id);
    return undefined;
  }
  const handle = handleOf(replica, id, stored);
  if (joining.digest !== handle.header.digest) {
    throw new GatewayError({
      code: "idempotency_key_reused",
      message: "This Idempotency-Key was used with another request.",
    });
  }
  // Only a run that has not begun can still be withdrawn.
  const safe =
    stored.length > 0 ||
    !delivery?.original ||
    (await handle.setDelivery(attachmentTo(replica), stored.delivery));
  return safe ? { handle } : joinKeyed(replica, key, id, joining);
}

async function joinTwin(
  replica: Replica,
  id: string,
  stored: StoredRun,
  { isRetry, reads }: Joining,
  isDead: (other: string) => Promise<boolean> | undefined,
): Promise<Ticket | undefined> {
  const judge = (twin: StoredRun) =>
    mayJoin(
      { ...twin, delivery: JSON.parse(twin.delivery) as Delivery },
      isRetry,
      replica.services.config.abandonAfter,
    );
  let twin: StoredRun | undefined = stored;
  const delivery = JSON.parse(stored.delivery) as Delivery;
  let joins = judge(stored) === "yes";
  if (judge(stored) === "if_dead" && delivery.state === "attached") {
    joins = (await isDead(delivery.replica)) === true;
    // A live replica may have reported its reader lost while we waited for it.
    if (!joins && isRetry) {
      twin = await replica.store.runs.inspect(id);
      joins = twin !== undefined && judge(twin) === "yes";
    }
  }
  if (!joins || !twin) return undefined;
  const handle = handleOf(replica, id, twin);
  const attachment = reads ? attachmentTo(replica) : undefined;
  return (await handle.setDelivery(attachment ?? UNREAD, twin.delivery)) ? { handle, attachment } : undefined;
}

/** A retry usually arrives before the dead replica's lease has lapsed. Waits until it has, or is renewed. */
async function awaitVerdict(replica: Replica, other: string): Promise<boolean> {
  if (other === replica.id) return false;
  const { roster } = replica.store;
  const before = await roster.leaseEnd(other);
  await roster.poke(other, ARE_YOU_ALIVE);
  for (let pause = 1; ; pause = Math.min(pause * 2, LONGEST_PAUSE)) {
    const end = await roster.leaseEnd(other);
    if (end === undefined ? replica.lease.steady : end !== before) return end === undefined;
    await sleep(pause);
  }
}

function handleOf(replica: Replica, id: string, stored: StoredRun): RunHandle {
  return new RunHandle(replica, replica.recordsOf(id).open("header", stored.header));
}
