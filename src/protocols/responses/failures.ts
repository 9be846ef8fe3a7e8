import type { Failure } from "../../core/errors.ts";

export const NOT_A_RESPONSE: Failure = {
  code: "upstream_invalid_response",
  message: "The upstream's reply is neither a stream nor a response with a status.",
};

export const OUTPUT_MISSING: Failure = {
  code: "upstream_invalid_response",
  message: "The upstream calls the response completed, but does not have the rest of its output.",
};

export const OUTPUT_DIFFERS: Failure = {
  code: "upstream_interrupted",
  message: "The stream broke, and the stored response does not go on from the events that it had brought.",
};

export const NOT_KEPT: Failure = {
  code: "upstream_interrupted",
  message: "The stream broke, and the upstream has not kept the response in the background.",
};

export const UNKNOWN_STATUS: Failure = {
  code: "upstream_invalid_response",
  message: "The response has ended upstream with a status that the gateway does not know.",
};

export const CANCELLED_UPSTREAM: Failure = {
  code: "run_cancelled",
  message: "The response was cancelled upstream.",
  cancelledBy: "upstream",
};

export function createLost(stop: string): Failure {
  const message = `The upstream's reply was lost (${stop}) before it named the response, which may be running. The request was not repeated.`;
  return { code: "outcome_unknown", message };
}

/** A reason goes into logs and metrics, so it must be a word that the gateway knows. */
export function incompleteReasonOf(reason = ""): string {
  return ["max_output_tokens", "max_tool_calls", "content_filter"].includes(reason) ? reason : "other";
}
