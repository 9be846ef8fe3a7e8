/** Chooses how a client learns that its response has failed: in the same form as it would with no gateway. */
import { type ErrorCode, errorBody, type Failure } from "../../core/errors.ts";
import { asObject, asString, type JsonObject } from "../../core/json/value.ts";
import type { Relay } from "../../core/log/format.ts";
import type { Conclusion } from "../../core/run/legs.ts";

/** What is known of the work that a retry would do again. */
export interface Work {
  hasOutput: boolean;
  /** Whether the upstream has taken an action, or may have. */
  acted: boolean;
}

/** These endings are intended, so a client must not take them for a fault and retry. */
const DELIBERATE: ErrorCode[] = ["run_cancelled", "run_timeout", "gateway_restarting"];

/** The next try would meet the same limit. */
const PERMANENT: ErrorCode[] = ["event_too_large", "run_too_large"];

/** The status that an error's code or type stands for, where that is one that clients retry. */
const RETRYABLE: [RegExp, number][] = [
  [/rate_?limit|too_many_requests|insufficient_quota/i, 429],
  [/overload|slow_down|unavailable|no_capacity/i, 503],
  [/server_?error|internal|api_error|time_?out|gateway|upstream|connection|network/i, 500],
];

export function isDeliberate({ code }: Failure): boolean {
  return DELIBERATE.includes(code);
}

export function asBreak({ code }: Failure, acted: boolean): Conclusion {
  return { breaks: true, mayRepeat: acted || PERMANENT.includes(code) ? undefined : true };
}

/** For an error that the upstream has reported. `holder` is its event or its response. */
export function asReported(holder: JsonObject, failure: Failure, work: Work, streams: boolean): Conclusion {
  const nested = asObject(holder.error);
  const status = retryableStatusOf(nested ?? { code: holder.code });
  if (!status || (work.acted && work.hasOutput)) return {};
  const own = { ...errorBody(failure).error, type: status === 429 ? "rate_limit_error" : "server_error" };
  return {
    mayRepeat: work.acted ? undefined : true,
    relay: streams ? undefined : reply(status, { error: { ...own, ...nested } }),
  };
}

function retryableStatusOf({ code, type }: JsonObject): number | undefined {
  // llama.cpp and vLLM give the status itself as the code.
  const status = Number(code);
  if (Number.isInteger(status) && status >= 400 && status < 600)
    return status === 429 || status >= 500 ? status : undefined;
  const names = [asString(code), asString(type)].filter((name): name is string => !!name && name !== "error");
  // An error that names no cause is the server's, since the request was accepted.
  if (names.length === 0) return 500;
  return names.flatMap((name) => RETRYABLE.find(([words]) => words.test(name))?.[1] ?? [])[0];
}

function reply(status: number, body: object): Relay {
  const headers = { "content-type": "application/json" };
  return { status, headers, body: Buffer.from(JSON.stringify(body)).toString("base64") };
}
