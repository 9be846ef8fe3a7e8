/** A POST that may become a run. */
import { readFlag } from "../../config/values.ts";
import { GatewayError } from "../../core/errors.ts";
import type { RequestBody } from "../../core/json/request-body.ts";
import type { Ending } from "../../core/log/format.ts";
import type { Admission } from "../../core/run/admission.ts";
import type { Unprotected } from "../../core/run/unprotected.ts";
import { NO_ROOM } from "../../runtime/cluster/memory-budget.ts";
import { MAY_BE_VOLATILE } from "../../runtime/intake/edge-keys.ts";
import type { Intake } from "../../runtime/intake/intake.ts";
import type { Ticket } from "../../runtime/intake/joins.ts";
import type { StoreRuntimes } from "../../runtime/readers/store-runtime.ts";
import type { Accounts } from "../../telemetry/accounts.ts";
import { isSigned, legHeaders } from "../../upstream/headers.ts";
import { yieldIfLarge } from "../../upstream/yielding.ts";
import { fieldsOf, UnreadableEncoding, withBody } from "./body.ts";
import { allowOrigin } from "./browsers.ts";
import { deliver, nameRun } from "./deliver.ts";
import { sendJson } from "./json.ts";
import type { Exchange } from "./pass-through.ts";
import { type Passing, passUnprotected } from "./unprotected.ts";
import type { Upload, Uploads } from "./uploads.ts";
import { retentionWatcher, whyNotInBackground } from "./vendor-responses.ts";
import { hopsOf } from "./waiting.ts";

export interface PostParts {
  runtimes: StoreRuntimes;
  uploads: Uploads;
  intake: Intake;
  accounts: Accounts;
}

/** Only these parts of an admission are kept while the run is delivered. The others hold the request's body. */
type Accepted = Pick<Admission, "stream" | "background" | "passesThroughOn"> & { ticket: Ticket };

/** The request is to be passed through. */
interface NotAccepted extends Passing {
  /** Another replica, or this one later, might have made a run of the same request. */
  byChance?: boolean;
}

/** How long a request waits for memory to be parsed in. A model's new request can be passed through instead. */
const PATIENCE = { fresh: 1000, other: 10_000 };

export async function post(parts: PostParts, exchange: Exchange): Promise<void> {
  const { request, upstream, path, query, edge } = exchange;
  const { protocol, config } = exchange.api;
  const isRoute = protocol.isRoute(path, config);
  const bypass = isRoute ? whyBypassed(exchange) : undefined;
  if (!isRoute || (bypass && !upstream.auth.guardsEndpoints)) {
    upstream.auth.permit({ method: "POST", path, query });
    const reason = protocol.isUnlistedRoute?.(path, config) ? "endpoint_not_listed" : bypass;
    return passUnprotected(parts.accounts, exchange, { reason });
  }

  const arrivedAt = Date.now();
  const upload = await parts.uploads.read(request, config.maxBodyBytes);
  try {
    const patience = protocol.isModelApi && !isRetry(exchange) ? PATIENCE.fresh : PATIENCE.other;
    const outcome = await withBody(parts.uploads, upload, exchange, patience, (body) =>
      accept(parts, exchange, body, bypass),
    ).catch((error) => passingAfter(error, exchange));
    if ("ticket" in outcome) return await serveRun(parts, exchange, outcome, upload, arrivedAt);
    // A request that is passed through leaves no trace in Redis, so an edge that resent it could cause the
    // work twice.
    if (outcome.byChance && edge && !edge.volatile) throw MAY_BE_VOLATILE;
    await passUnprotected(parts.accounts, exchange, outcome, upload.toSend());
  } finally {
    upload.release();
  }
}

function whyBypassed({ request, api, query, edge }: Exchange): Unprotected | undefined {
  if (edge?.refused) return "upstream_refused";
  if (readFlag(request.headers["x-throughline-bypass"]?.toString() ?? "")) return "bypass";
  if (!api.isEnabled) return "protocol_off";
  return isSigned(request.headers, query) ? "signed" : undefined;
}

async function accept(
  parts: PostParts,
  exchange: Exchange,
  body: RequestBody,
  bypass: Unprotected | undefined,
): Promise<Accepted | NotAccepted> {
  const { request, upstream, api, caller, path, query, edge } = exchange;
  const header = (name: string) => request.headers[name]?.toString();
  const value = bypass ? undefined : await fieldsOf(body, api);
  const idempotencyKey = header("idempotency-key")?.trim() || undefined;
  const canComeBack = Boolean(edge || idempotencyKey);
  const admission = value
    ? api.protocol.admit({ path, sent: body, body: value, header, canComeBack }, api.config)
    : (bypass ?? "unrecognised");
  if (api.protocol.skimmedFields) await yieldIfLarge(body.bytes);
  upstream.auth.permit({ method: "POST", path, query, body });
  if (typeof admission !== "object") return { reason: admission };
  const { stream, background, passesThroughOn, inBackground } = admission;
  const reason = inBackground && (await whyNotInBackground(parts.runtimes, exchange, inBackground));
  if (inBackground && reason) {
    const ticket = await parts.intake.rejoin(caller, edge);
    if (!ticket)
      return { reason, byChance: true, watcher: retentionWatcher(parts.runtimes, exchange, inBackground) };
    await allowOrigin(exchange);
    return { ticket, stream, background, passesThroughOn };
  }

  await allowOrigin(exchange);
  const offeredHeaders = legHeaders(request.headers);
  // Some servers stream whatever the body says, if the client is said to accept that.
  const ownAccept = api.protocol.isModelApi && !inBackground && { accept: header("accept") ?? "*/*" };
  const ticket = await parts.intake.accept({
    ...admission,
    upstream,
    api,
    caller,
    path: path + query,
    headers: upstream.auth.forwardable({ ...offeredHeaders, ...ownAccept }),
    offeredHeaders,
    body,
    edge,
    idempotencyKey,
    isRetry: isRetry(exchange),
  });
  return { ticket, stream, background, passesThroughOn };
}

/** A model's request that cannot be taken is passed through. An agent's would come back short, so it is refused. */
function passingAfter(error: unknown, { api, edge }: Exchange): NotAccepted {
  if (!api.protocol.isModelApi || !(error instanceof GatewayError) || error === MAY_BE_VOLATILE) throw error;
  const { code } = error;
  if (code === "request_too_large") return { reason: "too_large" };
  if (code === "request_too_deep") return { reason: "too_deep" };
  if (error instanceof UnreadableEncoding) return { reason: "unreadable_encoding" };
  if (edge?.resent) throw error;
  if (code === "store_unavailable") return { reason: "store_away", byChance: true };
  if (code !== "too_many_runs") throw error;
  return { reason: error.message === NO_ROOM.message ? "no_memory" : "no_slot", byChance: true };
}

async function serveRun(
  { accounts }: PostParts,
  exchange: Exchange,
  accepted: Accepted,
  upload: Upload,
  arrivedAt: number,
): Promise<void> {
  const { response, edge } = exchange;
  const { ticket, stream: streams, background, passesThroughOn } = accepted;
  const { handle } = ticket;
  if (background && !streams) {
    nameRun(response, handle);
    // The run is accepted, so its id must reach the client even if the store has just gone away.
    const driven = handle.runtime.drivers.get(handle.id)?.playback.response();
    return sendJson(response, 200, driven ?? (await handle.snapshot()).response);
  }

  // With no gateway, this retry would have been a new attempt. The driver is told, since it may have to make
  // that attempt.
  if (ticket.givenUp) handle.runtime.replica.inBackground(handle.runtime.replica.poke(handle.id));
  // The body is only kept for as long as it may yet be passed through. An edge has its own copy.
  let isKept = true;
  const onOpen = () => {
    isKept = false;
    upload.release();
  };
  if (!passesThroughOn || edge) upload.release();
  const passesOn = ({ relay }: Ending) =>
    isKept &&
    relay !== undefined &&
    passesThroughOn?.(relay.status, Buffer.from(relay.body, "base64").toString()) === true;
  // A client that gave the run up before has timed out or follows no redirects, and would do so again.
  const wait = { run: handle.id, hops: 0, waited: Date.now() - arrivedAt, joiner: handle.joiner };
  const waitAt = !streams && !ticket.givenUp ? hopsOf(exchange, handle.runtime, wait) : undefined;
  if ((await deliver(exchange, ticket, { streams, passesOn, waitAt, onOpen })) !== "passes") return;
  response.removeHeader("x-throughline-response-id");
  await passUnprotected(accounts, exchange, { reason: "upstream_refused" }, upload.toSend());
}

function isRetry({ request }: Exchange): boolean {
  return Number(request.headers["x-stainless-retry-count"]) > 0;
}
