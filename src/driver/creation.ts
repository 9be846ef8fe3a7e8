/** Stores a new run and starts its driver. */
import type { Admission } from "../run/admission.ts";
import type { Conversation } from "../run/conversation.ts";
import { type Delivery, WITHDRAWN } from "../run/join.ts";
import type { HeaderMap } from "../run/spec.ts";
import type { Header } from "../store/records.ts";
import { type NewRun, WHILE_LIVE } from "../store/store.ts";
import type { Caller } from "../upstream/auth.ts";
import type { Seat } from "./driver.ts";
import { attachmentTo, type Joining, type Ticket, UNREAD } from "./joins.ts";
import { emptyLog } from "./replay.ts";
import type { Replica, Services } from "./replica.ts";
import { RunHandle } from "./run-handle.ts";

export interface RunRequest extends Admission {
  caller: Caller;
  /** With its query string. */
  path: string;
  headers: HeaderMap;
  /** As the client sent it. */
  body: string;
  idempotencyKey?: string;
  isRetry: boolean;
  /** All that the client sent for the upstream, even those that may not go there. */
  offeredHeaders: HeaderMap;
}

/** What is worked out once about a request, however many tries it takes to store. */
export interface Prepared {
  request: RunRequest;
  user: unknown;
  joining: Joining;
  previous?: RunHandle;
}

/** Nothing means that another request took the conversation's head, or the key, first. */
export async function createRun(
  replica: Replica,
  prepared: Prepared,
  id: string,
  conversation: Conversation | undefined,
): Promise<Ticket | undefined> {
  const { request, joining } = prepared;
  const { config, monitor } = replica.services;
  const { runs, joins, roster } = replica.store;
  const ahead = conversation?.queue ?? [];
  const steers = request.turn?.policy === "steer";
  const seat: Seat = {
    ...emptyLog(),
    header: headerOf(id, prepared, ahead.length > 0, replica.services),
    request: { path: request.path, headers: request.headers, body: request.firstLeg },
    credentials: [request.caller.credential],
    fence: { replica: replica.id, epoch: 1 },
    queue: [...ahead, { id, steers }],
    cancelled: false,
    arrival: "created",
    awaited: joining.reads,
  };
  const delivery: Delivery = { ...(joining.reads ? attachmentTo(replica) : UNREAD), original: true };
  const records = replica.recordsOf(id);
  const [key] = joining.keys;
  const run = {
    id,
    replica: replica.id,
    header: records.seal("header", seat.header),
    request: records.seal("request", seat.request),
    credential: records.seal("credential", request.caller.credential),
    delivery: JSON.stringify(delivery),
    steers,
    head: conversation?.head,
    joinKey: key,
    usefulFor: config.runTimeout + config.retention,
  };

  const write = async () => {
    const listFor = config.runTimeout + config.abandonAfter;
    const [listed] = await Promise.all([joins.add(key, id, listFor, joining.keyed), replica.enlist([id])]);
    if (!listed) return false;
    // The key loses its expiry only as the run is stored, or a death in between would leave it for ever.
    const [stored] = await Promise.all([runs.create(run), joins.add(key, id, WHILE_LIVE, joining.keyed)]);
    return stored;
  };
  replica.arriving.add(id);
  const created = await replica.briefly(write).catch((error) => {
    replica.chore(settleDoubt(replica, run, key));
    throw error;
  });
  replica.arriving.delete(id);
  if (!created) {
    // The key has no expiry, so its removal must not be given up.
    replica.chore(replica.persist(() => joins.remove(key, id)));
    await roster.delist(replica.id, id);
    return undefined;
  }
  monitor.started(seat.header.spec, replica.isFallback);
  replica.drive(seat);
  return { handle: new RunHandle(replica, seat.header), attachment: joining.reads ? delivery : undefined };
}

function headerOf(
  id: string,
  { request, user, joining, previous }: Prepared,
  queued: boolean,
  { keyring, upstream }: Services,
): Header {
  const { turn, dialect, background, field, endpoint, caller, ephemeral, headers } = request;
  const conversation = turn?.conversation ?? previous?.header.spec.conversation;
  return {
    spec: {
      id,
      createdAt: Date.now(),
      dialect,
      model: endpoint,
      background,
      previousId: turn?.previousId,
      conversation,
      streams: request.stream,
      field,
      suppliesHistory: turn?.suppliesHistory ?? false,
      queued,
      isSteeredTurn: queued && turn?.policy === "steer",
      traceparent: headers.traceparent?.toString(),
    },
    upstream: upstream.name,
    caller: {
      credentials: keyring.names("credentials", caller.presented, ...caller.keys)[0],
      user: user === undefined ? undefined : keyring.names("user", user, ...caller.keys)[0],
    },
    ephemeral,
    named: conversation !== undefined,
    digest: joining.digest,
    fingerprint: joining.keyed ? undefined : joining.fingerprint,
    join: { key: joining.keys[0], keyed: joining.keyed },
  };
}

/**
 * A write that failed may have landed, or may yet. Making sure that it has is the one way to know.
 * The run is then an orphan like any other, and is withdrawn unless a retry has joined it.
 */
async function settleDoubt(replica: Replica, run: NewRun, joinKey: string): Promise<void> {
  const { store, services } = replica;
  const settle = async () => {
    await replica.enlist([run.id]);
    const exists = await store.runs.create({ ...run, steers: false, delivery: WITHDRAWN });
    await store.runs.swapDelivery(run.id, run.delivery, WITHDRAWN);
    return exists;
  };
  const exists = await replica
    .persist(settle, store.shared ? services.config.storePatience : 0)
    .catch(() => false);
  replica.arriving.delete(run.id);
  if (exists) await replica.poke(run.id);
  else await replica.persist(() => store.joins.remove(joinKey, run.id));
}
