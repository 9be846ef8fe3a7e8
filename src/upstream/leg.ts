/** One leg on the wire. Bytes go from the socket to the listener with no promise or stream between. */
import type { IncomingHttpHeaders } from "node:http";
import type { Dispatcher } from "undici";
import type { Failure } from "../core/errors.ts";
import type { HeaderMap } from "../core/log/format.ts";
import type { UpstreamReply } from "../core/run/legs.ts";
import { endsFrame, FrameParser, opensStream } from "../core/sse/frames.ts";
import { encodingOf, KNOWN_ENCODINGS, type Unpacker, unpackerFor } from "./encodings.ts";
import { endToEnd } from "./headers.ts";
import { ReadQueue } from "./read-queue.ts";

export type LegOutcome =
  /** The stream stopped. */
  | { kind: "stopped"; how: "body_ended" | "reset" | "silence" }
  /** The answer was not a stream. */
  | { kind: "reply"; reply: UpstreamReply }
  | { kind: "unsent"; error: Error }
  | { kind: "unreadable"; failure: Failure };

export interface LegListener {
  /** The last moment at which aborting keeps the request from leaving. */
  onConnected?(): void;
  onStream(headers: HeaderMap): void;
  onFrame(data: string, name: string | undefined): void;
  onStrayLine(line: string): void;
  /** Called after the listener has been given all the headers or frames that one read brought. */
  onRead(): void;
  /** Called once, unless the leg is closed first. */
  onOutcome(outcome: LegOutcome): void;
}

export interface Shortcut {
  /** Is offered each read that begins between two frames. If it returns true, the listener is not told of that read. */
  takeWhole(read: Buffer): boolean;
}

const SILENCE = ["UND_ERR_BODY_TIMEOUT", "UND_ERR_HEADERS_TIMEOUT"];

const NOT_UNPACKED: Failure = {
  code: "upstream_invalid_response",
  message: `The upstream compressed its reply, and not with valid ${KNOWN_ENCODINGS}.`,
};

const BOM_AND_BLANKS = /^[\xef\xbb\xbf\s]+/;

/** How long a body may take to end once all of it that matters has been read. */
const WIND_DOWN = 1000;

/** Node reads up to 2 MB from a socket in one turn. The listener must be able to check its memory and pause sooner. */
const MOST_UNREAD = 32 * 1024;

export class LegExchange implements Dispatcher.DispatchHandler {
  /** About how many bytes have come of a frame, or a reply, that is not whole yet. */
  arriving = 0;
  private controller?: Dispatcher.DispatchController;
  private parser?: FrameParser;
  private reply?: { status: number; headers: HeaderMap; chunks: Buffer[]; bytes: number };
  /** The first bytes of a body that is not labelled as a stream, for as long as it may still prove to be a stream. */
  private start?: string;
  private unpacker?: Unpacker;
  private windDown?: NodeJS.Timeout;
  /** The chunks that wait for `read`. Set only while a call of `read` is queued. */
  private unread?: Buffer[];
  private unreadBytes = 0;
  private betweenFrames = false;
  private aborted = false;
  private over = false;
  private paused = false;
  private answered = false;

  constructor(
    private readonly maxBytes: number,
    private listener: LegListener | undefined,
    private readonly shortcut?: Shortcut,
    private readonly reads = new ReadQueue(),
  ) {}

  /** Stops telling the listener and closes the connection, which is how the upstream is told to stop. */
  abort(): void {
    this.listener = undefined;
    this.aborted = true;
    this.unpacker?.destroy();
    if (!this.over) this.controller?.abort(new Error("leg closed"));
  }

  /** Stops telling the listener, but lets the body end, so that the connection can be used again. */
  release(): void {
    this.listener = undefined;
    this.unpacker?.destroy();
    if (this.over) return;
    this.windDown = setTimeout(() => this.abort(), WIND_DOWN).unref();
    this.resumeSocket();
  }

  /** Takes effect once there is a body to hold back. */
  setPaused(paused: boolean): void {
    if (paused === this.paused) return;
    this.paused = paused;
    if (paused) this.holdBack();
    else if (this.unpacker) this.unpacker.resume();
    else this.resumeSocket();
  }

  onRequestStart(controller: Dispatcher.DispatchController): void {
    this.controller = controller;
    if (this.aborted) this.abort();
    else this.listener?.onConnected?.();
  }

  onResponseStart(_: unknown, status: number, received: IncomingHttpHeaders): void {
    if (status < 200) return;
    // The gateway asks for no compression, but a proxy on the way may compress all the same.
    const encoding = encodingOf(received["content-encoding"]);
    this.unpacker = encoding === undefined ? undefined : unpackerFor(encoding);
    this.unpacker
      ?.on("data", (chunk) => this.take(chunk))
      .on("drain", () => this.resumeSocket())
      .on("end", () => this.finish())
      .on("error", (error: NodeJS.ErrnoException) => {
        // A truncated body is an ordinary break. A corrupt body is final, since a retry would bring the same.
        if (error.code === "Z_BUF_ERROR" || status >= 300) this.finish(error);
        else this.giveUp(NOT_UNPACKED);
        this.abort();
      });
    const readable = encoding === undefined || this.unpacker !== undefined;
    const headers = endToEnd(received, readable ? ["content-encoding"] : []);
    this.reply = { status, headers, chunks: [], bytes: 0 };
    if (status >= 300) return;
    if (!readable) this.giveUp(NOT_UNPACKED);
    else if (/^\s*text\/event-stream/i.test(String(headers["content-type"]))) this.startStream(headers);
    else this.start = "";
  }

  onResponseData(_: unknown, chunk: Buffer): void {
    if (!this.answered) {
      this.answered = true;
      if (this.paused && this.listener) this.holdBack();
    }
    if (!this.unpacker) this.take(chunk);
    else if (this.listener && !this.unpacker.write(chunk)) this.controller?.pause();
  }

  onResponseEnd(): void {
    this.over = true;
    // Without the flush, a body that was cut would lose all that came in its last read.
    if (this.unpacker?.destroyed === false) this.unpacker.flush(() => this.unpacker?.end());
    else this.finish();
  }

  onResponseError(_: unknown, error: NodeJS.ErrnoException): void {
    this.over = true;
    if (this.unpacker?.destroyed === false) this.unpacker.flush(() => this.finish(error));
    else this.finish(error);
  }

  private holdBack(): void {
    if (this.answered) (this.unpacker ?? this.controller)?.pause();
  }

  private resumeSocket(): void {
    if (!this.over && !this.aborted) this.controller?.resume();
  }

  private take(chunk: Buffer): void {
    if (!this.listener) return;
    const { reply } = this;
    this.arriving += chunk.length;
    if (!reply) {
      this.readSoon(chunk);
      return;
    }
    reply.chunks.push(chunk);
    reply.bytes += chunk.length;
    if (reply.bytes > this.maxBytes) this.giveUpOnSize();
    else if (this.start !== undefined) {
      // A stream under another label would otherwise be relayed with its checkpoint unanswered.
      const start = (this.start + chunk.toString("latin1")).replace(BOM_AND_BLANKS, "");
      const streams = opensStream(start);
      this.start = streams === undefined ? start : undefined;
      if (streams) this.startStream(reply.headers);
    }
    if (this.reply) this.listener?.onRead();
  }

  private finish(error?: NodeJS.ErrnoException): void {
    // The outcome follows at once, so the last frames and the run's ending can be one write.
    if (this.unread && this.listener) this.parser?.feed(this.takeUnread());
    if (!error) this.parser?.end();
    // A refusal stands even if its body broke off.
    if (this.reply && (!error || this.reply.status >= 300)) {
      const { status, headers, chunks } = this.reply;
      this.conclude({ kind: "reply", reply: { status, headers, body: Buffer.concat(chunks) } });
    } else if (!error) this.conclude({ kind: "stopped", how: "body_ended" });
    else if (!this.controller) this.conclude({ kind: "unsent", error });
    else this.conclude({ kind: "stopped", how: SILENCE.includes(error.code ?? "") ? "silence" : "reset" });
  }

  /** One read from the socket can hold the headers and hundreds of HTTP chunks, which are worth one write. */
  private readSoon(chunk: Buffer): void {
    if (this.unread) this.unread.push(chunk);
    else {
      this.unread = [chunk];
      this.reads.add(() => this.read());
    }
    this.unreadBytes += chunk.length;
    if (this.unreadBytes < MOST_UNREAD) return;
    this.unreadBytes = 0;
    process.nextTick(() => this.read());
  }

  private read(): void {
    if (!this.unread) return;
    const bytes = this.takeUnread();
    if (!this.listener) return;
    if (this.betweenFrames && bytes.length <= this.maxBytes && this.shortcut?.takeWhole(bytes)) {
      this.arriving = 0;
      return;
    }
    this.betweenFrames = endsFrame(bytes);
    this.parser?.feed(bytes);
    this.listener?.onRead();
  }

  private takeUnread(): Buffer {
    const { unread = [] } = this;
    this.unread = undefined;
    this.unreadBytes = 0;
    return unread.length === 1 ? (unread[0] as Buffer) : Buffer.concat(unread);
  }

  private startStream(headers: HeaderMap): void {
    const start = Buffer.concat(this.reply?.chunks ?? []);
    this.reply = undefined;
    this.parser = new FrameParser(this.maxBytes, {
      onFrame: (data, name) => {
        this.arriving = 0;
        this.listener?.onFrame(data, name);
      },
      onStrayLine: (line) => this.listener?.onStrayLine(line),
      onOversizedFrame: () => this.giveUpOnSize(),
    });
    this.listener?.onStream(headers);
    this.readSoon(start);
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
