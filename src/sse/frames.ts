/** Server-sent events, as in https://html.spec.whatwg.org/multipage/server-sent-events.html */
import { StringDecoder } from "node:string_decoder";
import { createParser, type EventSourceParser } from "eventsource-parser";

export const DONE = "[DONE]";

/** The blank line matters: the Python `openai` client misreads a comment that shares a frame. */
export const PING = ": ping\n\n";

export function frame(data: string, name?: string): string {
  const lines = `data: ${data.replaceAll("\n", "\ndata: ")}\n\n`;
  return name === undefined ? lines : `event: ${name}\n${lines}`;
}

/** The data of a frame that `frame` wrote. */
export function dataOf(oneFrame: string): string {
  return oneFrame
    .split("\n")
    .filter((line) => line.startsWith("data: "))
    .map((line) => line.slice("data: ".length))
    .join("\n");
}

export interface FrameListener {
  onFrame(data: string, name: string | undefined): void;
  onOversizedFrame(): void;
}

/** Turns bytes, cut anywhere, into frames. */
export class FrameParser {
  private readonly decoder = new StringDecoder();
  private readonly parser: EventSourceParser;
  private oversized = false;

  constructor(maxFrameLength: number, listener: FrameListener) {
    this.parser = createParser({
      maxBufferSize: maxFrameLength,
      onEvent: ({ data, event }) => {
        if (data.length > maxFrameLength) listener.onOversizedFrame();
        else if (data !== "") listener.onFrame(data, event);
      },
      onError: (error) => {
        if (error.type !== "max-buffer-size-exceeded") return;
        this.oversized = true;
        listener.onOversizedFrame();
      },
    });
  }

  feed(bytes: Buffer): void {
    if (!this.oversized) this.parser.feed(this.decoder.write(bytes));
  }

  /** The body ended properly. Servers often leave out the last blank line. */
  end(): void {
    this.feed(Buffer.from("\n\n"));
  }
}
