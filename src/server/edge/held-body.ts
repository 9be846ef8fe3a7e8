import type { IncomingMessage } from "node:http";
import type { Writable } from "node:stream";

/** How many more bytes all of an edge's requests together may have it hold. */
export interface BodyBudget {
  left: number;
}

/** Node holds as much for any socket. */
const ALWAYS_HELD = 64 * 1024;

/** A client's body, which goes on as it arrives and is also held, so that it can be sent again. */
export class HeldBody {
  /** Whether the length that it declares did not fit beside the other bodies. */
  readonly isOverBudget: boolean;
  /** Dropped once the body has grown past the limit or the budget, or has been released. */
  private chunks?: Buffer[] = [];
  private length = 0;
  private reserved = 0;

  constructor(
    private readonly request: IncomingMessage,
    limit: number,
    private readonly budget: BodyBudget,
  ) {
    const declared = Number(request.headers["content-length"] ?? 0);
    this.isOverBudget = declared <= limit && !this.reserve(declared);
    request.pause().on("data", (chunk: Buffer) => {
      this.length += chunk.length;
      if (this.chunks && (this.length > limit || !this.reserve(this.length))) this.release();
      this.chunks?.push(chunk);
    });
  }

  get canBeResent(): boolean {
    return this.chunks !== undefined;
  }

  /** Sends the body from its start, whatever an earlier target has had. */
  sendTo(target: Writable): void {
    for (const chunk of this.chunks ?? []) target.write(chunk);
    this.request.pipe(target);
  }

  /** The rest waits for the next target. */
  detach(): void {
    this.request.unpipe().pause();
  }

  release(): void {
    this.chunks = undefined;
    this.budget.left += this.reserved;
    this.reserved = 0;
  }

  private reserve(length: number): boolean {
    const more = Math.max(0, length - ALWAYS_HELD - this.reserved);
    if (more > this.budget.left) return false;
    this.budget.left -= more;
    this.reserved += more;
    return true;
  }
}
