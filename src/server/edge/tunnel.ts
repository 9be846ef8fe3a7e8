import type { ServerResponse } from "node:http";
import { pipeline } from "node:stream";
import { EDGE } from "../../core/envelope/headers.ts";
import { withoutHopByHop } from "../../upstream/headers.ts";
import { sendReply } from "../routes/json.ts";
import { splice, WEBSOCKET } from "../routes/upgrades.ts";
import { type Pool, poolUnreachable } from "./pool.ts";

/** Relays a WebSocket to the pool. It cannot be resumed, so it gets one attempt and ends with its replica. */
export function tunnel(pool: Pool, response: ServerResponse, path: string, silence: number): void {
  const { req: request } = response;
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
      if (!response.headersSent) sendReply(response, poolUnreachable(code, false));
    })
    .end();
  response.on("close", () => attempt.destroy());
}
