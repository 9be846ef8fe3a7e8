import type { Failure } from "../../core/errors.ts";
import { asObject, asString, parseObject } from "../../core/json/value.ts";
import type { Json, Relay } from "../../core/log/format.ts";

export const NOT_A_MESSAGE: Failure = {
  code: "upstream_invalid_response",
  message: "The upstream's reply is neither a stream nor a finished message.",
};

export const NOT_REBUILT: Failure = {
  code: "upstream_invalid_response",
  message:
    "The upstream streamed a block that the gateway cannot put together. Ask for a stream, or send x-throughline-bypass: true.",
};

/** The HTTP status that the API gives each type of error outside a stream. */
const STATUSES = new Map([
  ["invalid_request_error", 400],
  ["authentication_error", 401],
  ["billing_error", 402],
  ["permission_error", 403],
  ["not_found_error", 404],
  ["request_too_large", 413],
  ["rate_limit_error", 429],
  ["api_error", 500],
  ["timeout_error", 504],
  ["overloaded_error", 529],
]);

/** Whether the error is a rate limit or a server's fault, so that a retry may succeed. */
export function isTransient(event: Json): boolean {
  const status = statusOf(event) ?? 0;
  return status === 429 || status >= 500;
}

/** Turns an error event into an HTTP reply, for a client that does not stream. */
export function replyOf(event: Json): Relay {
  const headers = { "content-type": "application/json" };
  return { status: statusOf(event) ?? 500, headers, body: Buffer.from(event).toString("base64") };
}

function statusOf(event: Json): number | undefined {
  return STATUSES.get(errorIn(event, "").upstreamCode ?? "");
}

/** An error in Anthropic's shape, as a body or an event. */
export function errorIn(text: string, otherwise: string): Failure {
  const error = asObject(parseObject(text)?.error);
  return {
    code: "upstream_error",
    message: asString(error?.message) || otherwise,
    upstreamCode: asString(error?.type),
  };
}
