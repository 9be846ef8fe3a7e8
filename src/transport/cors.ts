/**
 * Which web pages may read the gateway's own replies: those that the upstream would let read its own.
 * The gateway has no policy, and finds the upstream's out as a browser does, by a preflight.
 */
import { LRUCache } from "lru-cache";
import type { HeaderMap } from "../log/format.ts";
import type { Connections } from "./connections.ts";
import { exposingOwnHeaders } from "./headers.ts";

export interface Preflight {
  origin: string;
  method: string;
  path: string;
  /** The names of the headers that the page wants to send. */
  headers?: string;
  /** Whether the path is one of the gateway's own, which the upstream need not know. */
  isOwn: boolean;
}

export interface CorsAnswer {
  status: number;
  headers: HeaderMap;
}

const ALLOW_ORIGIN = "access-control-allow-origin";
const CORS_HEADERS = /^(access-control-.*|vary)$/;
const FOR_REPLIES = /^(access-control-(allow-origin|allow-credentials|expose-headers)|vary)$/;
/** They stop at the gateway, so the upstream has no say in them. */
const OWN_HEADERS = /^(x-throughline-.*|idempotency-key)$/i;
const ASK_TIMEOUT = 2000;
const REMEMBER = { max: 1000, ttl: 300_000 };

export class Cors {
  /** An answer that is too old still serves while the upstream is away, so that a page can read why. */
  private readonly forReplies = new LRUCache<string, HeaderMap, Preflight>({
    ...REMEMBER,
    allowStaleOnFetchRejection: true,
    fetchMethod: async (_key, _stale, { context }) => only(FOR_REPLIES, (await this.ask(context)).headers),
  });
  /** The last answer that allowed each origin, for any path. */
  private readonly grants = new LRUCache<string, HeaderMap>(REMEMBER);

  constructor(private readonly connections: Connections) {}

  async headersForReply(preflight: Preflight): Promise<HeaderMap> {
    const key = `${preflight.origin} ${preflight.isOwn || preflight.path}`;
    const headers = await this.forReplies.fetch(key, { context: preflight }).catch(() => undefined);
    if (preflight.isOwn && !headers?.[ALLOW_ORIGIN]) this.forReplies.delete(key);
    return exposingOwnHeaders(headers ?? {});
  }

  /** It goes with no credentials, as a browser's does. */
  async ask({ origin, method, path, headers: wanted = "", isOwn }: Preflight): Promise<CorsAnswer> {
    const names = wanted.split(",").flatMap((name) => name.trim() || []);
    const forUpstream = names.filter((name) => !OWN_HEADERS.test(name)).join(",");
    const headers = {
      origin,
      "access-control-request-method": method,
      ...(forUpstream && { "access-control-request-headers": forUpstream }),
    };
    const request = { method: "OPTIONS", path, headers };
    const reply = await this.connections.request(request, AbortSignal.timeout(ASK_TIMEOUT));
    await reply.body.dump();
    const given = only(CORS_HEADERS, reply.headers);
    const allows = reply.statusCode < 300 && given[ALLOW_ORIGIN] !== undefined;
    if (allows) this.grants.set(origin, given);
    const grant = allows ? given : isOwn ? this.grants.get(origin) : undefined;
    if (!grant) return { status: reply.statusCode, headers: given };

    const also = {
      "access-control-allow-headers": names.filter((name) => OWN_HEADERS.test(name)),
      "access-control-allow-methods": isOwn ? [method] : [],
    };
    const lists = Object.entries(also).flatMap(([name, more]) =>
      more.length > 0 ? [[name, [grant[name] ?? [], more].flat().join(", ")]] : [],
    );
    return { status: allows ? reply.statusCode : 204, headers: { ...grant, ...Object.fromEntries(lists) } };
  }
}

function only(names: RegExp, headers: Partial<HeaderMap>): HeaderMap {
  return Object.fromEntries(Object.entries(headers).filter(([name]) => names.test(name))) as HeaderMap;
}
