/** A request for a WebSocket, which is served like any other until its upstream agrees. */
import { IncomingMessage, type Server, ServerResponse } from "node:http";
import type { Socket } from "node:net";
import { type Duplex, pipeline } from "node:stream";
import type { HeaderMap } from "../../core/log/format.ts";

export const WEBSOCKET = "websocket";
const SWITCHING = 101;

/**
 * A server that listens for upgrades is handed every request that offers one, without its body. Java's
 * client offers `h2c` with each POST, so all but a WebSocket must go on counting as plain requests.
 */
export class Incoming extends IncomingMessage {
  declare private offered?: boolean;

  get upgrade(): boolean {
    // Nothing listens for a CONNECT, so the server hangs up on it.
    if (this.method === "CONNECT") return true;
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
    try {
      response.on("finish", () => socket.destroySoon()).assignSocket(socket);
    } catch {
      // It was pipelined behind a request whose reply still has the socket.
      return socket.destroy();
    }
    // The server no longer does these two for a socket that it has forgotten.
    socket.on("drain", () => response.emit("drain"));
    socket.on("end", () => response.statusCode === SWITCHING || socket.destroy());
    server.emit("request", request, response);
  });
}

/** From here on the two sockets are one. */
export function splice(response: ServerResponse, headers: HeaderMap, other: Duplex): void {
  const { socket } = response.req;
  response.writeHead(SWITCHING, { ...headers, connection: "upgrade", upgrade: WEBSOCKET }).flushHeaders();
  pipeline(socket, other, socket, () => other.destroy());
}
