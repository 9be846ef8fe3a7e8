/** What the store is told when a run ends. */
import type { Config } from "../config/config.ts";
import { turnLeftBy } from "../run/history.ts";
import { tagOf } from "../run/id.ts";
import type { Run } from "../run/run.ts";
import { type Ending, wasRefused } from "../run/spec.ts";
import type { Entry, Header } from "../store/records.ts";
import { type Closing, supersedes } from "../store/store.ts";
import type { Seat } from "./driver.ts";
import type { Replica } from "./replica.ts";

/** How long a run that is not to be stored waits for its client to fetch it. */
const UNDELIVERED_FOR = 600_000;

/** Time enough for every reader to see a refusal. */
const REFUSED_FOR = 30_000;

function retentionOf(header: Header, ending: Ending, { retention }: Config): number {
  if (wasRefused(ending)) return Math.min(REFUSED_FOR, retention);
  return header.ephemeral ? Math.min(UNDELIVERED_FOR, retention) : retention;
}

export function closingOf(replica: Replica, run: Run, { header, request }: Seat): Closing {
  const { config } = replica.services;
  const ending = run.ending as Ending;
  const { turn, history } = turnLeftBy(run, request.body, ending);
  const keepRunFor = retentionOf(header, ending, config);
  // A withdrawn turn leaves another one the newest, and a named conversation outlasts `store: false`.
  const keepConversationFor = header.named || history === "withdraw" ? config.retention : keepRunFor;
  return {
    turn: turn ? replica.recordsOf(run.spec.id).seal("turn", turn) : Buffer.alloc(0),
    history,
    keepRunFor,
    keepConversationFor,
  };
}

/**
 * The run finished in this process after the store lost track of it. Its log is not written back.
 * But a stale copy would block its conversation and mislead its readers for ever, so that gets the
 * ending; and if there is no copy, the ending is kept in this process.
 */
export async function endDetached(replica: Replica, run: Run, seat: Seat): Promise<void> {
  const { id } = run.spec;
  const { store, refuge } = replica;
  const records = replica.recordsOf(id);
  const closing = closingOf(replica, run, seat);
  const { outbox, ledger, ending } = run;
  const entry: Entry = {
    packed: "",
    cursor: outbox.cursor,
    opened: true,
    changes: ledger.takeChanges(),
    ending,
    afterGap: true,
  };

  for (;;) {
    const stored = await replica.persist(() => store.runs.inspect(id));
    if (!stored) break;
    if (stored.ended || supersedes(stored.fence, seat.fence)) return;
    // Under the store's own fence, since the rollback may have undone this replica's claim.
    const { fence, length } = stored;
    await replica.persist(() =>
      store.runs.append(id, fence, length, records.sealEntry(length, entry), closing),
    );
  }
  if (!refuge) return;
  const nothing = Buffer.alloc(0);
  const head = (await refuge.runs.conversation(tagOf(id)))?.head;
  const header = records.seal("header", seat.header);
  const delivery = JSON.stringify({ state: "delivered" });
  await refuge.runs.create({
    id,
    replica: replica.id,
    header,
    request: nothing,
    credential: nothing,
    delivery,
    steers: false,
    head,
  });
  // Without the turns before it, its history must count as missing and not as short.
  const keepConversationFor = run.spec.suppliesHistory ? 0 : closing.keepConversationFor;
  const fence = { replica: replica.id, epoch: 1 };
  await refuge.runs.append(id, fence, 0, records.sealEntry(0, entry), { ...closing, keepConversationFor });
}

/** For a run whose driver ended it, and died before it gave the key an expiry. */
export async function tidyUpAfterDeath(
  { store, services }: Replica,
  id: string,
  joinKey: string,
): Promise<void> {
  if ((await store.joins.list(joinKey)).includes(id))
    await store.joins.add(joinKey, id, services.config.retention);
}

/** None of this is needed for safety: indexes may be stale, and a waiting turn also polls. */
export async function tidyUp(replica: Replica, header: Header, ending: Ending): Promise<void> {
  const { store, services } = replica;
  const { id } = header.spec;
  const { key, keyed } = header.join;

  const promote = async () => {
    const queue = (await store.runs.conversation(tagOf(id)))?.queue ?? [];
    const front = queue[0]?.id;
    if (front !== undefined) await replica.poke(front);
  };
  const relist = async () => {
    if (wasRefused(ending) || (!keyed && ending.status === "cancelled")) await store.joins.remove(key, id);
    else if (keyed) await store.joins.add(key, id, retentionOf(header, ending, services.config));
    else await store.joins.add(key, id, services.config.abandonAfter);
  };
  // While it is on this replica's list, a successor would see to its key.
  const delist = () => relist().then(() => store.roster.delist(replica.id, id));
  await Promise.all([promote, delist].map((call) => replica.persist(call)));
}
