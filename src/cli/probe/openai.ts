/** What the probes of OpenAI's two APIs share: the keys that they send, and how they read a refusal. */
import { asObject, asString } from "../../core/json/value.ts";
import type { Exchange } from "./exchange.ts";
import { contradicted, notSeen, type Verdict } from "./verdicts.ts";

/** With both keys set, the host decides, so that neither vendor is sent the other's key. */
export function credentialsFor(
  { hostname }: URL,
  openai?: string,
  azure?: string,
): Record<string, string> | undefined {
  const prefersAzure = /\.azure(-api)?\.\w+$/.test(hostname) || (!openai && hostname !== "api.openai.com");
  if (azure && prefersAzure) return { "api-key": azure };
  return openai ? { authorization: `Bearer ${openai}` } : undefined;
}

/** The message is left out, since it can quote the prompt or the key. */
export function describeRefusal({ status, body }: Exchange): string {
  const error = asObject(body?.error);
  const param = asString(error?.param);
  const parts = [status, asString(error?.code) ?? asString(error?.type), param && `about \`${param}\``];
  return parts.filter(Boolean).join(", ");
}

/** A bad key, a rate limit or an outage says nothing either way. */
export function judgeFailure(
  { status = 0, failure }: Exchange,
  conclusive = [400, 404, 405, 422, 501],
): Verdict {
  return conclusive.includes(status)
    ? contradicted(`It was refused: ${failure}.`)
    : notSeen(`The request failed: ${failure}`);
}
