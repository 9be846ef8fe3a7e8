/**
 * ioredis listens for one error on a socket. A TLS socket can have two, such as a write after its end
 * and then the server's alert, and the second would end the process. Some sockets belong to clients
 * that ioredis makes for itself, so the connectors' common base is the one place that sees them all.
 * That class is internal, which is one reason why package.json holds ioredis to one minor version.
 */
import type { Socket } from "node:net";
import { AbstractConnector } from "ioredis";

const sockets = new WeakMap<object, Socket | undefined>();

Object.defineProperty(AbstractConnector.prototype, "stream", {
  configurable: true,
  get(this: object) {
    return sockets.get(this);
  },
  set(this: object, socket: Socket | undefined) {
    sockets.set(
      this,
      socket?.on("error", () => {}),
    );
  },
});
