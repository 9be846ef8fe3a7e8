/**
 * Which web pages may read the gateway's own replies: those that the upstream would let read its own.
 * The gateway has no policy, and finds the upstream's out as a browser does, by a preflight.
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
/** They stop at the gateway, so the upstream has no say in them. */
const OWN_HEADERS = /^(x-throughline-.*|idempotency-key)$/i;
/** What a run's own path adds to the one that makes runs. */
const RUN_PATH = /\/resp_tl.*/s;
const ASK_TIMEOUT = 2000;
const REMEMBER = { max: 1000, ttl: 300_000 };

export class Cors {
  /** An answer that is too old still serves while the upstream is away, so that a page can read why. */
  private readonly forReplies = new LRUCache<string, HeaderMap, Preflight>({
    ...REMEMBER,
    allowStaleOnFetchRejection: true,
    fetchMethod: async (_key, _stale, { context }) => only(FOR_REPLIES, (await this.ask(context)).headers),
  });
  /** For each origin, the last path that makes runs and allowed it. It is asked again each time, so it need not expire. */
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

  /** Where the upstream does not know a run's own path, a page that may make runs may also read them. */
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

  /** It goes with no credentials, as a browser's does. */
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
