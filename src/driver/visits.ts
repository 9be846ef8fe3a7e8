/** Requests for work that the upstream keeps. */
import type { StoredRequest } from "../log/format.ts";
import type { Reply, Visit } from "../run/kind.ts";
import type { UpstreamRequest } from "../transport/connections.ts";
import type { LegOwner } from "./open-leg.ts";

export function requestOf({ method, path, query }: Visit, create: StoredRequest): UpstreamRequest {
  const queries = [/\?(.*)/s.exec(create.path)?.[1], new URLSearchParams(query).toString()].filter(Boolean);
  return {
    method,
    path: queries.length > 0 ? `${path}?${queries.join("&")}` : path,
    headers: create.headers,
  };
}

/** The owner of a request beside the leg. Only its reply counts: if it fails, there will be another. */
export function peeking(owner: LegOwner, onReply: (reply: Reply) => void): LegOwner {
  return {
    note: (input) => (input.is === "reply" ? onReply(input.reply) : undefined),
    carryOut() {},
    onRead() {},
    onFirstEvent() {},
    maySend: () => owner.maySend(),
    look: () => owner.look(),
  };
}
