/** The hops of a client that is kept waiting by redirects. `run/waiting.ts` says which, and for how long. */
import { GatewayError, hasCode } from "../errors.ts";
import { attachAgain } from "../intake/joins.ts";
import { findRun } from "../readers/finding.ts";
import type { Home, Homes } from "../readers/home.ts";
import { NOT_FOUND } from "../readers/run-handle.ts";
import { isRunId } from "../run/id.ts";
import { nextHop, patienceOf, type Wait } from "../run/waiting.ts";
import { deliver } from "./deliver.ts";
import type { Exchange } from "./pass-through.ts";
import { sendOn } from "./reply.ts";

/** Where to send the client, at whatever time that is asked. */
export function hopsOf(
  { request, query, upstream }: Exchange,
  home: Home,
  wait: Wait,
): () => string | undefined {
  const { config, member } = home;
  const { "user-agent": agent, "x-stainless-timeout": timeout, "api-key": apiKey } = request.headers;
  // The next hop may reach another replica, which knows nothing of a run in this process's store.
  const patience =
    config.redirects && member.store.shared ? patienceOf(agent, timeout?.toString(), Boolean(apiKey)) : 0;
  const since = Date.now() - wait.waited;
  // A hop needs the store, and a model's client must not depend on one that is away.
  const isStranded = () => !member.lease.healthy || home.drivers.get(wait.run)?.isAheadOfStore;
  return () =>
    home.isLastToLeave || (upstream.kind.isModelApi && isStranded())
      ? undefined
      : nextHop(query, { ...wait, waited: Date.now() - since }, config.commitAfter, patience);
}

export async function serveWaiting(homes: Homes, exchange: Exchange, wait: Wait): Promise<void> {
  if (!isRunId(wait.run)) throw NOT_FOUND;
  const home = homes.at(-1) as Home;
  const hop = hopsOf(exchange, home, wait);
  const find = () => findRun([home], wait.run, exchange.caller);
  const handle = await home.member.retry(find, home.config.commitAfter).catch((error) => {
    if (!hasCode(error, "store_unavailable")) throw error;
    return "unknown" as const;
  });
  if (!handle) throw NOT_FOUND;
  if (handle === "unknown") return waitForStore(exchange, hop());
  const ticket = await attachAgain(handle, wait.joiner);
  // Its SDK retries a broken connection, and that retry gets an answer of its own.
  if (!ticket) exchange.response.destroy();
  else await deliver(exchange, ticket, { streams: false, waitAt: hop, isHop: true });
}

/** A 503 would be retried as a new POST, which would start the work again in the in-process store. */
function waitForStore({ response }: Exchange, location: string | undefined): void {
  if (location !== undefined) sendOn(response, location);
  else
    throw new GatewayError({ code: "outcome_unknown", message: "The store is away. The run may yet go on." });
}
