/** A request on a protocol's route that makes no run. It is counted, and its reply says why. */
import type { Readable } from "node:stream";
import type { Unprotected } from "../../core/run/unprotected.ts";
import type { Accounts } from "../../telemetry/accounts.ts";
import { UNPROTECTED } from "../../upstream/headers.ts";
import { type Exchange, passThrough, type Watcher } from "./pass-through.ts";

export interface Passing {
  /** Missing for a request that needs no protection, such as one that only counts tokens. */
  reason?: Unprotected;
  watcher?: Watcher;
}

export function passUnprotected(
  accounts: Accounts,
  exchange: Exchange,
  { reason, watcher }: Passing,
  body?: Buffer | Readable,
): Promise<void> {
  // A request that an edge has resent is refused, and its first attempt has been counted.
  if (reason && !exchange.edge?.resent) {
    accounts.passedThrough(exchange.upstream.name, reason);
    exchange.response.setHeader(UNPROTECTED, reason);
  }
  return passThrough(exchange, body, watcher);
}
