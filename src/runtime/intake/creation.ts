/** Stores a new run and starts its driver. For a write that is in doubt, see `cluster/creation-race.ts`. */

import type { EdgeRequest } from "../../core/envelope/headers.ts";
import type { RequestBody } from "../../core/json/request-body.ts";
import type { Header, HeaderMap } from "../../core/log/format.ts";
import type { Admission } from "../../core/run/admission.ts";
import { accepting, type Conversation, type QueuedTurn, turnsAheadOf } from "../../core/run/conversation.ts";
import { firstDelivery } from "../../core/run/delivery.ts";
import type { Keyring } from "../../store/keyring.ts";
import { Records } from "../../store/records.ts";
import { Replay } from "../../store/replay.ts";
import type { NewRun } from "../../store/store.ts";
import type { Monitor } from "../../telemetry/monitor.ts";
import type { Caller } from "../../upstream/auth.ts";
import type { Api } from "../../upstream/routes.ts";
import type { Upstream } from "../../upstream/upstreams.ts";
import { settleFailedCreation, storeNewRun } from "../cluster/creation-race.ts";
import { promptly } from "../cluster/slow-store.ts";
import type { Assignment } from "../driver/assignment.ts";
import { RunHandle } from "../readers/run-handle.ts";
import type { StoreRuntime } from "../readers/store-runtime.ts";
import type { EdgeKey } from "./edge-keys.ts";
import { type Joining, newAttachment, type Ticket } from "./joins.ts";

export interface RunRequest extends Admission {
  upstream: Upstream;
  api: Api;
  caller: Caller;
  /** With its query string. */
  path: string;
  headers: HeaderMap;
  /** As the client sent it. */
  body: RequestBody;
  idempotencyKey?: string;
  isRetry: boolean;
  edge?: EdgeRequest;
  /** Every header that the client sent for the upstream, including those that may not be forwarded. */
  offeredHeaders: HeaderMap;
}

/** What is worked out once about a request, however many tries it takes to store. */
export interface Prepared {
  request: RunRequest;
  user: unknown;
  joining: Joining;
  previous?: RunHandle;
  /** The slot of the turn that a fork follows. */
  parent?: number;
}

/** Returns nothing if the conversation has changed since it was read, or another request took the key first. */
export async function createRun(
  runtime: StoreRuntime,
  monitor: Monitor,
  prepared: Prepared,
  id: string,
  conversation: Conversation | undefined,
  edgeKey: EdgeKey | undefined,
): Promise<Ticket | undefined> {
  const { request, joining, parent } = prepared;
  const { replica, drivers, config, keyring } = runtime;
  const { joins, roster } = replica.store;
  const turn: QueuedTurn = { id, steers: request.turn?.policy === "steer", ...(parent && { forks: true }) };
  const revision = accepting(conversation, turn, parent);
  const position = { slot: revision.to.last, previousHead: conversation?.head };
  const header = headerOf(id, prepared, turnsAheadOf(turn, conversation), keyring);
  const records = new Records(keyring, id);
  const assignment: Assignment = {
    ...position,
    header,
    request: { path: request.path, headers: request.headers, body: request.firstLeg },
    credentials: [request.caller.credential],
    upstream: request.upstream,
    api: request.api,
    records,
    replay: new Replay(header.spec, records),
    fence: { replica: replica.id, epoch: 1 },
    conversation: revision.to,
    cancelled: false,
    arrival: "created",
    awaited: joining.reads,
  };
  const delivery = firstDelivery(joining.reads ? newAttachment(runtime, request.edge) : undefined);
  const [key] = joining.keys;
  const run: NewRun = {
    ...position,
    id,
    replica: replica.id,
    header: records.seal("header", header),
    request: await records.sealRequest(assignment.request),
    credential: records.seal("credential", request.caller.credential),
    delivery: JSON.stringify(delivery),
    joinKey: key,
    usefulFor: config.runTimeout + config.retention,
  };

  const listKeys = async (time: number) =>
    !(await Promise.all([joins.add(key, id, time, joining.keyed), edgeKey?.reserve(id)])).includes(false);
  const write = () => storeNewRun(replica, run, revision, listKeys, config.runTimeout + config.abandonAfter);
  // The key has no expiry, so its removal must not be given up.
  const removeKey = () => replica.retry(() => joins.remove(key, id));
  drivers.arriving.add(id);
  const writing = joining.isImpatient ? write() : replica.retryBriefly(write);
  const outcome = await (joining.isImpatient ? promptly(writing, run.request.length) : writing).catch(
    (error) => {
      // A turn that is being withdrawn must not steer the turns ahead of it.
      const withoutSteer = accepting(conversation, { ...turn, steers: false }, parent);
      const settle = () => settleFailedCreation(replica, run, withoutSteer, config.storePatience);
      const settled = writing.then(settle, settle).then((exists) => {
        drivers.arriving.delete(id);
        return exists ? replica.poke(id) : removeKey();
      });
      replica.inBackground(settled);
      throw error;
    },
  );
  drivers.arriving.delete(id);
  if (outcome === "withdrawn") {
    replica.inBackground(replica.poke(id));
    return undefined;
  }
  if (outcome === "refused") {
    replica.inBackground(removeKey());
    await Promise.all([roster.delist(replica.id, id), edgeKey?.release(id)]);
    return undefined;
  }
  if (edgeKey) replica.inBackground(edgeKey.confirm(id));
  monitor.started(header.spec, runtime.isFallback);
  drivers.start(assignment);
  return { handle: new RunHandle(runtime, header), attachment: joining.reads ? delivery : undefined };
}

function headerOf(
  id: string,
  { request, user, joining, previous, parent }: Prepared,
  queuedBehind: string[] | undefined,
  keyring: Keyring,
): Header {
  const { turn, view, options, model, background, upstream, caller, ephemeral, headers } = request;
  const conversation = turn?.conversation ?? previous?.header.spec.conversation;
  const queued = queuedBehind !== undefined;
  return {
    spec: {
      id,
      createdAt: Date.now(),
      kind: upstream.kind,
      view,
      options,
      upstream: upstream.name,
      model,
      background,
      previousId: turn?.previousId,
      conversation,
      suppliesHistory: turn?.suppliesHistory ?? false,
      forks: parent === undefined ? undefined : true,
      queued,
      isSteeredTurn: queued && turn?.policy === "steer",
      queuedBehind,
      traceparent: headers.traceparent?.toString(),
      viaEdge: request.edge && true,
      streams: request.stream || undefined,
    },
    upstream: upstream.identity,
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
