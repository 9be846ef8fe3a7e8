/** HTTP between actors, with a connection for each request and no bytes but the bodies. */
import { Pipe } from "./pipe.js";
import { Response } from "./response.js";
import { scheduler } from "./scheduler.js";

export const network = {
  latency: 0,
  /** By URL. */
  servers: new Map(),
  open: new Set(),
};

export function resetNetwork(latency) {
  Object.assign(network, { latency, servers: new Map(), open: new Set() });
}

/** Breaks the connections of an actor that has died. */
export function disconnect(actor) {
  for (const connection of network.open) {
    if (connection.client === actor) connection.abort();
    else if (connection.server.actor === actor) connection.breakOff("ECONNRESET");
  }
}

/** `listener` has `onHead(status, headers)`, `onData(text)`, and `onClose(code)`, with no code if the reply was whole. */
export class Connection {
  client = scheduler.actor;
  sentAt = Date.now();
  /** Whether the server's writes get nowhere. */
  muted = false;
  #unread;

  constructor(origin, request, listener) {
    this.listener = listener;
    this.server = network.servers.get(origin);
    this.up = new Pipe(this.client, this.server.actor, network);
    this.down = new Pipe(this.server.actor, this.client, network);
    if (!this.server.listening || this.server.actor.dead) {
      this.breakOff("ECONNREFUSED");
      return;
    }
    network.open.add(this);
    this.up.send(() => {
      if (!this.server.listening) return this.breakOff("ECONNRESET");
      this.response = new Response(this, request);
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
  data(text) {
    if (this.muted) return;
    if (this.#unread === undefined) {
      this.#unread = "";
      this.down.send(() => {
        const unread = this.#unread;
        this.#unread = undefined;
        this.listener?.onData(unread);
      });
    }
    this.#unread += text;
  }

  end() {
    if (!this.muted) this.down.send(() => this.#close());
  }

  breakOff(code) {
    this.down.sendSurely(() => this.#close(code));
  }

  #close(code) {
    const { listener } = this;
    this.listener = undefined;
    network.open.delete(this);
    listener?.onClose(code);
  }
}
