/** Decides whether an admitted request joins a run, is refused, or makes a run, and in which store. */
import { createHash, randomBytes } from "node:crypto";
import type { EdgeRequest } from "../../core/envelope/headers.ts";
import { type Failure, GatewayError, hasCode, unlessStoreIsAway } from "../../core/errors.ts";
import { type Conversation, PREVIOUS_NOT_FOUND, refuseTurn } from "../../core/run/conversation.ts";
import { isRunId, RANDOM_LENGTH, runId, TAG_LENGTH, tagOf } from "../../core/run/id.ts";
import { viewOf } from "../../protocols/protocols.ts";
import type { Monitor } from "../../telemetry/monitor.ts";
import type { Caller } from "../../upstream/auth.ts";
import { API_KEYS } from "../../upstream/headers.ts";
import { yieldIfLarge } from "../../upstream/yielding.ts";
import { isHeadWithdrawing } from "../cluster/creation-race.ts";
import { type MemoryBudget, NO_ROOM, type Share } from "../cluster/memory-budget.ts";
import { IDENTITY_UNAVAILABLE } from "../readers/callers.ts";
import { findRun, locate } from "../readers/run-handle.ts";
import type { StoreRuntime, StoreRuntimes } from "../readers/store-runtime.ts";
import { createRun, type Prepared, type RunRequest, startUnstoredRun } from "./creation.ts";
import { EdgeKey, MAY_BE_VOLATILE, RUN_GONE } from "./edge-keys.ts";
import { fingerprint, type Joining, JoinSearch, type Ticket } from "./joins.ts";
import { withReferences } from "./references.ts";

/** The share of a replica's memory that new requests to models must leave free for the runs under way. */
const KEPT_FOR_ANSWERS = 1 / 4;

/** Hashing this many bytes takes a few milliseconds. */
const HASHED_AT_ONCE = 2 * 1024 * 1024;

const TOO_MANY: Failure = {
  code: "too_many_runs",
  message: "This replica is driving as many runs as it may. Try again shortly.",
};

const WITHDRAWING: Failure = {
  code: "store_unavailable",
  message: "A turn that the store had trouble accepting is being taken out of the conversation. Try again.",
};

export class Intake {
  constructor(
    private readonly runtimes: StoreRuntimes,
    private readonly monitor: Monitor,
  ) {}

  async accept(request: RunRequest): Promise<Ticket> {
    const [local, shared = local] = this.runtimes;
    const { edge } = request;
    if (isUnstored(request))
      return this.startUnstored(shared.replica.lease.healthy ? shared : local, request);
    const rejoined = await this.rejoin(request.caller, edge);
    if (rejoined) return rejoined;
    const prepared = await this.prepare(request);
    const { turn, background, idempotencyKey } = request;
    const mayDoWithoutRedis =
      !background && !idempotencyKey && !turn?.scope && !turn?.previousId && !turn?.ifLastId;
    if (mayDoWithoutRedis && edge?.volatile) return this.acceptOn(local, prepared);
    // Only Redis can ensure that all of an edge's attempts lead to one run.
    if (!mayDoWithoutRedis || shared === local || edge?.resent)
      return this.acceptOn(prepared.previous?.runtime ?? shared, prepared);
    // The gateway must not cause an outage, so this run falls back to the in-process store if Redis is away.
    try {
      if (shared.replica.lease.healthy) return await this.acceptOn(shared, prepared);
    } catch (error) {
      if (!hasCode(error, "store_unavailable")) throw error;
    }
    if (edge) throw MAY_BE_VOLATILE;
    return this.acceptOn(local, prepared);
  }

  /** The run that an edge's earlier attempt made. It may be in any store, so all must answer. */
  async rejoin(caller: Caller, edge: EdgeRequest | undefined): Promise<Ticket | undefined> {
    if (!edge?.resent) return undefined;
    // A volatile attempt skips Redis. An earlier attempt may have left a run in doubt there, and joining it
    // would prevent its withdrawal.
    for (const runtime of edge.volatile ? [this.runtimes[0]] : this.runtimes) {
      const found = await runtime.replica.retryBriefly(() => new EdgeKey(runtime, edge, caller).rejoin());
      if (found) return found === "withdrawn" ? undefined : found;
    }
    if (edge.run !== undefined) throw RUN_GONE;
    return undefined;
  }

  private startUnstored(runtime: StoreRuntime, request: RunRequest): Ticket {
    this.reserve(runtime, request).release();
    // The run has no conversation, so its tag is random too, and one draw makes both parts.
    const id = runId("", randomHex(TAG_LENGTH + RANDOM_LENGTH));
    return startUnstoredRun(runtime, this.monitor, request, id);
  }

  /** Throws unless the replica has a slot and the memory for a new run. */
  private reserve({ config, memoryBudget }: StoreRuntime, request: RunRequest): Share {
    const load = this.runtimes.reduce((sum, { drivers }) => sum + drivers.size + drivers.arriving.size, 0);
    if (load >= config.maxRuns) throw new GatewayError(TOO_MANY);
    return reserveMemory(memoryBudget, request);
  }

  private async prepare(request: RunRequest): Promise<Prepared> {
    const { caller, turn, idempotencyKey } = request;
    const user = (await caller.identify())?.user;
    if (user === undefined && (idempotencyKey || turn?.scope)) throw new GatewayError(IDENTITY_UNAVAILABLE);
    const previous = isRunId(turn?.previousId)
      ? await findRun(this.runtimes, turn.previousId, caller)
      : undefined;
    const parent = turn?.policy === "fork" ? await previous?.slot() : undefined;
    if (turn?.policy === "fork" && parent === undefined) throw new GatewayError(PREVIOUS_NOT_FOUND);
    return {
      request: await withReferences(this.runtimes, request),
      user,
      joining: this.joiningOf(request, user, await digestOf(request)),
      previous,
      parent,
    };
  }

  private joiningOf(request: RunRequest, user: unknown, digest: string): Joining {
    const [{ keyring }] = this.runtimes;
    const { caller, idempotencyKey, variant } = request;
    const { family } = viewOf(request);
    const shown = variant === undefined ? family : [family, variant];
    // Release 0.1.0 listed all twins without their API keys, which it kept among the headers.
    const twins = (keys: unknown[]) => keyring.names("twin", caller.presented, shown, digest, ...keys);
    const apiKeys = Object.entries(caller.credential).filter(([name]) => API_KEYS.includes(name));
    const keys = idempotencyKey
      ? this.namesOf(caller, "idempotency", user, idempotencyKey)
      : [twins(caller.keys), apiKeys.length > 0 ? twins([]) : []];
    return {
      request,
      keys: keys.flat() as Joining["keys"],
      keyed: Boolean(idempotencyKey),
      digest,
      fingerprint: fingerprint({ ...request.offeredHeaders, ...Object.fromEntries(apiKeys) }),
      isImpatient: request.api.protocol.isModelApi && !idempotencyKey && !request.edge,
      reads: request.stream || !request.background,
    };
  }

  private async acceptOn(runtime: StoreRuntime, prepared: Prepared): Promise<Ticket> {
    const { request, joining } = prepared;
    const { replica, config } = runtime;
    const edgeKey = request.edge && new EdgeKey(runtime, request.edge, request.caller);
    for (;;) {
      const find = () => new JoinSearch(runtime, joining, this.monitor.log).find();
      const joined = await (joining.isImpatient ? find() : replica.retryBriefly(find));
      if (joined) {
        await edgeKey?.note(joined.handle.id).catch(unlessStoreIsAway);
        return joined;
      }

      const { tag, conversation } = await replica.retryBriefly(() => this.conversationOf(runtime, prepared));
      const refusal = request.turn && refuseTurn(conversation, request.turn, config.maxPending);
      if (refusal) {
        // The turn that got in first may be this very request, sent twice.
        if (joining.keyed && (await replica.store.joins.list(joining.keys[0])).length > 0) continue;
        const isTemporary = await replica.retryBriefly(() => isHeadWithdrawing(replica.store, conversation));
        throw new GatewayError(isTemporary ? WITHDRAWING : refusal);
      }

      const share = this.reserve(runtime, request);
      const id = runId(tag, randomHex(RANDOM_LENGTH));
      const creating = createRun(runtime, this.monitor, prepared, id, conversation, edgeKey);
      const ticket = await creating.finally(() => share.release());
      if (ticket) return ticket;
      // The request that got in first may be another attempt by the same edge.
      const rival = await edgeKey?.rejoin();
      if (typeof rival === "object") return rival;
    }
  }

  private async conversationOf(
    runtime: StoreRuntime,
    { request: { turn, caller }, user, previous }: Prepared,
  ) {
    const names = turn?.scope ? this.namesOf(caller, "conversation", user, turn.scope) : [];
    const [named = [], unscoped = []] = names.map((some) => some.map((name) => name.slice(0, TAG_LENGTH)));
    if (turn?.previousId !== undefined && !previous) throw new GatewayError(PREVIOUS_NOT_FOUND);
    const ofName = [...named, ...unscoped];
    if (previous && turn?.conversation !== undefined && !ofName.includes(tagOf(previous.id))) {
      const message = "previous_response_id names a response of another conversation.";
      throw new GatewayError({ code: "invalid_request", message, param: "previous_response_id" });
    }
    const tags = previous ? [tagOf(previous.id)] : ofName;
    for (const tag of tags) {
      const conversation = await runtime.replica.store.runs.conversation(tag);
      if (!conversation) continue;
      const isOwn =
        previous || named.includes(tag) || (await inherits(runtime, caller, named, tag, conversation));
      if (isOwn) return { tag, conversation };
    }
    return { tag: tags[0] ?? randomHex(TAG_LENGTH), conversation: undefined };
  }

  /** The names to write, scoped by the upstream and the caller's API keys, and those that 0.1.0 wrote. */
  private namesOf(caller: Caller, ...parts: unknown[]): [scoped: string[], unscoped: string[]] {
    const [{ keyring }] = this.runtimes;
    return [keyring.names(...parts, caller.upstream, ...caller.keys), keyring.names(...parts)];
  }
}

/** Nobody could come back for such a stream, and it will have no finished leg that a retry would gain from. */
function isUnstored({ api, stream, ephemeral, mayPause, edge, idempotencyKey }: RunRequest): boolean {
  return api.protocol.isModelApi && stream && ephemeral && !mayPause && !edge && !idempotencyKey;
}

/** The memory for a new run's request, until its driver has its own. */
function reserveMemory(memoryBudget: MemoryBudget, { firstLeg, api }: RunRequest): Share {
  const bytes = firstLeg.bytes.length;
  // A model's request can be passed through. That is better than making the runs under way wait for memory.
  if (!memoryBudget.fits(api.protocol.isModelApi ? bytes + memoryBudget.bytes * KEPT_FOR_ANSWERS : 0))
    throw new GatewayError(NO_ROOM);
  const share = memoryBudget.take();
  try {
    share.growOrRefuse(bytes);
    return share;
  } catch (error) {
    share.release();
    throw error;
  }
}

/**
 * Release 0.1.0 did not scope a conversation to its caller, so the first caller to continue it becomes its
 * owner. The head turn shows who that was. But a head with `store: false` soon expires, so the owner's
 * own tag is also listed under the conversation's tag.
 */
async function inherits(
  runtime: StoreRuntime,
  caller: Caller,
  ownTags: string[],
  tag: string,
  { head }: Conversation,
) {
  if ((await (await locate([runtime], head))?.belongsTo(caller)) === false) return false;
  const { store } = runtime.replica;
  const [ownerTag = ownTags[0] as string] = await store.joins.list(tag);
  const keepFor = runtime.config.runTimeout + runtime.config.retention;
  return ownTags.includes(ownerTag) && store.joins.add(tag, ownerTag, keepFor, true);
}

async function digestOf({ path, body: { bytes } }: RunRequest): Promise<string> {
  const hash = createHash("sha256").update(`${path}\n`);
  for (let at = 0; at < bytes.length; at += HASHED_AT_ONCE) {
    if (at > 0) await yieldIfLarge(bytes);
    hash.update(bytes.subarray(at, at + HASHED_AT_ONCE));
  }
  return hash.digest("hex");
}

function randomHex(length: number): string {
  return randomBytes(length / 2).toString("hex");
}
