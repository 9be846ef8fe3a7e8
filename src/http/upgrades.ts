/** A request for a WebSocket, which is served like any other until its upstream agrees. */
import { IncomingMessage, type Server, ServerResponse } from "node:http";
import type { Socket } from "node:net";
import { type Duplex, pipeline } from "node:stream";
import type { HeaderMap } from "../log/format.ts";

export const WEBSOCKET = "websocket";

/**
 * A server that listens for upgrades is handed every request that offers one, without its body. Java's
 * client offers `h2c` with each POST, so all but a WebSocket must go on counting as plain requests.
 */
export class Incoming extends IncomingMessage {
  declare private offered?: boolean;

  get upgrade(): boolean {
    return (
      this.offered === true && this.method === "GET" && this.headers.upgrade?.toLowerCase() === WEBSOCKET
    );
  }

  set upgrade(offered: boolean) {
    this.offered = offered;
  }
}

export function wantsWebSocket(request: IncomingMessage): boolean {
  return request instanceof Incoming && request.upgrade;
}

/** The server forgets such a socket, so it is also put in `sockets`. */
export function serveUpgrades(server: Server, sockets: Set<Duplex>): void {
  server.on("upgrade", (request: IncomingMessage, socket: Socket, head: Buffer) => {
    sockets.add(socket.on("error", () => {}).on("close", () => sockets.delete(socket)));
    socket.unshift(head);
    const response = Object.assign(new ServerResponse(request), { shouldKeepAlive: false });
    response.on("finish", () => socket.destroySoon()).assignSocket(socket);
    server.emit("request", request, response);
  });
}

/** From here on the two sockets are one. */
export function splice(response: ServerResponse, headers: HeaderMap, other: Duplex): void {
  const { socket } = response.req;
  response.writeHead(101, { ...headers, connection: "upgrade", upgrade: WEBSOCKET }).flushHeaders();
  pipeline(socket, other, socket, () => other.destroy());
}
