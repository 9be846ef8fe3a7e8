import { GatewayError } from "../../core/errors.ts";
import { unreachable } from "../../upstream/connections.ts";
import { endToEnd, forwardedHeaders } from "../../upstream/headers.ts";
import type { Exchange } from "./pass-through.ts";
import { splice, WEBSOCKET } from "./upgrades.ts";

const UNGUARDED = new GatewayError({
  code: "endpoint_not_allowed",
  message:
    "With service credentials, the gateway opens no WebSocket: it could not check what is sent in one.",
});

/** Passes the handshake through, and then the upstream's refusal or all that follows. */
export async function passWebSocket({
  request,
  response,
  upstream,
  caller,
  path,
  query,
}: Exchange): Promise<void> {
  const { auth, connections } = upstream;
  if (auth.guardsEndpoints) throw UNGUARDED;
  const headers = { ...forwardedHeaders(request.headers), ...(await auth.headersFor(caller.credential)) };
  await new Promise<void>((resolve, reject) => {
    connections.dispatch({ method: "GET", path: path + query, headers, upgrade: WEBSOCKET }, "pooled", {
      onRequestStart(controller) {
        response.on("close", () => controller.abort(new Error("The client left")));
        response.on("drain", () => controller.resume());
      },
      onRequestUpgrade: (_, __, received, socket) => resolve(splice(response, endToEnd(received), socket)),
      onResponseStart: (_, status, received) =>
        status >= 200 && response.writeHead(status, endToEnd(received)),
      onResponseData: (controller, chunk) => response.write(chunk) || controller.pause(),
      onResponseEnd: () => response.end(resolve),
      onResponseError: (_, error) => reject(unreachable(error)),
    });
  });
}
