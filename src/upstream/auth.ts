/** Who a caller is, and whose credentials go upstream. */

import { createHash } from "node:crypto";
import type { IncomingHttpHeaders } from "node:http";
import { LRUCache } from "lru-cache";
import { asString, parseObject } from "../json/value.ts";
import type { HeaderMap } from "../run/spec.ts";
import { credentialHeaders } from "./headers.ts";
import type { Upstream } from "./upstream.ts";

type Headers = Record<string, string>;

export interface Caller {
  /** What is stored with a run so that any replica can send its legs. */
  credential: Headers;
  /** What the caller presented. Those who present the same are the same caller, whatever else is known. */
  presented: unknown;
  /** Who stands behind that. Nothing if it cannot be found out just now. */
  user(): Promise<unknown>;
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

const WHO_AM_I = "/api/2.0/preview/scim/v2/Me";
const ASK_TIMEOUT = 2000;
/** Also how long a revoked token can still stand for its user. */
const REMEMBER_ANSWER = 300_000;
/** Long enough that a broken identity service does not slow every request down. */
const REMEMBER_FAILURE = 5000;

/** A user's id; or the credential's hash, if the workspace will not say; or nothing, if it could not. */
type Identity = { user?: string; hash?: string };

/** The agent acts with the caller's permissions, so the caller's own credentials go upstream. */
export class CallerAuth implements Auth {
  readonly guardsEndpoints = false;
  private readonly identities = new LRUCache<string, Promise<Identity>>({
    max: 20_000,
    ttl: REMEMBER_ANSWER,
  });

  constructor(private readonly upstream: Upstream) {}

  callerOf(headers: IncomingHttpHeaders): Caller {
    const credential = credentialHeaders(headers);
    const { authorization, "x-forwarded-access-token": forwarded } = credential;
    // The scheme's letter case and spacing do not make another caller.
    const presented = [authorization?.replace(/^bearer\s+/i, "Bearer "), forwarded && `Bearer ${forwarded}`];
    const user = async () => {
      const identities = await Promise.all(presented.map((one) => (one ? this.identify(one) : null)));
      return identities.some((identity) => identity && !identity.user && !identity.hash)
        ? undefined
        : identities;
    };
    return { credential, presented, user };
  }

  permit(): void {}

  forwardable(headers: HeaderMap): HeaderMap {
    return headers;
  }

  async headersFor(credential: Headers): Promise<Headers> {
    return callersHeaders(credential);
  }

  refused(): boolean {
    return false;
  }

  private identify(authorization: string): Promise<Identity> {
    const hash = createHash("sha256").update(authorization).digest("hex");
    let identity = this.identities.get(hash);
    if (!identity) {
      identity = this.ask(authorization, hash).catch(() => {
        this.identities.set(hash, Promise.resolve({}), { ttl: REMEMBER_FAILURE });
        return {};
      });
      this.identities.set(hash, identity);
    }
    return identity;
  }

  /** Only the workspace can say whose token this is. Its own claims are unverified and never read. */
  private async ask(authorization: string, hash: string): Promise<Identity> {
    const request = { method: "GET", path: WHO_AM_I, headers: { authorization } };
    const { statusCode, body } = await this.upstream.requestAtRoot(request, AbortSignal.timeout(ASK_TIMEOUT));
    const text = await body.text();
    if (statusCode >= 500 || statusCode === 429 || statusCode === 408) {
      throw new Error(`status ${statusCode}`);
    }
    const user = statusCode === 200 ? asString(parseObject(text)?.id) : undefined;
    return user ? { user } : { hash };
  }
}

/** A forwarded user token that comes alone is the bearer. */
export function callersHeaders(credential: Headers): Headers {
  const forwarded = credential["x-forwarded-access-token"];
  return forwarded ? { authorization: `Bearer ${forwarded}`, ...credential } : credential;
}
