/** HTTP between actors, with a connection for each request and no bytes but the bodies. */
import { channel } from "node:diagnostics_channel";
import { Pipe } from "./pipe.js";
import { Response } from "./response.js";
import { below, scheduler } from "./scheduler.js";

/** Node announces each request there, and the campaign's upstreams listen. */
const REQUESTS = channel("http.server.request.start");

export const network = {
  latency: 0,
  /** By URL. */
  servers: new Map(),
  /** By URL, a function that gives the URL of a server. */
  balancers: new Map(),
  open: new Set(),
  /** When connections to a replica were broken. */
  cuts: [],
};

export function resetNetwork(latency) {
  Object.assign(network, { latency, servers: new Map(), balancers: new Map(), open: new Set(), cuts: [] });
}

export const errorOf = (code) => Object.assign(new Error(code), { code });

/** Nothing if a connection would be refused. */
export function serverAt(origin) {
  const server = network.servers.get(network.balancers.get(origin)?.() ?? origin);
  return server.listening && !server.actor.dead ? server : undefined;
}

/** Breaks the connections of an actor that has died. */
export function disconnect(actor) {
  for (const connection of network.open) {
    if (connection.client === actor) connection.abort();
    else if (connection.server.actor === actor) connection.breakOff("ECONNRESET");
  }
}

/** `listener` has `onHead(status, headers)`, `onData(bytes)`, and `onClose(code)`, with no code if the reply was whole. */
export class Connection {
  client = scheduler.actor;
  sentAt = Date.now();
  /** Whether the server's writes get nowhere. */
  muted = false;
  /** Whether it is to break in the middle of the next read. */
  tears = false;
  #unread;

  constructor(server, request, listener) {
    this.listener = listener;
    this.server = server;
    this.up = new Pipe(this.client, this.server.actor, network);
    this.down = new Pipe(this.server.actor, this.client, network);
    network.open.add(this);
    this.up.send(() => {
      if (!this.server.listening) return this.breakOff("ECONNRESET");
      this.response = new Response(this, request);
      REQUESTS.publish({ request: this.response.req, response: this.response });
      this.server.emit("request", this.response.req, this.response);
    });
  }

  /** The client leaves. */
  abort() {
    this.listener = undefined;
    network.open.delete(this);
    this.up.sendSurely(() => this.response?.destroy());
  }

  head(status, headers) {
    if (!this.muted) this.down.send(() => this.listener?.onHead(status, headers));
  }

  /** Writes that follow each other closely are read as one. */
  data(bytes) {
    if (this.muted) return;
    if (this.#unread === undefined) {
      this.#unread = [];
      this.down.send(() => {
        const unread = this.#unread;
        this.#unread = undefined;
        this.#read(unread.length === 1 ? unread[0] : Buffer.concat(unread));
      });
    }
    this.#unread.push(bytes);
  }

  end() {
    if (!this.muted) this.down.send(() => this.#close());
  }

  breakOff(code) {
    this.down.sendSurely(() => this.#close(code));
  }

  #read(bytes) {
    this.listener?.onData(this.tears ? bytes.subarray(0, below(bytes.length + 1)) : bytes);
    if (!this.tears) return;
    network.cuts.push({ at: Date.now() });
    this.#close("ECONNRESET");
    this.abort();
  }

  #close(code) {
    const { listener } = this;
    this.listener = undefined;
    network.open.delete(this);
    listener?.onClose(code);
  }
}
