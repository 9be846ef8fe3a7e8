/** The gateway's own Databricks token: a fixed one, or a service principal's, kept fresh. */
import type { Config } from "../../config/config.ts";
import { GatewayError } from "../../core/errors.ts";
import { asNumber, asString, parseObject } from "../../core/json/value.ts";
import type { Logger } from "../../telemetry/log.ts";
import type { Connections } from "../connections.ts";
import { askWorkspace } from "./workspace.ts";

export interface TokenSource {
  get(): Promise<string>;
  /** The upstream refused this token. True if `get` may now give a better one. */
  refused(token: string): boolean;
}

interface Grant {
  token: string;
  /** Until this time, a refusal is taken to be about permissions, which a new token would not change. */
  trustedUntil: number;
  renewAt: number;
  usableUntil: number;
}

const RENEW_EARLY = 300_000;
/** Azure refuses a token in its last 30 s. */
const LAST_MOMENTS = 40_000;
const TRUST_FOR = 10_000;
const ASK_AGAIN_AFTER = 10_000;
const ASK_TIMEOUT = 10_000;
const LONGEST_REASON = 300;

export function tokenSource(config: Config, workspace: Connections, log?: Logger): TokenSource | undefined {
  const { databricksToken, clientId, clientSecret, scopes } = config;
  if (databricksToken) return { get: async () => databricksToken, refused: () => false };
  return clientId && clientSecret
    ? new OAuthTokens(workspace, `${clientId}:${clientSecret}`, scopes, log)
    : undefined;
}

class OAuthTokens implements TokenSource {
  private grant?: Grant;
  /** One request serves every run that waits for a token. */
  private renewal?: Promise<Grant>;

  constructor(
    private readonly workspace: Connections,
    private readonly credentials: string,
    private readonly scopes: string[],
    private readonly log?: Logger,
  ) {}

  async get(): Promise<string> {
    const { grant } = this;
    if (grant && Date.now() < grant.renewAt) return grant.token;
    this.renewal ??= this.ask().finally(() => {
      this.renewal = undefined;
    });
    if (!grant || Date.now() >= grant.usableUntil) return (await this.renewal).token;
    // The old token is still good, so nobody waits for the new one, or minds if it fails this time.
    this.renewal.catch(() => {});
    return grant.token;
  }

  refused(token: string): boolean {
    if (token !== this.grant?.token) return true;
    if (Date.now() < this.grant.trustedUntil) return false;
    this.grant = undefined;
    return true;
  }

  private async ask(): Promise<Grant> {
    const askedAt = Date.now();
    const headers = {
      authorization: `Basic ${Buffer.from(this.credentials).toString("base64")}`,
      "content-type": "application/x-www-form-urlencoded",
    };
    const form = new URLSearchParams({ grant_type: "client_credentials", scope: this.scopes.join(" ") });
    const request = { method: "POST", path: "/oidc/v1/token", headers, body: form.toString() };
    const { outcome, answer } = await askWorkspace(this.workspace, request, AbortSignal.timeout(ASK_TIMEOUT))
      .then(async ({ statusCode, body }) => ({
        outcome: `status ${statusCode}`,
        answer: parseObject(await body.text()),
      }))
      .catch(() => ({ outcome: "no answer", answer: undefined }));
    const token = asString(answer?.access_token);
    if (!token) {
      const code = /^\w{1,64}$/.exec(asString(answer?.error) ?? "")?.[0];
      const message = `The workspace gave the gateway's service principal no token (${outcome}${code ? `, ${code}` : ""}).`;
      const reason = [answer?.error, answer?.error_description]
        .flatMap((part) => asString(part) ?? [])
        .join(": ");
      // The workspace may quote the client's id, which is for the operator and not for callers.
      this.log?.warn({ reason: reason.slice(0, LONGEST_REASON) || undefined }, message);
      if (this.grant) this.grant.renewAt = Math.min(Date.now() + ASK_AGAIN_AFTER, this.grant.usableUntil);
      throw new GatewayError({ code: "service_credentials_failed", message });
    }
    const life = (asNumber(answer?.expires_in) ?? 3600) * 1000;
    this.grant = {
      token,
      trustedUntil: askedAt + Math.min(TRUST_FOR, life / 10),
      renewAt: askedAt + life - Math.min(RENEW_EARLY, life / 2),
      usableUntil: askedAt + life - Math.min(LAST_MOMENTS, life / 4),
    };
    return this.grant;
  }
}
