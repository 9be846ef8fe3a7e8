/**
 * CORS. A web page may read the gateway's own replies if the upstream would let that page read its replies.
 * The gateway has no policy of its own, and learns the upstream's as a browser does, by a preflight request.
 */
import { LRUCache } from "lru-cache";
import type { HeaderMap } from "../core/log/format.ts";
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
/** These headers stop at the gateway, so the upstream is not asked about them. */
const OWN_HEADERS = /^(x-throughline-.*|idempotency-key)$/i;
/** The end of a run's path. Without it, the path is the one that creates runs. */
const RUN_PATH = /\/resp_tl.*/s;
const ASK_TIMEOUT = 2000;
const REMEMBER = { max: 1000, ttl: 300_000 };

export class Cors {
  /** An expired answer is still used while the upstream is away, so that a page can read the gateway's error. */
  private readonly forReplies = new LRUCache<string, HeaderMap, Preflight>({
    ...REMEMBER,
    allowStaleOnFetchRejection: true,
    fetchMethod: async (_key, _stale, { context }) => only(FOR_REPLIES, (await this.ask(context)).headers),
  });
  /** For each origin, the last path that creates runs and allowed it. No expiry: each use asks the upstream again. */
  private readonly allowedAt = new LRUCache<string, string>({ max: REMEMBER.max });

  constructor(
    private readonly connections: Connections,
    private readonly makesRuns: (path: string) => boolean,
  ) {}

  async headersForReply(preflight: Preflight): Promise<HeaderMap> {
    const key = `${preflight.origin} ${preflight.isOwn || preflight.path}`;
    const headers = await this.forReplies.fetch(key, { context: preflight }).catch(() => undefined);
    if (preflight.isOwn && !headers?.[ALLOW_ORIGIN]) this.forReplies.delete(key);
    return exposingOwnHeaders(headers ?? {});
  }

  /** Asks the upstream. If it does not know a run's path, a page that may create runs may also read them. */
  async ask({ origin, method, path, headers: wanted = "", isOwn }: Preflight): Promise<CorsAnswer> {
    const names = wanted.split(",").flatMap((name) => name.trim() || []);
    const forUpstream = names.filter((name) => !OWN_HEADERS.test(name)).join(",");
    let answer = await this.send(origin, method, path, forUpstream);
    if (isOwn && !allows(answer)) {
      const create = this.allowedAt.get(origin) ?? path.replace(RUN_PATH, "");
      const second = await this.send(origin, "POST", create, forUpstream);
      if (allows(second)) answer = second;
    }
    if (!allows(answer)) return answer;
    if (!isOwn && this.makesRuns(path.replace(/\?.*/s, ""))) this.allowedAt.set(origin, path);

    const also = {
      "access-control-allow-headers": names.filter((name) => OWN_HEADERS.test(name)),
      "access-control-allow-methods": isOwn ? [method] : [],
    };
    const lists = Object.entries(also).flatMap(([name, more]) =>
      more.length > 0 ? [[name, [answer.headers[name] ?? [], more].flat().join(", ")]] : [],
    );
    return { status: answer.status, headers: { ...answer.headers, ...Object.fromEntries(lists) } };
  }

  /** Sends a preflight without credentials, as a browser does. */
  private async send(origin: string, method: string, path: string, names: string): Promise<CorsAnswer> {
    const headers = {
      origin,
      "access-control-request-method": method,
      ...(names && { "access-control-request-headers": names }),
    };
    const request = { method: "OPTIONS", path, headers };
    const reply = await this.connections.request(request, AbortSignal.timeout(ASK_TIMEOUT));
    await reply.body.dump();
    return { status: reply.statusCode, headers: only(CORS_HEADERS, reply.headers) };
  }
}

function allows({ status, headers }: CorsAnswer): boolean {
  return status < 300 && headers[ALLOW_ORIGIN] !== undefined;
}

function only(names: RegExp, headers: Partial<HeaderMap>): HeaderMap {
  return Object.fromEntries(Object.entries(headers).filter(([name]) => names.test(name))) as HeaderMap;
}
