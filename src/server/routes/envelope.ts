/** A run's reply to an edge. It is 200 at once, and all that the client is to get travels inside it. */
import type { ServerResponse } from "node:http";
import { EDGE, notFromAnEdge, type PoolReply } from "../../core/envelope/headers.ts";
import { type Answer, type Introduction, type RecordName, record } from "../../core/envelope/records.ts";
import type { HeaderMap } from "../../core/log/format.ts";
import type { FrameList } from "../../core/sse/frame-list.ts";
import type { ReadPosition, Sink } from "../../runtime/readers/reader.ts";
import { ClientReply, type Times } from "./reply.ts";

const BEAT = record("beat", []).join("");

export function labelForEdge(response: ServerResponse, reply: PoolReply): void {
  response.setHeader(EDGE, reply);
}

/** Reads a position that `Envelope` wrote and the edge handed back. `end` is for a reply with no stream. */
export function readPosition(text: string): { streams: boolean; from: ReadPosition } {
  const [whole, writes, cursor] = /^(?:(\d{1,15})\.(-1|\d{1,15})|end)$/.exec(text) ?? [];
  if (!whole) throw notFromAnEdge();
  return {
    streams: writes !== undefined,
    from: { writes: Number(writes ?? 0), cursor: Number(cursor ?? -1) },
  };
}

export class Envelope implements Sink {
  readonly streams: boolean;
  /** Whether the edge has the headers for its client's status. */
  committed = false;
  upstreamHeaders?: HeaderMap;
  private readonly reply: ClientReply;

  constructor(
    response: ServerResponse,
    introduction: Introduction,
    times: Times,
    private readonly start: ReadPosition,
  ) {
    this.streams = introduction.streams;
    labelForEdge(response, "envelope");
    this.reply = new ClientReply(
      response,
      { streams: true, heartbeat: BEAT },
      { ...times, heartbeat: introduction.pace },
    );
    this.send("run", introduction);
  }

  get closed(): boolean {
    return this.reply.closed;
  }

  get congested(): boolean {
    return this.reply.congested;
  }

  onChange(listener: () => void): void {
    this.reply.onChange(listener);
  }

  open(): void {
    if (!this.committed)
      this.send("open", this.upstreamHeaders ?? {}, this.streams ? textOf(this.start) : "end");
    this.committed = true;
  }

  write({ parts }: FrameList, position: ReadPosition): void {
    this.open();
    this.reply.write({ parts: record("frames", parts, textOf(position)) });
  }

  end({ parts, ...answer }: Answer): void {
    if (!answer.instead) this.open();
    this.send("answer", answer);
    this.reply.end({ parts: record("end", parts) });
  }

  /** Ends the reply with no `end` record, so that the edge asks any replica for the rest. */
  askToReconnect(): void {
    this.reply.end({ parts: [] });
  }

  stop(): void {
    this.reply.stop();
  }

  private send(name: RecordName, value: object, position?: string): void {
    this.reply.write({ parts: record(name, [JSON.stringify(value)], position) });
  }
}

function textOf({ writes, cursor }: ReadPosition): string {
  return `${writes}.${cursor}`;
}
