/** Writes one reply, with the fault that a test has asked for. */
import type { IncomingHttpHeaders, ServerResponse } from "node:http";
import { setTimeout as sleep } from "node:timers/promises";
import { type Block, type Fields, isServerResult } from "./request.ts";
import type { Switches } from "./switches.ts";
import { errorOf, frameOf, newId, type WireEvent } from "./wire.ts";

export interface Received {
  path: string;
  headers: IncomingHttpHeaders;
  /** The body as it came, and parsed if it is JSON. */
  text: string;
  body: unknown;
  /** 0 until the reply begins. */
  status: number;
  /** The reply's body so far. */
  sent: Buffer;
  held?: boolean;
}

type Failure =
  | { cutAt: number; how: "reset" | "end" }
  | { errorAfter: number; type?: string }
  | { holdAfter: number; until: Promise<unknown> }
  | { status: number; type?: string; headers?: Record<string, string> };

/** Sets that switch for one request, which may also fail. */
type Answering = Pick<Switches, "afterQuote">;

export type Fault = Answering | (Failure & Partial<Answering>);

const RATE_LIMITS = {
  "anthropic-ratelimit-requests-limit": "1000",
  "anthropic-ratelimit-requests-remaining": "999",
  "anthropic-ratelimit-tokens-limit": "2000000",
  "anthropic-ratelimit-tokens-remaining": "1999000",
};

export class Reply {
  fault?: Fault;
  private readonly requestId = newId("req");

  constructor(
    private readonly response: ServerResponse,
    private readonly received: Received,
  ) {}

  refuse(status: number, type: string, message: string, headers?: Record<string, string>): Promise<void> {
    return this.json(errorOf(type, message, this.requestId), status, headers);
  }

  async json(body: Fields, status = 200, headers?: Record<string, string>): Promise<void> {
    this.open(status, { "content-type": "application/json", ...headers });
    await this.write(JSON.stringify(body));
    this.finish();
  }

  /** With no events to count, a hold or an error comes before the whole message. */
  async whole(message: Fields): Promise<void> {
    const { fault } = this;
    if (fault && "errorAfter" in fault)
      return this.refuse(529, fault.type ?? "overloaded_error", "Overloaded");
    if (fault && "holdAfter" in fault) await this.hold(fault.until);
    await this.json(message);
  }

  async stream(events: WireEvent[], switches: Switches): Promise<void> {
    const { fault } = this;
    this.open(200, { "content-type": "text/event-stream; charset=utf-8", "cache-control": "no-cache" });
    for (let at = 0; at <= events.length; at++) {
      if (fault && "holdAfter" in fault && fault.holdAfter === at) await this.hold(fault.until);
      const fails = fault && "errorAfter" in fault && fault.errorAfter === at;
      const event = fails
        ? errorOf(fault.type ?? "overloaded_error", "Overloaded", this.requestId)
        : events[at];
      if (!event) break;
      const wait = waitBefore(event, switches);
      if (wait > 0) await sleep(wait);
      const more = await this.write(frameOf(event, at));
      if (fails || !more) break;
    }
    this.finish();
  }

  private async hold(until: Promise<unknown>): Promise<void> {
    this.received.held = true;
    await until;
  }

  private open(status: number, headers: Record<string, string>): void {
    this.received.status = status;
    this.response
      .writeHead(status, { "request-id": this.requestId, ...RATE_LIMITS, ...headers })
      .flushHeaders();
  }

  /** Resolves once the bytes have left, with whether more may follow. */
  private async write(text: string): Promise<boolean> {
    const { response, received, fault } = this;
    if (response.destroyed) return false;
    const memoryBudget =
      fault && "cutAt" in fault ? fault.cutAt - received.sent.length : Number.POSITIVE_INFINITY;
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
    return bytes.length < memoryBudget;
  }

  private finish(): void {
    const { fault, response } = this;
    if (fault && "cutAt" in fault && fault.how === "reset") response.destroy();
    else response.end();
  }
}

function waitBefore(event: WireEvent, { deltaMs, toolMs }: Switches): number {
  if (event.type === "content_block_start") return isServerResult(event.content_block as Block) ? toolMs : 0;
  return event.type === "content_block_delta" && "text" in (event.delta as Fields) ? deltaMs : 0;
}
