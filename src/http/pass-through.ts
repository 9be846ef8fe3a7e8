import type { IncomingMessage, ServerResponse } from "node:http";
import { PassThrough } from "node:stream";
import { pipeline } from "node:stream/promises";
import type { EdgeRequest } from "../envelope/headers.ts";
import { GatewayError } from "../errors.ts";
import type { Caller } from "../transport/auth.ts";
import { unreachable } from "../transport/connections.ts";
import { endToEnd, forwardedHeaders } from "../transport/headers.ts";
import type { Upstream } from "../transport/upstreams.ts";
import { labelForEdge } from "./envelope.ts";
import { hasBody } from "./server.ts";

/** A request as the handlers need it. */
export interface Exchange {
  request: IncomingMessage;
  response: ServerResponse;
  upstream: Upstream;
  caller: Caller;
  /** What goes before the path at this gateway, and not at the upstream. */
  mount: string;
  /** With dot segments resolved, so that it cannot climb out of the upstream's prefix. */
  path: string;
  /** Exactly as sent, `?` included. */
  query: string;
  edge?: EdgeRequest;
}

/** RFC 9110, 9.2.1. */
const SAFE_METHODS = ["GET", "HEAD", "OPTIONS"];

const MAY_HAVE_ARRIVED = new GatewayError({
  code: "outcome_unknown",
  message:
    "The connection to the pool broke, and the upstream may have had this request. It was not sent again.",
});

/** Streams a request to the upstream and its reply back, bytes unchanged. `body` is given if it was read already. */
export async function passThrough(exchange: Exchange, body?: Buffer): Promise<void> {
  const { request, response, caller, path, query, edge } = exchange;
  const { auth, connections } = exchange.upstream;
  const { method = "GET", headers: received } = request;
  if (edge?.resent && !SAFE_METHODS.includes(method)) throw MAY_HAVE_ARRIVED;
  const credential = await auth.headersFor(caller.credential);
  const left = new AbortController();
  response.on("close", () => left.abort());

  const headers = { ...auth.forwardable(forwardedHeaders(received)), ...credential };
  // undici destroys a body that it fails to send, and with the request would go the way to answer it.
  const streamed = hasBody(request) && !body ? request.pipe(new PassThrough()) : undefined;
  const reply = await connections
    .request({ method, path: path + query, headers, body: body ?? streamed }, left.signal)
    .catch((error) => {
      throw unreachable(error);
    });
  if (reply.statusCode === 401) auth.refused(credential);
  if (edge) labelForEdge(response, "passed");
  response.writeHead(reply.statusCode, endToEnd(reply.headers)).flushHeaders();
  // If either side breaks, the pipeline breaks the other: a short body never looks whole.
  await pipeline(reply.body, response).catch(() => {});
}
