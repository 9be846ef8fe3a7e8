/**
 * The creation race: how a request makes at most one run, even if the write that creates the run is in doubt.
 *
 * The replica that creates a run, its creator, first lists the run's id under the keys by which a retry
 * or an edge looks for it, and then stores the run. Usually both writes are answered and the driver
 * starts. But the store's reply can be lost, or the creator can freeze or die. The run may then exist
 * although its client was told to retry, or was served without Redis. If that run began as well, the
 * work would be done twice. So a run that has not begun can be withdrawn: it ends without calling the
 * upstream, and its turn leaves the conversation.
 *
 * Three parties can act on such a run:
 *
 * - The creator withdraws the run when a write failed (`settleFailedCreation`), or when a retry took
 *   the run's key in the meantime (`storeNewRun`).
 * - A successor that finds an empty log withdraws a foreground run, whose client cannot know the id.
 *   It keeps a background or queued run, whose client may know the id (`settleUnbegunRun`).
 * - A retry, or an edge's next attempt, joins the run and becomes its reader. If it finds a key whose
 *   run is not stored yet, it waits one lease for the run (`awaitCreation`) and then takes the key.
 *
 * One compare-and-set decides between them. A run is created with a delivery state that is marked
 * `original`. Every transition removes the mark, and only a marked state can be withdrawn
 * (`core/run/delivery.ts`). If the retry wins, the run goes on for the retry. If the withdrawal wins,
 * the retry makes a new run.
 *
 * The successor's rule holds only if a foreground client never learns the id of a run with an empty
 * log. An early 200 and a 303 both name the run, and a client that has had either does not send its
 * request again. So the creating request gets neither before the run's first write (`mayBeWithdrawn`).
 */
import { setTimeout as sleep } from "node:timers/promises";
import type { Header } from "../../core/log/format.ts";
import type { Conversation, Revision } from "../../core/run/conversation.ts";
import { type Delivery, deliveryOf, isWithdrawn, WITHDRAWN } from "../../core/run/delivery.ts";
import { tagOf } from "../../core/run/id.ts";
import { changeDelivery } from "../../store/delivery.ts";
import { type NewRun, type Store, type StoredRun, WHILE_LIVE } from "../../store/store.ts";
import type { LocalReplica } from "./local-replica.ts";

const LONGEST_POLL = 100;

export function mayBeWithdrawn(delivery: Delivery | undefined, hasBegun: boolean): boolean {
  return delivery?.original === true && !hasBegun;
}

/** `listKeys` returns false if another run holds one of the run's keys. After `refused`, no run was stored. */
export async function storeNewRun(
  replica: LocalReplica,
  run: NewRun,
  revision: Revision,
  listKeys: (time: number) => Promise<boolean>,
  listFor: number,
): Promise<"created" | "refused" | "withdrawn"> {
  const { runs } = replica.store;
  const [listed] = await Promise.all([listKeys(listFor), replica.enlist([run.id])]);
  if (!listed) return "refused";
  // The key loses its expiry only as the run is stored. Otherwise a death in between would leave it for ever.
  const [stored, stillListed] = await Promise.all([runs.create(run, revision), listKeys(WHILE_LIVE)]);
  if (!stored) return "refused";
  if (stillListed) return "created";
  const change = await changeDelivery(runs, run.id, deliveryOf(run), { type: "withdrawn" });
  return change === "changed" ? "withdrawn" : "created";
}

/**
 * A write that failed may have landed, or may land later. The only way to be sure is to store the run
 * again, as withdrawn. Returns whether the run exists, in which case it needs a successor.
 */
export function settleFailedCreation(
  replica: LocalReplica,
  run: NewRun,
  revision: Revision,
  patience: number,
): Promise<boolean> {
  const { runs, shared } = replica.store;
  const settle = async () => {
    await replica.enlist([run.id]);
    const exists = await runs.create({ ...run, delivery: WITHDRAWN }, revision);
    await changeDelivery(runs, run.id, deliveryOf(run), { type: "withdrawn" });
    return exists;
  };
  return replica.retry(settle, shared ? patience : 0).catch(() => false);
}

/** For a successor that has found an empty log. Returns whether the run is withdrawn. */
export async function settleUnbegunRun(
  replica: LocalReplica,
  { spec, join }: Header,
  stored: StoredRun,
): Promise<boolean> {
  const { runs, joins } = replica.store;
  const delivery = deliveryOf(stored);
  if (!delivery.original) return isWithdrawn(stored);
  // If a retry has taken the idempotency key, the retry's run replaces this run.
  const hasKey = () => !join.keyed || replica.retry(() => joins.add(join.key, spec.id, WHILE_LIVE, true));
  const type = (spec.background || spec.queued) && (await hasKey()) ? "kept" : "withdrawn";
  const change = await replica.retry(() => changeDelivery(runs, spec.id, delivery, { type }));
  if (change === "changed") return type === "withdrawn";
  return isWithdrawn(await replica.retry(() => runs.inspect(spec.id)));
}

/**
 * For a retry that has found an id under a key. Returns nothing if the run is not stored within a lease.
 * The retry then removes the key, and must look for the run once more: a creator that stored the run
 * just before the removal has noticed nothing and goes on, so the key has to be put back.
 */
export async function awaitCreation(
  store: Store,
  key: string,
  id: string,
  lease: number,
): Promise<StoredRun | undefined> {
  const deadline = Date.now() + (store.shared ? lease : 0);
  for (let pause = 1; ; pause = Math.min(pause * 2, LONGEST_POLL)) {
    const stored = await store.runs.inspect(id);
    if (stored || Date.now() >= deadline || !(await store.joins.list(key)).includes(id)) return stored;
    await sleep(pause);
  }
}

/** Whether the head turn is withdrawn and is leaving, or just has. A refusal because of that turn is not final. */
export async function isHeadWithdrawing(store: Store, seen: Conversation | undefined): Promise<boolean> {
  const head = seen && (await store.runs.inspect(seen.head));
  if (!head || !isWithdrawn(head)) return false;
  return !head.ended || (await store.runs.conversation(tagOf(seen.head)))?.head !== seen.head;
}
