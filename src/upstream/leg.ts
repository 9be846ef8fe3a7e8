/** One leg on the wire. Bytes go from the socket to the listener with no promise or stream between. */
import type { IncomingHttpHeaders } from "node:http";
import type { Dispatcher } from "undici";
import type { Failure } from "../errors.ts";
import type { HeaderMap, Reply } from "../run/spec.ts";
import { FrameParser } from "../sse/frames.ts";
import { endToEnd } from "./headers.ts";

export type LegOutcome =
  /** The stream stopped. */
  | { kind: "stopped"; how: "body_ended" | "reset" | "silence" }
  /** The answer was not a stream. */
  | { kind: "reply"; reply: Reply; requestId?: string }
  | { kind: "unsent"; error: Error }
  | { kind: "unreadable"; failure: Failure };

export interface LegListener {
  /** The last moment at which aborting keeps the request from leaving. */
  onConnected?(): void;
  onStream(headers: HeaderMap, requestId: string | undefined): void;
  onFrame(data: string, name: string | undefined): void;
  /** All that one read brought, headers or frames, has been told. */
  onRead(): void;
  /** Called once, unless the leg is closed first. */
  onOutcome(outcome: LegOutcome): void;
}

const SILENCE = ["UND_ERR_BODY_TIMEOUT", "UND_ERR_HEADERS_TIMEOUT"];

/** How long a body may take to end once all of it that matters has been read. */
const WIND_DOWN = 1000;

export class LegExchange implements Dispatcher.DispatchHandler {
  private controller?: Dispatcher.DispatchController;
  private parser?: FrameParser;
  private reply?: { status: number; headers: HeaderMap; chunks: Buffer[]; bytes: number };
  private windDown?: NodeJS.Timeout;
  private unread: Buffer[] = [];
  private readDue = false;
  private aborted = false;
  private over = false;

  constructor(
    private readonly maxBytes: number,
    private listener: LegListener | undefined,
  ) {}

  /** Stops telling the listener and closes the connection, which is how the upstream is told to stop. */
  abort(): void {
    this.listener = undefined;
    this.aborted = true;
    if (!this.over) this.controller?.abort(new Error("leg closed"));
  }

  /** Stops telling the listener, but lets the body end, so that the connection can be used again. */
  release(): void {
    this.listener = undefined;
    if (this.over) return;
    this.windDown = setTimeout(() => this.abort(), WIND_DOWN).unref();
    this.resume();
  }

  pause(): void {
    this.controller?.pause();
  }

  resume(): void {
    if (!this.over && !this.aborted) this.controller?.resume();
  }

  onRequestStart(controller: Dispatcher.DispatchController): void {
    this.controller = controller;
    if (this.aborted) this.abort();
    else this.listener?.onConnected?.();
  }

  onResponseStart(_: unknown, status: number, received: IncomingHttpHeaders): void {
    if (status < 200) return;
    const headers = endToEnd(received);
    this.reply = { status, headers, chunks: [], bytes: 0 };
    if (/^\s*text\/event-stream/i.test(String(headers["content-type"]))) this.startStream();
  }

  onResponseData(_: unknown, chunk: Buffer): void {
    // A stream under another label would otherwise be relayed with its checkpoint unanswered.
    if (this.reply?.bytes === 0 && /^(data|event)?:/.test(chunk.toString("latin1", 0, 6))) this.startStream();
    if (!this.listener) return;
    if (this.reply) {
      this.reply.chunks.push(chunk);
      this.reply.bytes += chunk.length;
      if (this.reply.bytes > this.maxBytes) this.giveUpOnSize();
    } else {
      this.unread.push(chunk);
      this.readSoon();
    }
  }

  onResponseEnd(): void {
    this.over = true;
    this.read();
    this.parser?.end();
    this.conclude(this.replyOutcome() ?? { kind: "stopped", how: "body_ended" });
  }

  onResponseError(_: unknown, error: NodeJS.ErrnoException): void {
    this.over = true;
    this.read();
    // A refusal stands even if its body broke off.
    const refusal = this.reply && this.reply.status >= 300 ? this.replyOutcome() : undefined;
    const how = SILENCE.includes(error.code ?? "") ? "silence" : "reset";
    this.conclude(refusal ?? (this.controller ? { kind: "stopped", how } : { kind: "unsent", error }));
  }

  /** One read from the socket can hold the headers and hundreds of HTTP chunks. They are worth one write. */
  private readSoon(): void {
    if (!this.readDue) process.nextTick(this.read);
    this.readDue = true;
  }

  private readonly read = (): void => {
    if (!this.readDue) return;
    const { unread } = this;
    this.readDue = false;
    this.unread = [];
    if (this.listener) this.parser?.feed(unread.length === 1 ? (unread[0] as Buffer) : Buffer.concat(unread));
    this.listener?.onRead();
  };

  private replyOutcome(): LegOutcome | undefined {
    if (!this.reply) return undefined;
    const { status, headers, chunks } = this.reply;
    return {
      kind: "reply",
      reply: { status, headers, body: Buffer.concat(chunks) },
      requestId: requestIdIn(headers),
    };
  }

  private startStream(): void {
    if (this.reply?.status !== 200) return;
    const { headers } = this.reply;
    if ((headers["content-encoding"] ?? "identity") !== "identity") {
      this.giveUp({
        code: "upstream_invalid_response",
        message: "The upstream compressed its stream, though asked not to.",
      });
      return;
    }
    this.reply = undefined;
    this.parser = new FrameParser(this.maxBytes, {
      onFrame: (data, name) => this.listener?.onFrame(data, name),
      onOversizedFrame: () => this.giveUpOnSize(),
    });
    this.listener?.onStream(headers, requestIdIn(headers));
    this.readSoon();
  }

  private giveUpOnSize(): void {
    this.giveUp({
      code: "event_too_large",
      message: `The upstream sent an event of more than ${this.maxBytes} bytes.`,
    });
  }

  private giveUp(failure: Failure): void {
    this.conclude({ kind: "unreadable", failure });
    this.abort();
  }

  private conclude(outcome: LegOutcome): void {
    clearTimeout(this.windDown);
    const { listener } = this;
    this.listener = undefined;
    listener?.onOutcome(outcome);
  }
}

function requestIdIn(headers: HeaderMap): string | undefined {
  return (headers["x-request-id"] ?? headers["x-databricks-request-id"])?.toString();
}
