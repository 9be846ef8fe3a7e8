import type { IncomingMessage } from "node:http";
import type { Writable } from "node:stream";

/** A client's body, which goes on as it arrives and is also held, so that it can be sent again. */
export class HeldBody {
  /** Nothing once it has grown past the limit, or has been let go. */
  private chunks?: Buffer[] = [];
  private length = 0;

  constructor(
    private readonly request: IncomingMessage,
    limit: number,
  ) {
    request.pause().on("data", (chunk: Buffer) => {
      this.length += chunk.length;
      if (this.length > limit) this.release();
      this.chunks?.push(chunk);
    });
  }

  get canBeResent(): boolean {
    return this.chunks !== undefined;
  }

  /** From its start, whatever an earlier target has had. */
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
  }
}
