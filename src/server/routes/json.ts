import type { ServerResponse } from "node:http";
import { isRetryable } from "../../core/errors.ts";
import type { HeaderMap, Relay } from "../../core/log/format.ts";

/** Sends the status at once, but in one packet with whatever else is written in this tick. */
export function sendStatus(response: ServerResponse, status: number, headers: HeaderMap): void {
  const { socket } = response;
  socket?.cork();
  process.nextTick(() => socket?.uncork());
  response.writeHead(status, headers).flushHeaders();
}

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

export function errorReply(body: object, status: number): Relay {
  // An upstream that cannot be reached names no time to wait, and a client's own back-off starts below a second.
  const wait: HeaderMap = status === 502 ? {} : { "retry-after": "1" };
  const advice: HeaderMap = isRetryable(status) ? wait : { "x-should-retry": "false" };
  const headers = { ...advice, "content-type": "application/json" };
  return { status, headers, body: Buffer.from(JSON.stringify(body)).toString("base64") };
}

export function sendReply(response: ServerResponse, { status, headers, body }: Relay): void {
  const bytes = Buffer.from(body, "base64");
  response.writeHead(status, { ...headers, "content-length": bytes.length }).end(bytes);
}
