/** Stores a new run and starts its driver. For a write that is in doubt, see `cluster/creation-race.ts`. */

import type { EdgeRequest } from "../../core/envelope/headers.ts";
import type { RequestBody } from "../../core/json/request-body.ts";
import type { Header, HeaderMap, RunSpec } from "../../core/log/format.ts";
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
import type { Reporter } from "../driver/reporter.ts";
import { RunHandle } from "../readers/run-handle.ts";
import type { StoreRuntime } from "../readers/store-runtime.ts";
import { UnstoredHandle } from "../readers/unstored-handle.ts";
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
  const assignment: Assignment = {
    ...assignmentOf(runtime, request, header),
    ...position,
    conversation: revision.to,
    awaited: joining.reads,
  };
  const { records } = assignment;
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

/** Starts a run that lives only in this process. See `driver/unstored-run.ts`. */
export function startUnstoredRun(
  runtime: StoreRuntime,
  monitor: Monitor,
  request: RunRequest,
  id: string,
): Ticket {
  const header: Header = {
    spec: specOf(id, request),
    unstored: true,
    ephemeral: true,
    named: false,
    caller: { credentials: "" },
    digest: "",
    join: { key: "", keyed: false },
  };
  monitor.started(header.spec, runtime.isFallback);
  const { reporter } = runtime.drivers.start({
    ...assignmentOf(runtime, request, header),
    slot: 0,
    awaited: true,
  });
  return {
    handle: new UnstoredHandle(runtime, header, reporter as Reporter),
    attachment: newAttachment(runtime),
  };
}

function assignmentOf({ keyring, replica }: StoreRuntime, request: RunRequest, header: Header) {
  const records = new Records(keyring, header.spec.id);
  return {
    header,
    request: { path: request.path, headers: request.headers, body: request.firstLeg },
    credentials: [request.caller.credential],
    upstream: request.upstream,
    api: request.api,
    records,
    replay: new Replay(header.spec, records),
    fence: { replica: replica.id, epoch: 1 },
    cancelled: false,
    arrival: "created" as const,
  };
}

/** That of a run which is in no conversation. */
function specOf(id: string, request: RunRequest): RunSpec {
  const { view, options, model, background, upstream, headers } = request;
  return {
    id,
    createdAt: Date.now(),
    kind: upstream.kind,
    view,
    options,
    upstream: upstream.name,
    model,
    background,
    suppliesHistory: false,
    queued: false,
    isSteeredTurn: false,
    traceparent: headers.traceparent?.toString(),
    viaEdge: request.edge && true,
    streams: request.stream || undefined,
  };
}

function headerOf(
  id: string,
  { request, user, joining, previous, parent }: Prepared,
  queuedBehind: string[] | undefined,
  keyring: Keyring,
): Header {
  const { turn, upstream, caller, ephemeral } = request;
  const queued = queuedBehind !== undefined;
  const conversation = turn?.conversation ?? previous?.header.spec.conversation;
  return {
    spec: {
      ...specOf(id, request),
      previousId: turn?.previousId,
      conversation,
      suppliesHistory: turn?.suppliesHistory ?? false,
      forks: parent === undefined ? undefined : true,
      queued,
      queuedBehind,
      isSteeredTurn: queued && turn?.policy === "steer",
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
