import { createHash } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { LRUCache } from "lru-cache";
import { asString, parseObject } from "../../core/json/value.ts";
import type { Credential } from "../../core/log/format.ts";
import { type Identity, OwnCredentials, REMEMBER_ANSWER, REMEMBER_FAILURE } from "../auth.ts";
import type { Connections } from "../connections.ts";
import { askWorkspace } from "./workspace.ts";

const WHO_AM_I = "/api/2.0/preview/scim/v2/Me";
const ASK_TIMEOUT = 2000;
const ASK_AGAIN_AFTER = 200;

/** A token's user id, or its hash if the workspace will not say. */
type Answer = { user: string } | { hash: string };

/** The agent acts with the caller's permissions, so the caller's own credentials go upstream. The workspace says whose they are. */
export class CallerAuth extends OwnCredentials {
  private readonly answers = new LRUCache<string, Promise<Answer | undefined> | "failed">({
    max: 20_000,
    ttl: REMEMBER_ANSWER,
  });

  constructor(
    upstream: string,
    private readonly workspace: Connections,
  ) {
    super(upstream);
  }

  override async headersFor(credential: Credential): Promise<Credential> {
    return callersHeaders(credential);
  }

  protected override async identify(
    tokens: (string | undefined)[],
    insist: boolean,
  ): Promise<Identity | undefined> {
    const answers = await Promise.all(tokens.map((one) => (one ? this.answerFor(one, insist) : null)));
    if (answers.includes(undefined)) return undefined;
    return { user: answers, named: answers.every((one) => !one || "user" in one) };
  }

  private async answerFor(authorization: string, insist: boolean): Promise<Answer | undefined> {
    const hash = createHash("sha256").update(authorization).digest("hex");
    const known = this.answers.get(hash);
    if (known === "failed" && !insist) return undefined;
    if (known && known !== "failed" && (!insist || "user" in ((await known) ?? {}))) return known;
    const signal = AbortSignal.timeout(ASK_TIMEOUT);
    const ask = () => this.ask(authorization, hash, signal);
    const answer = ask()
      .catch(() => sleep(ASK_AGAIN_AFTER, undefined, { signal }).then(ask))
      .catch(() => void this.answers.set(hash, "failed", { ttl: REMEMBER_FAILURE }));
    this.answers.set(hash, answer, { ttl: REMEMBER_ANSWER });
    return answer;
  }

  /** Only the workspace can say whose token this is. The claims inside a token are unverified, and are never read. */
  private async ask(authorization: string, hash: string, signal: AbortSignal): Promise<Answer> {
    const request = { method: "GET", path: WHO_AM_I, headers: { authorization } };
    const { statusCode, body } = await askWorkspace(this.workspace, request, signal);
    const text = await body.text();
    if (statusCode >= 500 || statusCode === 429 || statusCode === 408) {
      throw new Error(`status ${statusCode}`);
    }
    const user = statusCode === 200 ? asString(parseObject(text)?.id) : undefined;
    return user ? { user } : { hash };
  }
}

/** If a forwarded user token comes without `Authorization`, it is also sent as the bearer token. */
export function callersHeaders(credential: Credential): Credential {
  const forwarded = credential["x-forwarded-access-token"];
  return forwarded ? { authorization: `Bearer ${forwarded}`, ...credential } : credential;
}
