/** Keeps a client waiting by redirects. `core/run/waiting.ts` says which clients, and for how long. */
import { GatewayError, hasCode } from "../../core/errors.ts";
import { isRunId } from "../../core/run/id.ts";
import { nextHop, patienceOf, type Wait } from "../../core/run/waiting.ts";
import { attachAgain } from "../../runtime/intake/joins.ts";
import { findRun, NOT_FOUND } from "../../runtime/readers/run-handle.ts";
import type { StoreRuntime, StoreRuntimes } from "../../runtime/readers/store-runtime.ts";
import { deliver } from "./deliver.ts";
import type { Exchange } from "./pass-through.ts";
import { sendOn } from "./reply.ts";

/** The returned function gives the next redirect's location, or nothing once the client must get its 200. */
export function hopsOf(
  { request, query, api }: Exchange,
  runtime: StoreRuntime,
  wait: Wait,
): () => string | undefined {
  const { config, replica } = runtime;
  const { "user-agent": agent, "x-stainless-timeout": timeout, "api-key": apiKey } = request.headers;
  // The next hop may reach another replica, which knows nothing of a run in this process's store.
  const patience =
    config.redirects && replica.store.shared ? patienceOf(agent, timeout?.toString(), Boolean(apiKey)) : 0;
  const since = Date.now() - wait.waited;
  // A hop needs the store, and a model's client must not depend on one that is away.
  const isStranded = () => !replica.lease.healthy || runtime.drivers.get(wait.run)?.isAheadOfStore;
  return () =>
    runtime.isLastToLeave || (api.protocol.isModelApi && isStranded())
      ? undefined
      : nextHop(query, { ...wait, waited: Date.now() - since }, config.commitAfter, patience);
}

export async function serveWaiting(runtimes: StoreRuntimes, exchange: Exchange, wait: Wait): Promise<void> {
  if (!isRunId(wait.run)) throw NOT_FOUND;
  const runtime = runtimes.at(-1) as StoreRuntime;
  const hop = hopsOf(exchange, runtime, wait);
  const find = () => findRun([runtime], wait.run, exchange.caller);
  const handle = await runtime.replica.retry(find, runtime.config.commitAfter).catch((error) => {
    if (!hasCode(error, "store_unavailable")) throw error;
    return "unknown" as const;
  });
  if (!handle) throw NOT_FOUND;
  if (handle === "unknown") {
    const location = hop();
    if (location !== undefined) return sendOn(exchange.response, location);
    // A 503 would be retried as a new POST, which would start the work again in the in-process store.
    throw new GatewayError({ code: "outcome_unknown", message: "The store is away. The run may yet go on." });
  }
  const ticket = await attachAgain(handle, wait.joiner);
  // Another request has joined the run. This client's SDK retries a broken connection, and that retry gets an
  // answer of its own.
  if (!ticket) exchange.response.destroy();
  else await deliver(exchange, ticket, { streams: false, waitAt: hop, isHop: true });
}
