import { EventEmitter } from "node:events";
import type { IncomingMessage, ServerResponse } from "node:http";
import { PassThrough, type Readable } from "node:stream";
import { finished } from "node:stream/promises";
import type { EdgeRequest } from "../../core/envelope/headers.ts";
import { GatewayError } from "../../core/errors.ts";
import type { HeaderMap } from "../../core/log/format.ts";
import type { Caller } from "../../upstream/auth.ts";
import { unreachable } from "../../upstream/connections.ts";
import { endToEnd, exposingOwnHeaders, forwardedHeaders, UNPROTECTED } from "../../upstream/headers.ts";
import type { Api } from "../../upstream/routes.ts";
import type { Upstream } from "../../upstream/upstreams.ts";
import { labelForEdge } from "./envelope.ts";
import { sendStatus } from "./json.ts";
import { hasBody } from "./server.ts";
import { splice, WEBSOCKET } from "./upgrades.ts";

/** A request as the handlers need it. */
export interface Exchange {
  request: IncomingMessage;
  response: ServerResponse;
  upstream: Upstream;
  /** The protocol that the path belongs to. */
  api: Api;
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

/** Called before a reply is forwarded. A returned function gets each chunk, and `undefined` at the end. */
export type Watcher = (status: number, headers: HeaderMap) => Promise<((chunk?: Buffer) => void) | undefined>;

/** The upstream took the connection, and broke it. */
const BROKEN = ["UND_ERR_SOCKET", "ECONNRESET", "EPIPE"];

/** Streams a request to the upstream and its reply back, unchanged. Give `body` if any of it was read. */
export async function passThrough(
  exchange: Exchange,
  body?: Buffer | Readable,
  watcher?: Watcher,
): Promise<void> {
  const { request, response, caller, path, query, edge } = exchange;
  const { auth, connections } = exchange.upstream;
  const { isModelApi } = exchange.api.protocol;
  const { method = "GET", headers: received } = request;
  if (edge?.resent && !SAFE_METHODS.includes(method)) throw MAY_HAVE_ARRIVED;
  const credential = await auth.headersFor(caller.credential);
  if (response.destroyed) return;
  // undici takes an emitter for a signal, and an `AbortController` would cost a tenth of the whole request.
  const left = new EventEmitter();
  response.on("close", () => left.emit("abort"));

  const plain = watcher && { "accept-encoding": "identity" };
  const headers = { ...auth.forwardable(forwardedHeaders(received)), ...plain, ...credential };
  // undici destroys a body that it fails to send. Destroying the request itself would close the client's
  // connection.
  const streamed = hasBody(request) && !body ? request.pipe(new PassThrough()) : undefined;
  // A model's client has its own time limit, and its leaving ends the request.
  const idleLimits = isModelApi ? { status: 0, body: 0 } : undefined;
  const reply = await connections
    .request({ method, path: path + query, headers, body: body ?? streamed, idleLimits }, left)
    .catch((error) => {
      // An edge would take a broken connection for the pool's own.
      if (isModelApi && !edge && BROKEN.includes(error.code)) response.destroy();
      throw unreachable(error);
    });
  if (reply.statusCode === 401) auth.refused(credential);
  const passed = endToEnd(reply.headers);
  const replyHeaders = response.hasHeader(UNPROTECTED) ? exposingOwnHeaders(passed, UNPROTECTED) : passed;
  // A body that breaks while the watcher is asked has no listener yet to hear of that.
  reply.body.on("error", () => {});
  const watch = watcher && (await watcher(reply.statusCode, replyHeaders));
  if (edge) labelForEdge(response, "passed");
  if (watch) reply.body.on("data", watch).on("end", watch);
  reply.body.pipe(response);
  sendStatus(response, reply.statusCode, replyHeaders);
  // A body that breaks also breaks the client's connection, so that it never looks whole.
  await finished(reply.body).catch(() => response.destroy());
}

const NO_WEBSOCKETS = new GatewayError({
  code: "endpoint_not_allowed",
  message:
    "With service credentials, the gateway opens no WebSocket: it could not check what is sent in one.",
});

/** Forwards a WebSocket handshake. Joins the two sockets if the upstream agrees, or else relays its reply. */
export async function passWebSocket(exchange: Exchange): Promise<void> {
  const { request, response, upstream, caller, path, query } = exchange;
  const { auth, connections } = upstream;
  if (auth.guardsEndpoints) throw NO_WEBSOCKETS;
  const headers = { ...forwardedHeaders(request.headers), ...(await auth.headersFor(caller.credential)) };
  await new Promise<void>((resolve, reject) => {
    connections.dispatch({ method: "GET", path: path + query, headers, upgrade: WEBSOCKET }, "pooled", {
      onRequestStart(controller) {
        response.on("close", () => controller.abort(new Error("The client left")));
        response.on("drain", () => controller.resume());
      },
      onRequestUpgrade: (_controller, _status, received, socket) =>
        resolve(splice(response, endToEnd(received), socket)),
      onResponseStart: (_, status, received) =>
        status >= 200 && response.writeHead(status, endToEnd(received)),
      onResponseData: (controller, chunk) => response.write(chunk) || controller.pause(),
      onResponseEnd: () => response.end(resolve),
      onResponseError: (_, error) => reject(unreachable(error)),
    });
  });
}
