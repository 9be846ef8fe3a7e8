/**
 * The gateway calls the upstream with credentials of its own, which can do far more than its callers
 * should. So nothing is forwarded unless it is spelt exactly as one of three requests.
 */

import type { IncomingHttpHeaders } from "node:http";
import type { Config } from "../../config/config.ts";
import { GatewayError } from "../../core/errors.ts";
import type { RequestBody } from "../../core/json/request-body.ts";
import { stringIn } from "../../core/json/text.ts";
import type { HeaderMap } from "../../core/log/format.ts";
import { matchesEndpoint } from "../../core/run/admission.ts";
import type { Auth, Caller, Forwarding } from "../auth.ts";
import { API_KEYS } from "../headers.ts";
import { bearerOf, isOneOf } from "../secrets.ts";
import { callersHeaders } from "./caller-auth.ts";
import type { TokenSource } from "./service-token.ts";

const BY_PATH =
  /^(?:POST \/serving-endpoints\/([\w-]+)\/invocations|GET \/api\/2\.0\/serving-endpoints\/([\w-]+))\/?$/;
const BY_MODEL = /^POST \/serving-endpoints\/responses\/?$/;

/** Any other header might redirect a request, or change its method, somewhere behind the upstream's front door. */
const HARMLESS_HEADERS =
  /^(accept(-\w+)?|content-(type|length|encoding)|user-agent|trace(parent|state)|x-request-id)$/;

/** Stored in place of a credential. A run without it is never given the gateway's token. */
const ON_BEHALF = "x-throughline-service";

export class ServiceAuth implements Auth {
  readonly guardsEndpoints = true;

  constructor(
    private readonly upstream: string,
    private readonly prefix: string,
    private readonly config: Config,
    private readonly tokens: TokenSource,
  ) {}

  callerOf(headers: IncomingHttpHeaders): Caller {
    // A platform in front, such as Databricks Apps, may need `Authorization` for itself.
    const presented = [...API_KEYS.map((name) => headers[name]?.toString()), bearerOf(headers.authorization)];
    const key = presented.find((one) => one !== undefined && isOneOf(one, this.config.apiKeys ?? []));
    if (key === undefined) {
      throw new GatewayError({
        code: "invalid_api_key",
        message: "Send one of the gateway's API keys as a bearer token, or in x-api-key.",
      });
    }
    const identify = async () => ({ user: { key }, named: true });
    const credential = { [ON_BEHALF]: "true" };
    return { upstream: this.upstream, credential, presented: { key }, keys: [], identify };
  }

  makerOf(): undefined {}

  permit({ method, path, query, body }: Forwarding): void {
    const endpoint =
      endpointOf(`${method} ${path}`, body) ?? endpointOf(`${method} ${this.prefix}${path}`, body);
    if (query === "" && endpoint !== undefined && matchesEndpoint(endpoint, this.config.endpoints)) return;
    const message =
      "With service credentials, the gateway forwards only invocations and metadata reads of the endpoints " +
      "in THROUGHLINE_ENDPOINTS, by their exact names and with no query string.";
    throw new GatewayError({ code: "endpoint_not_allowed", message });
  }

  forwardable(headers: HeaderMap): HeaderMap {
    return Object.fromEntries(Object.entries(headers).filter(([name]) => HARMLESS_HEADERS.test(name)));
  }

  async headersFor(credential: Record<string, string>): Promise<Record<string, string>> {
    return credential[ON_BEHALF]
      ? { authorization: `Bearer ${await this.tokens.get()}` }
      : callersHeaders(credential);
  }

  refused({ authorization }: Record<string, string>): boolean {
    return this.tokens.refused(bearerOf(authorization) ?? "");
  }
}

function endpointOf(request: string, body?: RequestBody): string | undefined {
  const [, invoked, read] = BY_PATH.exec(request) ?? [];
  if (!BY_MODEL.test(request)) return invoked ?? read;
  const model = body?.isValid ? stringIn(body.member("model")) : undefined;
  // Parsers differ on which of two keys counts, and on whether letter case does.
  const unambiguous =
    model !== undefined &&
    body?.outline.members?.filter(([key]) => key.toLowerCase() === "model").length === 1;
  return unambiguous && /^[\w-]+$/.test(model) ? model : undefined;
}
