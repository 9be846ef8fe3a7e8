/** Writes one reply, records what was sent, and cuts the reply short where a test asks for that. */
import type { IncomingHttpHeaders, ServerResponse } from "node:http";
import type { Writable } from "node:stream";
import type { Fields } from "./json.ts";

export interface Received {
  method: string;
  /** Includes the query. */
  path: string;
  headers: IncomingHttpHeaders;
  /** The request's body as it came. `body` is the same, parsed, if it is JSON. */
  text: string;
  body: unknown;
  /** The reply's status, or 0 until the reply begins. */
  status: number;
  /** The reply's body so far. */
  sent: Buffer;
  /** Set once the reply has reached the point at which a test holds it. */
  held?: boolean;
}

/** Cuts at a byte, or after a number of frames. A JSON body has no frames, so only `cutAfter: 0` cuts it. */
export type Cut = ({ cutAt: number } | { cutAfter: number }) & { how: "reset" | "end" };

export class Reply {
  cut?: Cut;
  /** Whether a reply that ends before its cut is still reset. Otherwise it is left whole. */
  resetsBeforeCut = false;
  private frames = 0;

  constructor(
    private readonly response: ServerResponse,
    readonly received: Received,
    readonly headers: Record<string, string>,
  ) {}

  get closed(): boolean {
    return this.response.destroyed || this.response.writableEnded;
  }

  onClose(listener: () => void): void {
    if (this.closed) listener();
    else this.response.once("close", listener);
  }

  async json(body: Fields, status = 200, headers?: Record<string, string>): Promise<void> {
    await this.open(status, { "content-type": "application/json", ...headers });
    await this.write(JSON.stringify(body));
    this.end();
  }

  openStream(headers?: Record<string, string>): Promise<void> {
    return this.open(200, { "content-type": "text/event-stream; charset=utf-8", ...headers });
  }

  frame(data: string, name?: string): Promise<void> {
    this.frames++;
    return this.write(sseFrame(data, name));
  }

  end(reset = this.resetsBeforeCut && this.cut?.how === "reset"): void {
    if (this.closed) return;
    if (reset) this.response.destroy();
    else this.response.end();
  }

  private open(status: number, headers: Record<string, string>): Promise<void> {
    this.received.status = status;
    this.response.writeHead(status, { ...this.headers, ...headers }).flushHeaders();
    return this.write("");
  }

  private async write(text: string): Promise<void> {
    const { response, received, cut } = this;
    if (this.closed) return;
    const bytesLeft = cut && "cutAt" in cut ? cut.cutAt - received.sent.length : Number.POSITIVE_INFINITY;
    const bytes = Buffer.from(text).subarray(0, bytesLeft);
    received.sent = Buffer.concat([received.sent, bytes]);
    await writeAndWait(response, bytes);
    if (cut && ("cutAt" in cut ? bytes.length >= bytesLeft : this.frames >= cut.cutAfter)) {
      this.end(cut.how === "reset");
    }
  }
}

export function sseFrame(data: string, name?: string, lineEnd = "\n"): string {
  return `${name ? `event: ${name}${lineEnd}` : ""}data: ${data}${lineEnd}${lineEnd}`;
}

/** Resolves once the bytes have left, since a reset would drop unsent bytes. `body` may be a compressor. */
export function writeAndWait(
  response: ServerResponse,
  bytes: Buffer,
  body: Writable = response,
): Promise<void> {
  return new Promise((resolve) => {
    // A write's callback never comes if the connection closes first.
    response.once("close", resolve);
    body.write(bytes, () => {
      response.off("close", resolve);
      resolve();
    });
  });
}
