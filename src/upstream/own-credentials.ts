import type { IncomingHttpHeaders } from "node:http";
import type { Credential, HeaderMap } from "../core/log/format.ts";
import type { Auth, Caller } from "./auth.ts";
import { API_KEYS, credentialHeaders } from "./headers.ts";

/**
 * Sends a caller's credentials upstream as they came. Nobody is asked who owns them, so they are the caller's
 * identity.
 */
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
