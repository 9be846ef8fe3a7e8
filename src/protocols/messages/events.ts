/** The event names, options and error shape that this protocol's legs and view share. */
import { type Failure, STATUS_OF } from "../../core/errors.ts";
import type { HoldLevel } from "../mending/hold.ts";

export const MESSAGE_START = "message_start";
export const MESSAGE_DELTA = "message_delta";
export const MESSAGE_STOP = "message_stop";
export const BLOCK_START = "content_block_start";
export const BLOCK_DELTA = "content_block_delta";
export const BLOCK_STOP = "content_block_stop";

/** Stored in `RunSpec.options`. */
export type Options = {
  /** Whether the client asked for a stream. If not, it has seen nothing, and blocks can be taken back. */
  streams: boolean;
  /** Runs of earlier releases have none, and hold as little as can be. */
  hold?: HoldLevel;
  /** The path is a hosted agent's, which may do anything, so a request that broke is never sent again. */
  hosted?: true;
};

const ERROR_TYPES: Record<number, string> = {
  401: "authentication_error",
  403: "permission_error",
  404: "not_found_error",
  413: "request_too_large",
  422: "invalid_request_error",
  429: "rate_limit_error",
  503: "overloaded_error",
};

const CLIENTS_FAULT = ["invalid_request", "request_too_deep"];

/** Anthropic's shape, as a body or as an event. `code` is the gateway's own. */
export function errorBody({ code, message, upstreamCode }: Failure) {
  const own = CLIENTS_FAULT.includes(code) ? "invalid_request_error" : ERROR_TYPES[STATUS_OF[code]];
  return { type: "error", error: { type: upstreamCode ?? own ?? "api_error", message, code } };
}
