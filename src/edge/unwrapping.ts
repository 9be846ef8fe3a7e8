/** The client's side of a run at an edge. It lasts over all the envelopes that the run comes in. */
import type { ClientRequest, IncomingMessage, ServerResponse } from "node:http";
import { finished } from "node:stream/promises";
import { type Answer, type Introduction, RecordParser } from "../envelope/records.ts";
import { STATUS_OF } from "../errors.ts";
import { Reply, type Times } from "../http/reply.ts";
import type { Relay } from "../log/format.ts";

/** So many of the pool's beats may be missed. */
const SILENT_BEATS = 3;

export class Unwrapping {
  run?: Introduction;
  /** Of the last record that the client has had. */
  position?: string;
  private reply?: Reply;
  private readonly arrivedAt = Date.now();
  private source?: { request: ClientRequest; envelope: IncomingMessage };
  private answer?: Answer;
  private outcome?: "done" | "passes";

  constructor(
    private readonly response: ServerResponse,
    private readonly times: Times,
    private readonly onOpen: () => void,
  ) {}

  /** Nothing means that the envelope stopped short. */
  async read(request: ClientRequest, envelope: IncomingMessage): Promise<"done" | "passes" | undefined> {
    const parser = new RecordParser((name, body, position) => this.take(name, body, position));
    this.source = { request, envelope };
    this.outcome = undefined;
    envelope.on("data", (chunk: Buffer) => {
      try {
        parser.feed(chunk);
      } catch {
        envelope.destroy();
      }
      if (this.reply?.congested) this.regulate();
    });
    await finished(envelope).catch(() => {});
    return this.outcome;
  }

  /** Ends the reply without the rest of its run. `instead` is why, if the pool has said. */
  refuse(instead?: Relay): void {
    const { farewell, gone } = this.run as Introduction;
    const answer = instead?.status === STATUS_OF.run_log_lost ? gone : farewell;
    this.reply?.end({ ...answer, instead: instead ?? answer.instead });
  }

  stop(): void {
    this.reply?.stop();
  }

  /** The request is to be answered in another way. */
  forget(): void {
    this.stop();
    for (const name in this.run?.headers) this.response.removeHeader(name);
    Object.assign(this, { run: undefined, position: undefined, reply: undefined });
  }

  private take(name: string, body: Buffer, position: string | undefined): void {
    if (name === "run") this.introduce(JSON.parse(body.toString()));
    const { reply } = this;
    if (!reply || reply.closed) return;
    if (name === "frames") reply.write({ parts: [body] });
    else if (name === "open") {
      reply.upstreamHeaders ??= JSON.parse(body.toString());
      reply.open();
      this.onOpen();
    } else if (name === "answer") this.answer = JSON.parse(body.toString());
    else if (name === "end") {
      this.outcome = this.answer?.passes && !reply.committed ? "passes" : "done";
      if (this.outcome === "done") reply.end({ ...this.answer, parts: [body] });
    }
    this.position = position ?? this.position;
  }

  private introduce(run: Introduction): void {
    const { response, times } = this;
    this.run = run;
    if (!response.headersSent)
      for (const [name, value] of Object.entries(run.headers)) response.setHeader(name, value);
    if (!this.reply) {
      const commitAfter = Math.max(0, times.commitAfter - (Date.now() - this.arrivedAt));
      this.reply = new Reply(response, run, { ...times, commitAfter });
      this.reply.onChange(() => this.regulate());
    }
    this.regulate();
  }

  /** A slow client holds the pool back, and the silence that follows is no sign of a dead one. */
  private regulate(): void {
    const { source, run, reply } = this;
    if (!source || !run || source.envelope.destroyed) return;
    source.request.setTimeout(reply?.congested ? 0 : SILENT_BEATS * run.pace);
    source.envelope[reply?.congested ? "pause" : "resume"]();
  }
}
