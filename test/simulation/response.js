import { EventEmitter } from "node:events";

class Request extends EventEmitter {
  socket = new EventEmitter();
  #piped = false;
  #paused = false;

  constructor({ method, path, headers, body = "" }) {
    super();
    this.method = method;
    this.url = path;
    this.headers = { ...headers };
    this.body = Buffer.from(body);
  }

  /** Like Node's, it begins to flow a moment after somebody listens. */
  on(event, listener) {
    if (event === "data") queueMicrotask(() => this.#flow());
    return super.on(event, listener);
  }

  #flow() {
    if (this.#paused) return;
    this.emit("data", this.body);
    this.emit("end");
  }

  setTimeout() {
    return this;
  }

  pause() {
    this.#paused = true;
    return this;
  }

  pipe(target) {
    if (!this.#piped) this.emit("data", this.body);
    target.end(this.#piped ? "" : this.body);
    this.#piped = true;
  }

  unpipe() {
    return this;
  }
}

/** As much of Node's `ServerResponse` as the gateway and the stand-in upstreams use. */
export class Response extends EventEmitter {
  statusCode = 200;
  chunkedEncoding = true;
  headersSent = false;
  destroyed = false;
  closed = false;
  writable = true;
  writableEnded = false;
  writableFinished = false;
  writableLength = 0;
  #headers = {};

  constructor(connection, request) {
    super();
    this.connection = connection;
    this.req = new Request(request);
  }

  hasHeader(name) {
    return name in this.#headers;
  }

  setHeader(name, value) {
    this.#headers[name] = value;
    return this;
  }

  getHeader(name) {
    return this.#headers[name];
  }

  removeHeader(name) {
    delete this.#headers[name];
  }

  getHeaders() {
    return this.#headers;
  }

  writeHead(status, headers) {
    if (this.headersSent) throw new Error("The headers were sent twice");
    this.headersSent = true;
    this.statusCode = status;
    if (!this.destroyed) this.connection.head(status, { ...this.#headers, ...headers });
    return this;
  }

  flushHeaders() {}

  write(chunk, written) {
    if (!this.destroyed) this.connection.data(typeof chunk === "string" ? Buffer.from(chunk) : chunk);
    if (written) queueMicrotask(written);
    return true;
  }

  end(chunk) {
    if (this.destroyed || this.writableEnded) return this;
    if (chunk) this.write(chunk);
    this.writableEnded = true;
    this.connection.end();
    setImmediate(() => {
      if (this.destroyed) return;
      this.writableFinished = true;
      this.emit("finish");
      this.#close();
    });
    return this;
  }

  destroy() {
    if (this.destroyed) return;
    this.destroyed = true;
    this.req.socket.destroyed = true;
    this.connection.breakOff("ECONNRESET");
    setImmediate(() => this.#close());
  }

  #close() {
    this.destroyed = true;
    this.closed = true;
    this.emit("close");
  }
}
