/** Chooses how a client learns that its response has failed: in the same form as it would with no gateway. */
import { type ErrorCode, errorBody, type Failure } from "../../core/errors.ts";
import { asObject, type JsonObject } from "../../core/json/value.ts";
import type { Relay } from "../../core/log/format.ts";
import type { Conclusion } from "../../core/run/legs.ts";
import { retryableStatusOf } from "../mending/reported-errors.ts";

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

export function isDeliberate({ code }: Failure): boolean {
  return DELIBERATE.includes(code);
}

export function asBreak({ code }: Failure, acted: boolean): Conclusion {
  return { breaks: true, mayRepeat: acted || PERMANENT.includes(code) ? undefined : true };
}

/** For an error that the upstream has reported. `holder` is its event or its response. */
export function asReported(holder: JsonObject, failure: Failure, work: Work, streams: boolean): Conclusion {
  const nested = asObject(holder.error);
  const status = retryableStatusOf(holder);
  if (!status || (work.acted && work.hasOutput)) return {};
  const own = { ...errorBody(failure).error, type: status === 429 ? "rate_limit_error" : "server_error" };
  return {
    mayRepeat: work.acted ? undefined : true,
    relay: streams ? undefined : reply(status, { error: { ...own, ...nested } }),
  };
}

function reply(status: number, body: object): Relay {
  const headers = { "content-type": "application/json" };
  return { status, headers, body: Buffer.from(JSON.stringify(body)).toString("base64") };
}
