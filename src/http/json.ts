import type { ServerResponse } from "node:http";
import { errorBody, type Failure, isRetryable, STATUS_OF } from "../errors.ts";
import type { HeaderMap } from "../run/spec.ts";

export function sendJson(
  response: ServerResponse,
  status: number,
  json: string,
  headers: HeaderMap = {},
): void {
  const length = Buffer.byteLength(json);
  response
    .writeHead(status, { ...headers, "content-type": "application/json", "content-length": length })
    .end(json);
}

export function sendError(
  response: ServerResponse,
  failure: Failure,
  status: number = STATUS_OF[failure.code],
): void {
  const advice: HeaderMap = isRetryable(status) ? { "retry-after": "1" } : { "x-should-retry": "false" };
  sendJson(response, status, JSON.stringify(errorBody(failure)), advice);
}
