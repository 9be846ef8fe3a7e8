/**
 * How a pool sends a run to an edge, streamed or not, so that the edge needs to know no protocol.
 * Each record is a line, `:<length> <name>[ <position>]`, and then so many bytes. Since the length
 * comes first, no text in an answer can pass for a record, and half a record is never acted on.
 *
 *     run      an `Introduction`, first on every connection
 *     open     the headers that go with the client's status; has a position
 *     frames   whole frames for the client; has the position after them
 *     beat     nothing, so that silence means a dead connection
 *     answer   an `Answer` without its parts, which `end` then brings
 *
 * An edge skips records that it does not know. A body that stops before `end` means: come back.
 */
import type { HeaderMap, Relay } from "../log/format.ts";

export type RecordName = "run" | "open" | "frames" | "beat" | "answer" | "end";

export type Parts = readonly (string | Buffer)[];

/** How a reply ends, whether its status has been sent or not. Only the holder of the connection knows which. */
export interface Answer {
  /** What ends a reply whose status is 200. */
  parts: Parts;
  /** A broken connection is the only failure that every client notices. */
  breaks?: boolean;
  /** What ends a stream over HTTP/1.0, where a broken connection looks like a proper end. */
  ifCannotBreak?: string;
  /** Replaces `parts` if the status has not been sent. */
  instead?: Relay | "break";
  /** Pass the client's request through, if the status has not been sent. This overrides `instead`. */
  passes?: boolean;
  /** The run is to be erased once the edge says that it has this. */
  wantsReceipt?: boolean;
}

/** What the holder of a client's connection must know to keep that client waiting. */
export interface ReplyForm {
  streams: boolean;
  /** What the client provably ignores. */
  heartbeat: string;
  /** Send no early 200 before the model has answered, since the client may retry the model's own status. */
  waitsForUpstream?: boolean;
}

export interface Introduction extends ReplyForm {
  id: string;
  headers: HeaderMap;
  /** The longest time between two records. */
  pace: number;
  /** How the edge ends its client's reply if it cannot reach the pool again, or is refused there. */
  farewells: Record<"unreachable" | "refused", Answer>;
}

export function record(name: RecordName, parts: Parts, position?: string): Parts {
  const length = parts.reduce((sum, part) => sum + Buffer.byteLength(part), 0);
  const line = `:${length} ${name}${position === undefined ? "" : ` ${position}`}\n`;
  return typeof parts[0] === "string" ? parts.with(0, line + parts[0]) : [line, ...parts];
}

const LINE = /^:(\d{1,10}) (\w+)(?: (\S+))?$/;
const LONGEST_LINE = 256;
const NEWLINE = 10;

/** Turns bytes, cut anywhere, into records. Throws on bytes that are not records. */
export class RecordParser {
  private held: Buffer[] = [];
  /** How many more bytes the record that is held needs, if its line is whole. */
  private lacking = 0;

  constructor(
    private readonly onRecord: (name: string, body: Buffer, position: string | undefined) => void,
  ) {}

  feed(chunk: Buffer): void {
    if (this.held.length === 0) {
      this.parse(chunk);
      return;
    }
    this.held.push(chunk);
    this.lacking -= chunk.length;
    if (this.lacking <= 0) this.parse(Buffer.concat(this.held.splice(0)));
  }

  private parse(bytes: Buffer): void {
    for (let at = 0; at < bytes.length; ) {
      const start = bytes.indexOf(NEWLINE, at) + 1;
      const line = start > 0 ? LINE.exec(bytes.toString("latin1", at, start - 1)) : undefined;
      if (line === null || (!line && bytes.length - at > LONGEST_LINE)) throw new SyntaxError("Not a record");
      const end = line ? start + Number(line[1]) : bytes.length + 1;
      if (!line || end > bytes.length) {
        this.held.push(bytes.subarray(at));
        this.lacking = end - bytes.length;
        return;
      }
      this.onRecord(line[2] as string, bytes.subarray(start, end), line[3]);
      at = end;
    }
  }
}
