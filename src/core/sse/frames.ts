/** Server-sent events, as in https://html.spec.whatwg.org/multipage/server-sent-events.html */
import { StringDecoder } from "node:string_decoder";
import { createParser, type EventSourceParser } from "eventsource-parser";

export const DONE = "[DONE]";

/** The blank line matters: the Python `openai` client misreads a comment that shares a frame. */
export const PING = ": ping\n\n";

/** The one heartbeat that MLflow's client ignores. It raises on any line that is not blank or `data:`. */
export const BLANK_LINES = "\n\n";

const LINE_FEED = 0x0a;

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

/** True only if a stream is between two frames after these bytes. */
export function endsFrame(bytes: Buffer): boolean {
  return bytes[bytes.length - 1] === LINE_FEED && bytes[bytes.length - 2] === LINE_FEED;
}

export interface FrameListener {
  onFrame(data: string, name: string | undefined): void;
  /** A line that has no place in a frame. It is empty if the body ended in a frame that had no data yet. */
  onStrayLine(line: string): void;
  onOversizedFrame(): void;
}

/** After the last whole frame, anything but white space and whole comments is a torn frame. */
const BETWEEN_FRAMES = /(^|\n\n)([ \t]*\n|:.*\n)*[ \t]*$/;
const TAIL_LENGTH = 200;

/** Turns bytes, cut anywhere, into frames. */
export class FrameParser {
  /** A streaming `TextDecoder` would add a tenth to the CPU that a delta takes. */
  private readonly decoder = new StringDecoder();
  private readonly parser: EventSourceParser;
  private begun = false;
  private oversized = false;
  private frameCount = 0;
  private tail = "";

  constructor(
    maxFrameLength: number,
    private readonly listener: FrameListener,
  ) {
    this.parser = createParser({
      maxBufferSize: maxFrameLength,
      onEvent: ({ data, event }) => {
        if (data === "" && event !== "error") return;
        this.frameCount++;
        if (data.length > maxFrameLength) listener.onOversizedFrame();
        else listener.onFrame(data, event);
      },
      onError: ({ type, line }) => {
        if (type === "unknown-field" && line?.trim()) listener.onStrayLine(line);
        if (type !== "max-buffer-size-exceeded") return;
        this.oversized = true;
        listener.onOversizedFrame();
      },
    });
  }

  feed(bytes: Buffer): void {
    if (this.oversized) return;
    const decoded = this.decoder.write(bytes);
    // The specification lets a stream open with one byte order mark.
    const text = this.begun ? decoded : decoded.replace(/^\uFEFF/, "");
    this.begun ||= decoded !== "";
    this.tail = text.endsWith("\n\n") ? "" : (this.tail + text.slice(-TAIL_LENGTH)).slice(-TAIL_LENGTH);
    this.parser.feed(text);
  }

  /** The body ended properly. Servers often leave out the last blank line. */
  end(): void {
    const { frameCount, tail } = this;
    this.feed(Buffer.from("\n\n"));
    const torn = !BETWEEN_FRAMES.test(tail.replace(/\r\n?/g, "\n")) && this.frameCount === frameCount;
    if (torn && !this.oversized) this.listener.onStrayLine("");
  }
}

/** Whether a body with this start is a stream, whatever its content type. `undefined` if more bytes are needed. */
export function opensStream(start: string): boolean | undefined {
  const fields = ["data:", "event:", "id:", "retry:", ":"];
  if (fields.some((field) => start.startsWith(field))) return true;
  return fields.some((field) => field.startsWith(start)) ? undefined : false;
}
