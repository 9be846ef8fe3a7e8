/** Writes one reply, with the fault that a test has asked for. */
import type { IncomingHttpHeaders, ServerResponse } from "node:http";
import { newId } from "./items.ts";
import type { Fields, Refusal } from "./request.ts";

export interface Received {
  method: string;
  /** With its query. */
  path: string;
  headers: IncomingHttpHeaders;
  /** The body as it came, and parsed if it is JSON. */
  text: string;
  body: unknown;
  /** 0 until the reply begins. */
  status: number;
  /** The reply's body so far. */
  sent: Buffer;
}

/** A reply that ends before its cut is left whole. A JSON body counts as no event, so only 0 cuts it. */
export type Cut = ({ cutAt: number } | { cutAfter: number }) & { how: "reset" | "end" };

export type Fault =
  Cut | { status: number; code?: string; message?: string; headers?: Record<string, string> };

const RATE_LIMITS = {
  "x-ratelimit-limit-requests": "1000",
  "x-ratelimit-remaining-requests": "999",
  "x-ratelimit-limit-tokens": "2000000",
  "x-ratelimit-remaining-tokens": "1999000",
};

export class Reply {
  cut?: Cut;
  private frames = 0;

  constructor(
    private readonly response: ServerResponse,
    private readonly received: Received,
  ) {}

  get closed(): boolean {
    return this.response.destroyed || this.response.writableEnded;
  }

  onClose(listener: () => void): void {
    if (this.closed) listener();
    else this.response.once("close", listener);
  }

  refuse({ status, message, param, code }: Refusal, headers?: Record<string, string>): Promise<void> {
    const type = status >= 500 ? "server_error" : "invalid_request_error";
    return this.json({ error: { message, type, param, code } }, status, headers);
  }

  async json(body: Fields, status = 200, headers?: Record<string, string>): Promise<void> {
    await this.open(status, { "content-type": "application/json", ...headers });
    await this.write(JSON.stringify(body));
    this.end();
  }

  openStream(): Promise<void> {
    return this.open(200, { "content-type": "text/event-stream; charset=utf-8" });
  }

  frame(text: string): Promise<void> {
    this.frames++;
    return this.write(text);
  }

  end(): void {
    if (!this.closed) this.response.end();
  }

  private open(status: number, headers: Record<string, string>): Promise<void> {
    this.received.status = status;
    this.response.writeHead(status, { "x-request-id": newId("req"), ...RATE_LIMITS, ...headers });
    this.response.flushHeaders();
    return this.write("");
  }

  /** Resolves once the bytes have left, since a reset would drop those that have not. */
  private async write(text: string): Promise<void> {
    const { response, received, cut } = this;
    if (this.closed) return;
    const memoryBudget = cut && "cutAt" in cut ? cut.cutAt - received.sent.length : Number.POSITIVE_INFINITY;
    const bytes = Buffer.from(text).subarray(0, memoryBudget);
    received.sent = Buffer.concat([received.sent, bytes]);
    // A write's callback never comes if the connection closes first.
    await new Promise<void>((resolve) => {
      response.once("close", resolve);
      response.write(bytes, () => {
        response.off("close", resolve);
        resolve();
      });
    });
    if (!cut || ("cutAt" in cut ? bytes.length < memoryBudget : this.frames < cut.cutAfter)) return;
    if (cut.how === "reset") response.destroy();
    else this.end();
  }
}
