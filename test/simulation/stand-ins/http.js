/** Stands in for `node:http` and `@hono/node-server`. */
import { EventEmitter } from "node:events";
import { RESPONSE_ALREADY_SENT } from "@hono/node-server/utils/response";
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
  return async (incoming, outgoing) => {
    const asked = { method: incoming.method, url: `http://gateway${incoming.url}` };
    const reply = await fetch(asked, { incoming, outgoing });
    if (reply === RESPONSE_ALREADY_SENT) return;
    if (reply.body)
      throw new Error(`A reply of ${reply.status} has a web stream, which is read in real time`);
    outgoing.writeHead(reply.status, Object.fromEntries(reply.headers)).end();
  };
}

export function request(url, options, onResponse) {
  const outgoing = new ClientRequest(url, options);
  return onResponse ? outgoing.once("response", onResponse) : outgoing;
}

export { IncomingMessage, ServerResponse } from "node:http";

export class Agent {
  destroy() {}
}
