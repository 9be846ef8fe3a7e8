/** As much of Node's HTTP client as an edge and the campaign's clients use. */
import { EventEmitter } from "node:events";
import { Readable } from "node:stream";
import { Connection, errorOf, serverAt } from "../network.js";

export class ClientRequest extends EventEmitter {
  reusedSocket = false;
  #body = "";
  #ended = false;
  #destroyed = false;
  #connection;
  #reply;
  #idleTimer;

  constructor(url, { method, path, headers, timeout }) {
    super();
    const { origin, pathname, search } = new URL(url);
    this.origin = origin;
    this.head = { method, path: path ?? pathname + search, headers: { ...headers } };
    this.timeout = timeout;
  }

  write(chunk) {
    this.#body += chunk;
  }

  end(chunk = "") {
    if (!this.#ended) setImmediate(() => this.#connect(this.#body + chunk));
    this.#ended = true;
    return this;
  }

  setTimeout(timeout) {
    this.timeout = timeout;
    clearTimeout(this.#idleTimer);
    if (timeout > 0 && !this.#destroyed) this.#idleTimer = setTimeout(() => this.emit("timeout"), timeout);
  }

  destroy(error = errorOf("ECONNRESET")) {
    if (this.#destroyed) return;
    this.#stop();
    this.#connection?.abort();
    if (this.#reply) this.#reply.destroy(error);
    else process.nextTick(() => this.emit("error", error));
  }

  #stop() {
    this.#destroyed = true;
    clearTimeout(this.#idleTimer);
  }

  #connect(body) {
    if (this.#destroyed) return;
    const server = serverAt(this.origin);
    if (!server) return this.destroy(errorOf("ECONNREFUSED"));
    const socket = new EventEmitter();
    this.emit("socket", socket);
    socket.emit("connect");
    this.setTimeout(this.timeout);
    this.#connection = new Connection(
      server,
      { ...this.head, body },
      {
        onHead: (statusCode, headers) => {
          const stream = new Readable({ read() {} }).on("error", () => {}).on("close", () => this.destroy());
          this.#reply = Object.assign(stream, { statusCode, headers, complete: false });
          this.emit("response", this.#reply);
        },
        onData: (bytes) => {
          this.setTimeout(this.timeout);
          this.#reply.push(bytes);
        },
        onClose: (code) => {
          if (code) return this.destroy(errorOf(code));
          this.#stop();
          this.#reply.complete = true;
          this.#reply.push(null);
        },
      },
    );
  }
}
