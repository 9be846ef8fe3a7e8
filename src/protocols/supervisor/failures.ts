/** The ways in which an endpoint's answer can be of no use, in the words that the client gets. */
import type { Failure } from "../../core/errors.ts";

export const NOT_A_RESPONSE: Failure = {
  code: "upstream_invalid_response",
  message: "The upstream answered with neither an event stream nor a response object.",
};

export const NOT_ASSEMBLED: Failure = {
  code: "upstream_invalid_response",
  message:
    "The upstream's events hold content that a response object cannot. Stream them in the upstream dialect, or send x-throughline-bypass.",
};

export const NOT_FINAL: Failure = {
  code: "upstream_invalid_response",
  message: "The upstream answered with a response that it had not finished.",
};

export function endedOnUnknown(event: string): Failure {
  const message = `The upstream's stream ended in mid-answer, on an event of no known form: ${event}`;
  return { code: "upstream_invalid_response", message };
}
