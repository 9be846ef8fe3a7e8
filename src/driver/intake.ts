/** Turns an admitted request into a run: one that it joins, or a new one in its conversation. */
import { randomBytes } from "node:crypto";
import { type Failure, GatewayError, hasCode } from "../errors.ts";
import { patch } from "../json/text.ts";
import type { Admission } from "../run/admission.ts";
import { type Conversation, PREVIOUS_NOT_FOUND, refuseTurn } from "../run/conversation.ts";
import { isRunId, RANDOM_LENGTH, runId, TAG_LENGTH, tagOf } from "../run/id.ts";
import { type Delivery, WITHDRAWN } from "../run/join.ts";
import type { HeaderMap } from "../run/spec.ts";
import type { Header } from "../store/records.ts";
import type { NewRun } from "../store/store.ts";
import type { Caller } from "../upstream/auth.ts";
import type { Seat } from "./driver.ts";
import { attachmentTo, findJoin, type Joining, type Ticket, UNREAD } from "./joins.ts";
import { emptyLog } from "./replay.ts";
import type { Replica, Services } from "./replica.ts";
import { BRIEF_PATIENCE, belongsTo, findRun, RunHandle, requireUser } from "./runs.ts";

export interface RunRequest extends Admission {
  caller: Caller;
  /** With its query string. */
  path: string;
  headers: HeaderMap;
  /** As the client sent it. */
  body: string;
  idempotencyKey?: string;
  isRetry: boolean;
}

/** What is worked out once about a request, however many tries it takes to store. */
interface Prepared {
  request: RunRequest;
  user: unknown;
  joining: Joining;
  previous?: RunHandle;
}

export class Intake {
  private readonly services: Services;

  /** The in-process replica first, then the one on Redis if there is one. */
  constructor(private readonly replicas: [Replica, ...Replica[]]) {
    this.services = replicas[0].services;
  }

  async accept(request: RunRequest): Promise<Ticket> {
    const [local, shared = local] = this.replicas;
    const prepared = await this.prepare(request);
    const { turn, background, idempotencyKey } = request;
    const plain = !background && !idempotencyKey && !turn?.scope && !turn?.previousId && !turn?.ifLastId;
    // The gateway must not be the reason for an outage: a plain run can do without Redis.
    try {
      return await this.acceptOn(
        prepared.previous?.replica ?? (plain && !shared.lease.healthy ? local : shared),
        prepared,
      );
    } catch (error) {
      if (plain && shared !== local && hasCode(error, "store_unavailable"))
        return this.acceptOn(local, prepared);
      throw error;
    }
  }

  private async prepare(request: RunRequest): Promise<Prepared> {
    const { caller, turn, idempotencyKey, path, body, dialect } = request;
    const { keyring } = this.services;
    const user = await (idempotencyKey || turn?.scope ? requireUser(caller) : caller.user());
    const fingerprints = keyring.names("request", path, body);
    const keys = idempotencyKey
      ? keyring.names("idempotency", user, idempotencyKey)
      : (fingerprints.map(
          (print, secret) => keyring.names("twin", caller.presented, dialect, print)[secret],
        ) as Joining["keys"]);
    const joining = {
      keys,
      keyed: Boolean(idempotencyKey),
      fingerprints,
      isRetry: request.isRetry,
      reads: request.stream || !request.background,
    };

    const previousId = turn?.previousId ?? request.foreignPreviousId;
    const previous = isRunId(previousId) ? await findRun(this.replicas, previousId, caller) : undefined;
    if (turn || previousId === undefined) return { request, user, joining, previous };
    if (!previous) throw new GatewayError(PREVIOUS_NOT_FOUND);
    const upstreamId = (await previous.standing()).upstreamId;
    const firstLeg = patch(request.firstLeg, { previous_response_id: upstreamId });
    return { request: { ...request, firstLeg }, user, joining };
  }

  private async acceptOn(replica: Replica, prepared: Prepared): Promise<Ticket> {
    const { request, joining } = prepared;
    const briefly = <T>(call: () => Promise<T>) =>
      replica.persist(call, replica.lease.healthy ? BRIEF_PATIENCE : 0);
    for (;;) {
      const joined = await briefly(() => findJoin(replica, joining));
      if (joined && (await belongsTo(joined.handle, request.caller))) return joined;

      const { tag, conversation } = await briefly(() => this.conversationOf(replica, prepared));
      const refusal = request.turn && refuseTurn(conversation, request.turn, this.services.config.maxPending);
      // The turn that got in first may be this very request, sent twice.
      if (refusal && joining.keyed && (await replica.store.joins.list(joining.keys[0])).length > 0) continue;
      if (refusal)
        throw new GatewayError(
          (await briefly(() => isWithdrawing(replica, conversation))) ? WITHDRAWING : refusal,
        );

      const running = this.replicas.reduce(
        (sum, { drivers, arriving }) => sum + drivers.size + arriving.size,
        0,
      );
      if (running >= this.services.config.maxRuns) {
        throw new GatewayError({
          code: "too_many_runs",
          message: "This replica is driving as many runs as it may. Try again shortly.",
        });
      }
      const id = runId(tag, randomHex(RANDOM_LENGTH));
      const ticket = await this.create(replica, prepared, id, conversation);
      if (ticket) return ticket;
    }
  }

  private async conversationOf(replica: Replica, { request: { turn }, user, previous }: Prepared) {
    const named =
      turn?.scope &&
      this.services.keyring.names("conversation", user, turn.scope).map((name) => name.slice(0, TAG_LENGTH));
    if (turn?.previousId !== undefined && !previous) throw new GatewayError(PREVIOUS_NOT_FOUND);
    if (previous && turn?.conversation !== undefined && !named?.includes(tagOf(previous.id))) {
      const message = "previous_response_id names a response of another conversation.";
      throw new GatewayError({ code: "invalid_request", message, param: "previous_response_id" });
    }
    const tags = previous ? [tagOf(previous.id)] : (named ?? []);
    for (const tag of tags) {
      const conversation = await replica.store.runs.conversation(tag);
      if (conversation) return { tag, conversation };
    }
    return { tag: tags[0] ?? randomHex(TAG_LENGTH), conversation: undefined };
  }

  /** Nothing means that another request got in first. */
  private async create(
    replica: Replica,
    prepared: Prepared,
    id: string,
    conversation: Conversation | undefined,
  ) {
    const { request, joining } = prepared;
    const { config, monitor } = this.services;
    const { runs, joins, roster } = replica.store;
    const steers = request.turn?.policy === "steer";
    const awaited = joining.reads;
    const seat: Seat = {
      ...emptyLog(),
      header: this.headerOf(id, prepared, Boolean(conversation?.queue.length)),
      request: { path: request.path, headers: request.headers, body: request.firstLeg },
      credential: request.caller.credential,
      fence: { replica: replica.id, epoch: 1 },
      queue: [...(conversation?.queue ?? []), { id, steers }],
      cancelled: false,
      arrival: "created",
      awaited,
    };
    const delivery: Delivery = { ...(awaited ? attachmentTo(replica) : UNREAD), original: true };
    const records = replica.recordsOf(id);
    const run = {
      id,
      replica: replica.id,
      header: records.seal("header", seat.header),
      request: records.seal("request", seat.request),
      credential: records.seal("credential", seat.credential),
      delivery: JSON.stringify(delivery),
      steers,
      head: conversation?.head,
    };

    const [key] = joining.keys;
    const write = async () => {
      const listFor = config.runTimeout + config.abandonAfter;
      const [listed] = await Promise.all([joins.add(key, id, listFor, joining.keyed), replica.enlist([id])]);
      return listed && runs.create(run);
    };
    replica.arriving.add(id);
    const created = await replica.persist(write, replica.store.shared ? BRIEF_PATIENCE : 0).catch((error) => {
      replica.chore(settleDoubt(replica, run, key));
      throw error;
    });
    replica.arriving.delete(id);
    if (!created) {
      await Promise.all([joins.remove(key, id), roster.delist(replica.id, id)]);
      return undefined;
    }
    monitor.started(seat.header.spec, replica.isFallback);
    replica.drive(seat);
    return { handle: new RunHandle(replica, seat.header), attachment: awaited ? delivery : undefined };
  }

  private headerOf(id: string, { request, user, joining, previous }: Prepared, queued: boolean): Header {
    const { keyring } = this.services;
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
      caller: {
        credentials: keyring.names("credentials", caller.presented)[0],
        user: user === undefined ? undefined : keyring.names("user", user)[0],
      },
      ephemeral,
      named: conversation !== undefined,
      fingerprint: joining.fingerprints[0],
      join: { key: joining.keys[0], keyed: joining.keyed },
    };
  }
}

const WITHDRAWING: Failure = {
  code: "store_unavailable",
  message: "A turn that the store had trouble accepting is being taken out of the conversation. Try again.",
};

/** Whether the head is about to move back, so that a refusal now would wrongly be final. */
async function isWithdrawing(replica: Replica, conversation: Conversation | undefined): Promise<boolean> {
  const head = conversation && (await replica.store.runs.inspect(conversation.head));
  return head?.delivery === WITHDRAWN && !head.ended;
}

function randomHex(length: number): string {
  return randomBytes(length / 2).toString("hex");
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
  else await store.joins.remove(joinKey, run.id);
}
