/** A run's reply on one client connection: when its status is sent, its heartbeats, and how it ends. */
import type { ServerResponse } from "node:http";
import type { Config } from "../config/config.ts";
import { type Failure, STATUS_OF } from "../errors.ts";
import type { HeaderMap } from "../log/format.ts";
import type { View } from "../log/view.ts";
import type { Outcome, Sink } from "../readers/reader.ts";
import { FrameList } from "../sse/frame-list.ts";
import { corkForThisTurn } from "./corking.ts";
import { sendError, sendJson } from "./json.ts";

/** Above what one read from the upstream can bring, so that only a slow client ever reaches it. */
const CONGESTED_BYTES = 1024 * 1024;

const STREAM_HEADERS = {
  "content-type": "text/event-stream; charset=utf-8",
  "cache-control": "no-cache, no-transform",
  "x-accel-buffering": "no",
};

export class Reply implements Sink {
  committed = false;
  upstreamHeaders?: HeaderMap;
  private timer: NodeJS.Timeout;
  private wroteAt = 0;
  private listener = () => {};

  constructor(
    private readonly response: ServerResponse,
    readonly streams: boolean,
    private readonly view: View,
    private readonly errorBody: (failure: Failure) => object,
    private readonly config: Pick<Config, "heartbeat" | "commitAfter" | "idleTimeout">,
  ) {
    // Clients give up on a request without headers, and then send it again.
    this.timer = setTimeout(() => this.beat(), config.commitAfter);
  }

  get closed(): boolean {
    return this.response.destroyed;
  }

  get congested(): boolean {
    return this.response.writableLength > CONGESTED_BYTES;
  }

  onChange(listener: () => void): void {
    this.listener = listener;
    this.response.on("close", listener).req.socket.on("drain", listener);
  }

  open(): void {
    if (this.streams && !this.committed) this.commit();
  }

  write({ parts }: Pick<FrameList, "parts">): void {
    if (!this.committed) this.commit();
    this.wroteAt = Date.now();
    const { socket, chunkedEncoding } = this.response;
    for (const part of parts) {
      // Node would make the chunk of four strings and gather them a tick later, for every event.
      if (socket && chunkedEncoding && typeof part === "string") {
        corkForThisTurn(socket);
        socket.write(`${Buffer.byteLength(part).toString(16)}\r\n${part}\r\n`);
      } else this.response.write(part);
    }
  }

  /** Whether only breaking the connection can tell the client of this ending. */
  breaksOn({ ending }: Outcome): boolean {
    return this.committed && !this.streams && ending.failure !== undefined && ending.relay?.status !== 200;
  }

  finish({ rest, ending }: Outcome): void {
    const { response, committed, streams } = this;
    const { relay, failure } = ending;
    if (relay && !committed) {
      const body = Buffer.from(relay.body, "base64");
      response.writeHead(relay.status, { ...relay.headers, "content-length": body.length }).end(body);
    } else if (failure && !committed && !(streams && ending.opened)) {
      // A client would retry a 5xx, and so repeat the work.
      sendError(response, this.errorBody(failure), ending.worked ? 400 : STATUS_OF[failure.code]);
    } else if (streams) this.endStream(rest);
    else if (relay?.status === 200) response.end(Buffer.from(relay.body, "base64"));
    else if (failure) this.breakOff(failure);
    else if (committed) response.end(rest.parts[0]);
    else sendJson(response, 200, rest.parts[0] ?? "", this.upstreamHeaders);
  }

  /** This connection cannot have the rest of the run, which may well go on. */
  giveUp(failure: Failure): void {
    if (this.committed && this.streams) this.endStream(new FrameList().add(this.view.errorFrame(failure)));
    else if (this.committed || failure.code === "gateway_restarting") this.breakOff(failure);
    else sendError(this.response, this.errorBody(failure), 400);
  }

  stop(): void {
    clearTimeout(this.timer);
    this.response.off("close", this.listener).req.socket.off("drain", this.listener);
  }

  private commit(): void {
    this.committed = true;
    this.wroteAt = Date.now();
    const own = this.streams
      ? STREAM_HEADERS
      : { "content-type": "application/json", "x-accel-buffering": "no" };
    this.response.writeHead(200, { ...this.upstreamHeaders, ...own }).flushHeaders();
    this.arm(this.config.heartbeat);
  }

  /** Checking the time here spares resetting a timer for every event. */
  private beat(): void {
    const quietFor = Date.now() - this.wroteAt;
    const due = quietFor >= this.config.heartbeat;
    // A client that has stopped reading without closing would otherwise stay for ever.
    if (this.congested && quietFor > this.config.idleTimeout) this.response.destroy();
    if (due && !this.congested) this.write({ parts: [this.streams ? this.view.heartbeat : " "] });
    this.arm(this.config.heartbeat - (due ? 0 : quietFor));
  }

  private arm(delay: number): void {
    clearTimeout(this.timer);
    this.timer = setTimeout(() => this.beat(), delay);
  }

  private endStream(frames: FrameList): void {
    const { parts } = new FrameList().addAll(frames).add(this.view.lastFrame);
    this.write({ parts: parts.slice(0, -1) });
    this.response.end(parts.at(-1));
  }

  /** After a 200, a broken connection is the only signal that every client notices. */
  private breakOff(failure: Failure): void {
    const { response } = this;
    if (this.committed) response.write(JSON.stringify(this.errorBody(failure)), () => response.destroy());
    else response.destroy();
  }
}
