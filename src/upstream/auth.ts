/** Who a caller is, and whose credentials go upstream. */

import type { IncomingHttpHeaders } from "node:http";
import type { RequestBody } from "../core/json/request-body.ts";
import type { Credential, HeaderMap } from "../core/log/format.ts";
import { API_KEYS, credentialHeaders } from "./headers.ts";

export interface Caller {
  /** The identity of the upstream that it is calling. */
  upstream: string;
  /** What is stored with a run so that any replica can send its legs. */
  credential: Credential;
  /** The tokens that the caller presented. */
  presented: unknown;
  /** The caller's API keys, if it sent any. No service says who owns a key, so the key itself is the identity. */
  keys: unknown[];
  /** Undefined if the identity cannot be found out just now. `insist` asks again unless a user's id is cached. */
  identify(insist?: boolean): Promise<Identity | undefined>;
}

export interface Identity {
  /** Who stands behind the tokens. */
  user: unknown;
  /** False if no user was found for one of the tokens. That token may be revoked, or only lack the scope to ask. */
  named: boolean;
}

export interface Forwarding {
  method: string;
  path: string;
  query: string;
  body?: RequestBody;
}

export interface Auth {
  /** Throws if the request may not be made at all. */
  callerOf(headers: IncomingHttpHeaders): Caller;
  /** The caller who created a run, from its stored credential. Undefined if the gateway's own credentials are used. */
  makerOf(credential: Credential): Caller | undefined;
  /** Throws if a request may not be sent upstream. The body may name the endpoint. */
  permit(request: Forwarding): void;
  /** The client's headers that may be sent upstream. */
  forwardable(headers: HeaderMap): HeaderMap;
  /** Whether `permit` needs to see bodies. */
  readonly guardsEndpoints: boolean;
  headersFor(credential: Credential): Promise<Credential>;
  /** Call when the upstream has refused these headers. True if `headersFor` may now give better ones. */
  refused(headers: Credential): boolean;
}

/** How long a token's user is cached, and so how long a revoked token can still stand for its user. */
export const REMEMBER_ANSWER = 300_000;
/** Long enough that a broken identity service does not slow every request down. */
export const REMEMBER_FAILURE = 5000;

/** Sends a caller's credentials upstream as they came. Nobody is asked who owns them: they are the identity. */
export class OwnCredentials implements Auth {
  readonly guardsEndpoints = false;

  constructor(private readonly upstream: string) {}

  callerOf(headers: IncomingHttpHeaders): Caller {
    const credential = credentialHeaders(headers);
    const { authorization, "x-forwarded-access-token": forwarded } = credential;
    // The scheme's letter case and spacing do not make another caller.
    const presented = [authorization?.replace(/^bearer\s+/i, "Bearer "), forwarded && `Bearer ${forwarded}`];
    const keys = API_KEYS.map((name) => credential[name]);
    const identify = (insist = false) => this.identify(presented, insist);
    return { upstream: this.upstream, credential, presented, keys: keys.some(Boolean) ? keys : [], identify };
  }

  makerOf(credential: Credential): Caller {
    return this.callerOf(credential);
  }

  permit(): void {}

  forwardable(headers: HeaderMap): HeaderMap {
    return headers;
  }

  async headersFor(credential: Credential): Promise<Credential> {
    return credential;
  }

  refused(): boolean {
    return false;
  }

  protected async identify(tokens: (string | undefined)[], _insist: boolean): ReturnType<Caller["identify"]> {
    return { user: tokens, named: true };
  }
}
