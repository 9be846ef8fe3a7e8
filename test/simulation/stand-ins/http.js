/** Stands in for `node:http` and `@hono/node-server`. */
import { EventEmitter } from "node:events";
import { network } from "../network.js";
import { scheduler } from "../scheduler.js";
import { ClientRequest } from "./client-request.js";

class Server extends EventEmitter {
  actor = scheduler.actor;
  listening = false;

  listen({ host }) {
    this.address = () => ({ address: host, port });
    const port = 1000 + network.servers.size;
    network.servers.set(`http://${host}:${port}`, this);
    this.listening = true;
    queueMicrotask(() => this.emit("listening"));
    return this;
  }

  close() {
    this.listening = false;
    return this;
  }

  closeAllConnections() {
    for (const { server, response } of network.open) if (server === this) response?.destroy();
  }
}

export function createServer(_, handle) {
  return new Server().on("request", handle);
}

export function getRequestListener(fetch) {
  return (incoming, outgoing) =>
    fetch({ method: incoming.method, url: `http://gateway${incoming.url}` }, { incoming, outgoing });
}

export function request(url, options, onResponse) {
  const outgoing = new ClientRequest(url, options);
  return onResponse ? outgoing.once("response", onResponse) : outgoing;
}

export class Agent {
  destroy() {}
}
