import type { IncomingMessage, ServerResponse } from "node:http";
import { pipeline } from "node:stream";
import { EDGE } from "../../core/envelope/headers.ts";
import { errorBody } from "../../core/errors.ts";
import { withoutHopByHop } from "../../upstream/headers.ts";
import { errorReply, sendReply } from "../routes/json.ts";
import { splice, WEBSOCKET } from "../routes/upgrades.ts";
import type { Pool } from "./pool.ts";

/** A WebSocket has no position to come back to, so it gets one attempt, and breaks with its replica. */
export function tunnel(
  pool: Pool,
  request: IncomingMessage,
  response: ServerResponse,
  path: string,
  silence: number,
): void {
  const headers = { ...withoutHopByHop(request.headers, [EDGE]), connection: "upgrade", upgrade: WEBSOCKET };
  const attempt = pool
    .request({ method: "GET", path, headers, silence }, () => {})
    .on("upgrade", (reply, socket, head) => {
      socket.setTimeout(0).unshift(head);
      splice(response, withoutHopByHop(reply.headers), socket);
    })
    .on("response", (reply) => {
      pipeline(reply, response.writeHead(reply.statusCode ?? 502, withoutHopByHop(reply.headers)), () => {});
    })
    .on("error", ({ code }: NodeJS.ErrnoException) => {
      const message = `The edge could not reach the pool (${code}).`;
      if (!response.headersSent)
        sendReply(response, errorReply(errorBody({ code: "pool_unreachable", message }), 502));
    })
    .end();
  response.on("close", () => attempt.destroy());
}
