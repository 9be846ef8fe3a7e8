/** Who a caller is, and whose credentials go upstream. */
import type { IncomingHttpHeaders } from "node:http";
import type { HeaderMap } from "../core/log/format.ts";

type Headers = Record<string, string>;

export interface Caller {
  /** The identity of the upstream that it is calling. */
  upstream: string;
  /** What is stored with a run so that any replica can send its legs. */
  credential: Headers;
  /** The tokens that the caller presented. */
  presented: unknown;
  /** Its API keys, if it sent any. Nobody can be asked whose they are, so they stand for themselves. */
  keys: unknown[];
  /** Nothing if it cannot be found out just now. `insist` remembers no answer but a user's id. */
  identify(insist?: boolean): Promise<Identity | undefined>;
}

export interface Identity {
  /** Who stands behind the tokens. */
  user: unknown;
  /** False if one of them stands for itself. It may have been revoked, or only lack the scope to ask. */
  named: boolean;
}

export interface Forwarding {
  method: string;
  path: string;
  query: string;
  body?: string;
}

export interface Auth {
  /** Throws if the request may not be made at all. */
  callerOf(headers: IncomingHttpHeaders): Caller;
  /** The caller that a stored credential shows, if it is the caller's own. */
  makerOf(credential: Headers): Caller | undefined;
  /** Throws if a request may not be sent upstream. The body may name the endpoint. */
  permit(request: Forwarding): void;
  /** Those of a client's headers that may go with it. */
  forwardable(headers: HeaderMap): HeaderMap;
  /** Whether `permit` needs to see bodies. */
  readonly guardsEndpoints: boolean;
  headersFor(credential: Headers): Promise<Headers>;
  /** The upstream refused these. True if other headers are now worth one more try. */
  refused(headers: Headers): boolean;
}

/** Also how long a revoked token can still stand for its user. */
export const REMEMBER_ANSWER = 300_000;
/** Long enough that a broken identity service does not slow every request down. */
export const REMEMBER_FAILURE = 5000;
