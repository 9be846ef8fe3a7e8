/**
 * The memory for request bodies that could become runs. It is apart from that of the runs, so that a
 * full replica can still read a retry, and find the run that it joins.
 */
import type { IncomingMessage } from "node:http";
import { Readable } from "node:stream";
import { setTimeout as sleep } from "node:timers/promises";
import { type Failure, GatewayError } from "../../core/errors.ts";
import { MemoryBudget, NO_ROOM, type Share } from "../../runtime/cluster/memory-budget.ts";
import { isLarge } from "../../upstream/yielding.ts";

/** Node buffers this much for any socket, so such a body is read even if stalled uploads fill the budget. */
const ALWAYS_FITS = 64 * 1024;
/** A body's text can take twice its bytes, and so can the values that are parsed from it. */
const HEAP_PER_BYTE = 4;
const HEAP_POLL = 10;

export class Uploads {
  /** For bytes as they arrive, which lie outside the heap. */
  private readonly arriving: MemoryBudget;
  private readonly parsing: MemoryBudget;

  constructor(readonly memoryBudget: MemoryBudget) {
    this.arriving = new MemoryBudget(memoryBudget.bytes);
    this.parsing = new MemoryBudget(memoryBudget.bytes / 2);
  }

  /** Reads as much of the body as may be held. */
  async read(request: IncomingMessage, limit: number): Promise<Upload> {
    const upload = new Upload(request, this.arriving.take());
    if (Number(request.headers["content-length"]) > limit) return upload.cutShort(tooLarge(limit));
    // An async iterator would cost several times as much as these listeners.
    return new Promise((resolve, reject) => {
      const onData = (chunk: Buffer) => {
        upload.add(chunk);
        if (upload.length > limit) cutShort(tooLarge(limit));
        else if (upload.length > ALWAYS_FITS && !this.arriving.fits(0)) cutShort(NO_ROOM);
      };
      const onClose = () => {
        upload.release();
        reject(new Error("The client left during its upload"));
      };
      const stop = () => request.off("data", onData).off("close", onClose);
      const cutShort = (why: Failure) => {
        stop().pause();
        resolve(upload.cutShort(why));
      };
      if (request.destroyed) return onClose();
      request.on("data", onData).on("close", onClose);
      request.on("end", () => {
        stop();
        resolve(upload);
      });
    });
  }

  /** Waits for enough heap to parse `bytes`. `use` can call `shrink` if the text turns out shorter. */
  async withHeapFor<T>(
    bytes: number,
    patience: number,
    use: (shrink: (to: number) => void) => Promise<T>,
  ): Promise<T> {
    const { parsing } = this;
    const weigh = (length: number) =>
      length > ALWAYS_FITS ? Math.min(HEAP_PER_BYTE * length, parsing.bytes) : 0;
    for (let waited = 0; !parsing.fits(weigh(bytes)); waited += HEAP_POLL) {
      if (waited >= patience) throw new GatewayError(NO_ROOM);
      await sleep(HEAP_POLL);
    }
    const share = parsing.take(weigh(bytes));
    return use((to) => share.resize(weigh(to))).finally(() => share.release());
  }
}

/** A body as far as it has been read. However far that is, it can still be passed through. */
export class Upload {
  length = 0;
  private chunks: Buffer[] = [];
  /** Why the rest was left unread, if it was. */
  private shortfall?: Failure;

  constructor(
    private readonly request: IncomingMessage,
    private readonly share: Share,
  ) {}

  add(chunk: Buffer): void {
    this.chunks.push(chunk);
    this.length += chunk.length;
    this.share.resize(this.length);
  }

  cutShort(why: Failure): this {
    this.shortfall = why;
    return this;
  }

  /** Throws unless all of it has been read. */
  expectWhole(): void {
    if (this.shortfall) throw new GatewayError(this.shortfall);
  }

  bytes(): Buffer {
    if (this.chunks.length !== 1) this.chunks = [Buffer.concat(this.chunks)];
    return this.chunks[0] as Buffer;
  }

  /** A large body is let go as it is sent, since its reply may take minutes. */
  toSend(): Buffer | Readable {
    if (this.shortfall || isLarge(this)) return Readable.from(this.drain(), { objectMode: false });
    const bytes = this.bytes();
    this.release();
    return bytes;
  }

  release(): void {
    this.chunks = [];
    this.share.release();
  }

  private async *drain(): AsyncGenerator<Buffer> {
    for (let chunk = this.chunks.shift(); chunk; chunk = this.chunks.shift()) yield chunk;
    this.release();
    if (this.shortfall) yield* this.request.iterator({ destroyOnReturn: false });
  }
}

export function tooLarge(limit: number): Failure {
  return { code: "request_too_large", message: `The request body is larger than ${limit} bytes.` };
}
