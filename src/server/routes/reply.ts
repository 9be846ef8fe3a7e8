/** A run's reply on one client connection: when its status is sent, its heartbeats, and how it ends. */
import type { ServerResponse } from "node:http";
import type { Socket } from "node:net";
import type { Config } from "../../config/config.ts";
import type { Answer, Parts, ReplyForm } from "../../core/envelope/records.ts";
import type { HeaderMap } from "../../core/log/format.ts";
import { sendJson, sendReply, sendStatus } from "./json.ts";

/** Above what one read from the upstream can bring, so that only a slow client ever reaches it. */
const CONGESTED_BYTES = 1024 * 1024;

const PROXY_HEADERS = ["x-forwarded-for", "forwarded", "via", "x-real-ip", "x-envoy-expected-rq-timeout-ms"];

const STREAM_HEADERS = {
  "content-type": "text/event-stream; charset=utf-8",
  "cache-control": "no-cache, no-transform",
  "x-accel-buffering": "no",
};

export interface ReplyOptions extends ReplyForm {
  /** Where the client is to go on waiting, in place of an early 200. */
  waitAt?(): string | undefined;
  /** While the gateway could not mend a stall, its heartbeats would only keep the client from noticing one. */
  wouldHideStall?(): boolean;
  /** While the run may yet be withdrawn, the client must not be given the run's id. See `creation-race.ts`. */
  mayBeWithdrawn?(): boolean;
  onOpen?(): void;
  /** Asked before each write. If it returns a promise, that says whether the connection may go on. */
  confirm?(): Promise<boolean> | undefined;
}

export type Times = Pick<Config, "heartbeat" | "commitAfter" | "modelCommitAfter" | "idleTimeout">;

export function sendOn(response: ServerResponse, location: string): void {
  // An SDK whose HTTP client follows no redirects takes this for an error. Its retry then joins the run.
  const advice = { "x-should-retry": "true", "cache-control": "no-store" };
  response.writeHead(303, { location, ...advice, "content-length": 0 }).end();
}

export class ClientReply {
  readonly streams: boolean;
  committed = false;
  upstreamHeaders?: HeaderMap;
  private timer: NodeJS.Timeout;
  /** Set while a chunked reply is under way, so that `send` can write chunks straight to the socket. */
  private socket?: Socket;
  private readonly holdUntil: number;
  private wroteAt = 0;
  private opened = false;
  /** The writes that wait for `confirm`. */
  private unconfirmed?: { writes: Parts[]; bytes: number };
  private listener = () => {};

  constructor(
    private readonly response: ServerResponse,
    private readonly options: ReplyOptions,
    private readonly times: Times,
  ) {
    this.streams = options.streams;
    this.holdUntil = times.modelCommitAfter > times.commitAfter ? Date.now() + times.modelCommitAfter : 0;
    // Clients give up on a request without headers, and then send it again.
    this.timer = setTimeout(() => this.stopHolding(), times.commitAfter);
  }

  get closed(): boolean {
    return this.response.destroyed || this.response.writableEnded;
  }

  get congested(): boolean {
    return (this.socket ?? this.response).writableLength + (this.unconfirmed?.bytes ?? 0) > CONGESTED_BYTES;
  }

  onChange(listener: () => void): void {
    this.listener = listener;
    this.response.on("close", listener).req.socket.on("drain", listener);
  }

  open(): void {
    if (this.opened) return;
    this.opened = true;
    this.options.onOpen?.();
    if (this.streams && !this.committed) this.commit();
  }

  write({ parts }: { parts: Parts }): void {
    if (!this.unconfirmed) {
      const confirming = this.options.confirm?.();
      if (!confirming) {
        this.send(parts);
        return;
      }
      this.unconfirmed = { writes: [], bytes: 0 };
      void confirming.then((mayGoOn) => this.settleUnconfirmed(mayGoOn));
    }
    this.unconfirmed.writes.push(parts);
    for (const part of parts) this.unconfirmed.bytes += Buffer.byteLength(part);
  }

  private settleUnconfirmed(mayGoOn: boolean): void {
    const parts = this.unconfirmed?.writes.flat() ?? [];
    this.unconfirmed = undefined;
    if (mayGoOn) this.send(parts);
    else this.response.destroy();
    this.listener();
  }

  private send(parts: Parts): void {
    if (!this.committed) this.commit();
    this.wroteAt = Date.now();
    const { socket } = this;
    for (const part of parts) {
      // Node would make the chunk of four strings and gather them a tick later, for every event.
      if (socket && typeof part === "string") {
        socket.write(`${Buffer.byteLength(part).toString(16)}\r\n${part}\r\n`);
      } else this.response.write(part);
    }
  }

  end({ parts, breaks, ifCannotBreak, instead }: Answer): void {
    const { response, committed } = this;
    const last = parts.at(-1) ?? "";
    if (!committed && instead === "break") response.destroy();
    else if (!committed && typeof instead === "object") sendReply(response, instead);
    else if (!committed && !this.streams) sendJson(response, 200, last, this.upstreamHeaders);
    else {
      this.send(parts.slice(0, -1));
      if (!breaks) response.end(last);
      else if (ifCannotBreak && !response.chunkedEncoding) response.end(`${last}${ifCannotBreak}`);
      else response.write(last, () => response.destroy());
    }
    this.stop();
  }

  stop(): void {
    this.socket = undefined;
    clearTimeout(this.timer);
    this.response.off("close", this.listener).req.socket.off("drain", this.listener);
  }

  /** A proxy in between has a time-out of its own, which the client would not have met with no gateway. */
  private get waitsAsDirect(): boolean {
    const { headers } = this.response.req;
    return this.options.waitsForUpstream === true && !PROXY_HEADERS.some((name) => headers[name]);
  }

  private get mustKeepSilent(): boolean {
    return this.waitsAsDirect && (!this.opened || this.options.wouldHideStall?.() === true);
  }

  private stopHolding(): void {
    const { options, times } = this;
    const mustKeepSilent = this.mustKeepSilent || options.mayBeWithdrawn?.();
    const location = mustKeepSilent ? undefined : options.waitAt?.();
    const isEarly = this.waitsAsDirect && Date.now() < this.holdUntil;
    if (location !== undefined) sendOn(this.response, location);
    else if (mustKeepSilent || isEarly) this.timer = setTimeout(() => this.stopHolding(), times.heartbeat);
    else this.beat();
  }

  private commit(): void {
    this.committed = true;
    this.wroteAt = Date.now();
    const own = this.streams
      ? STREAM_HEADERS
      : { "content-type": "application/json", "x-accel-buffering": "no" };
    sendStatus(this.response, 200, { ...this.upstreamHeaders, ...own });
    if (this.response.chunkedEncoding) this.socket = this.response.socket ?? undefined;
    this.arm(this.times.heartbeat);
  }

  /** Checking the time here spares resetting a timer for every event. */
  private beat(): void {
    const quietFor = Date.now() - this.wroteAt;
    const due = quietFor >= this.times.heartbeat;
    // A client that has stopped reading without closing would otherwise stay for ever.
    if (this.congested && quietFor > this.times.idleTimeout) this.response.destroy();
    if (due && !this.congested && !(this.streams && this.mustKeepSilent)) this.send([this.options.heartbeat]);
    this.arm(this.times.heartbeat - (due ? 0 : quietFor));
  }

  private arm(delay: number): void {
    clearTimeout(this.timer);
    this.timer = setTimeout(() => this.beat(), delay);
  }
}
