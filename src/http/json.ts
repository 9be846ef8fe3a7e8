import type { ServerResponse } from "node:http";
import { isRetryable } from "../errors.ts";
import type { HeaderMap } from "../log/format.ts";

export function sendJson(
  response: ServerResponse,
  status: number,
  json: string | Buffer,
  headers: HeaderMap = {},
): void {
  // As bytes, what waits for a slow client lies outside the heap.
  const body = typeof json === "string" ? Buffer.from(json) : json;
  response
    .writeHead(status, { ...headers, "content-type": "application/json", "content-length": body.length })
    .end(body);
}

export function sendError(response: ServerResponse, body: object, status: number): void {
  const advice: HeaderMap = isRetryable(status) ? { "retry-after": "1" } : { "x-should-retry": "false" };
  sendJson(response, status, JSON.stringify(body), advice);
}
