/** Writes a reply with the content type, compression, line ends and write size that the switches choose. */

import type { ServerResponse } from "node:http";
import type { Writable } from "node:stream";
import { constants, createBrotliCompress, createDeflate, createGzip } from "node:zlib";
import { sseFrame, writeAndWait } from "../reply.ts";
import type { WireEvent } from "./events.ts";
import type { Switches } from "./switches.ts";

const PRELUDES = { none: "", bom: "\uFEFF", "blank-line": "\n", comment: ": hello\n\n" };
const LABELS = { "event-stream": "text/event-stream", plain: "text/plain", none: undefined };
const COMPRESSORS = {
  identity: () => undefined,
  gzip: () => createGzip({ flush: constants.Z_SYNC_FLUSH }),
  deflate: () => createDeflate({ flush: constants.Z_SYNC_FLUSH }),
  br: () => createBrotliCompress({ flush: constants.BROTLI_OPERATION_FLUSH }),
};

export function openBody(
  response: ServerResponse,
  status: number,
  type: string | undefined,
  { encoding }: Switches,
): Writable {
  const compressor = COMPRESSORS[encoding]();
  if (type) response.setHeader("content-type", type);
  if (compressor) response.setHeader("content-encoding", encoding);
  response.writeHead(status);
  compressor?.pipe(response);
  return compressor ?? response;
}

export class EventStream {
  private readonly body: Writable;

  constructor(
    private readonly response: ServerResponse,
    private readonly switches: Switches,
  ) {
    this.body = openBody(response, 200, LABELS[switches.label], switches);
    response.flushHeaders();
    if (switches.prelude !== "none") this.body.write(PRELUDES[switches.prelude]);
  }

  send(event: WireEvent | "[DONE]"): Promise<void> {
    return this.write(this.frameOf(event));
  }

  /** Sends half of the event's frame, and ends. */
  async tear(event: WireEvent): Promise<void> {
    const frame = this.frameOf(event);
    const half = frame.slice(0, (frame.length + frame.indexOf("data:")) / 2);
    await this.write(this.switches.tearForm === "body-ends" ? half : `${half}\n\n${this.frameOf("[DONE]")}`);
    this.end();
  }

  end(): void {
    this.body.end();
  }

  private frameOf(event: WireEvent | "[DONE]"): string {
    const { lifecycle, lineEnd } = this.switches;
    const newline = lineEnd === "crlf" ? "\r\n" : "\n";
    if (event === "[DONE]") return sseFrame(event, undefined, newline);
    // Python's servers escape the line separator.
    const json = JSON.stringify(event).replaceAll("\u2028", "\\u2028");
    return sseFrame(json, lifecycle === "sparse" ? undefined : (event.type as string | undefined), newline);
  }

  private async write(text: string): Promise<void> {
    const { response, body } = this;
    const bytes = Buffer.from(text);
    const size = this.switches.splitBytes || bytes.length;
    for (let at = 0; at < bytes.length && !response.destroyed; at += size) {
      await writeAndWait(response, bytes.subarray(at, at + size), body);
    }
  }
}

/** Fails a request at once, as a proxy does when the agent behind it is down. */
export function failPromptly(response: ServerResponse, form: Switches["outageForm"]): void {
  if (form === "reset") response.destroy();
  else if (form === "empty") response.writeHead(200, { "content-type": "text/event-stream" }).end();
  else response.writeHead(Number(form), { "content-type": "text/plain" }).end("The agent is away.");
}
