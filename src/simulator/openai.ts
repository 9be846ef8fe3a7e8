/** What all of OpenAI's APIs have in common: ids, reply headers and the shape of an error. */
import type { Refusal } from "./model-api.ts";

let ids = 0;

/** Ids have one length, so that a byte offset means the same in every response. */
export function newId(prefix: string): string {
  return `${prefix}_${(ids++).toString(36).padStart(4, "0")}`;
}

export const headers = () => ({
  "x-request-id": newId("req"),
  "x-ratelimit-limit-requests": "1000",
  "x-ratelimit-remaining-requests": "999",
  "x-ratelimit-limit-tokens": "2000000",
  "x-ratelimit-remaining-tokens": "1999000",
});

export const errorBody = ({ status, message, param, code }: Refusal) => ({
  error: { message, type: status >= 500 ? "server_error" : "invalid_request_error", param, code },
});
