/** Turns the pool's records into the client's reply, which may take several attempts, each an envelope. */
import type { ClientRequest, IncomingMessage, ServerResponse } from "node:http";
import { finished } from "node:stream/promises";
import { type Answer, type Introduction, RecordParser } from "../../core/envelope/records.ts";
import type { Relay } from "../../core/log/format.ts";
import { ClientReply, type Times } from "../routes/reply.ts";
import type { HeldBody } from "./held-body.ts";

/** How many of the pool's heartbeats may be missed before the edge tries again. */
const SILENT_BEATS = 3;

/** How far an envelope got. `heard` is opening records only, and `advanced` frames or beats too. */
export type Reading = "nothing" | "heard" | "advanced" | "done" | "passes";

export class Unwrapping {
  run?: Introduction;
  /** The position of the last record that the client has had. */
  position?: string;
  answer?: Answer;
  private reply?: ClientReply;
  private readonly arrivedAt = Date.now();
  private source?: { request: ClientRequest; envelope: IncomingMessage };
  private outcome: Reading = "nothing";

  constructor(
    private readonly response: ServerResponse,
    private readonly times: Times,
    private readonly body: HeldBody,
  ) {}

  /** For how long the pool may be silent, once it has said. */
  get patience(): number | undefined {
    return this.run && SILENT_BEATS * this.run.pace;
  }

  async read(request: ClientRequest, envelope: IncomingMessage): Promise<Reading> {
    const parser = new RecordParser((name, body, position) => this.take(name, body, position));
    this.source = { request, envelope };
    this.outcome = "nothing";
    envelope.on("data", (chunk: Buffer) => {
      try {
        parser.feed(chunk);
      } catch {
        envelope.destroy();
      }
      if (this.reply?.congested) this.applyBackPressure();
    });
    await finished(envelope).catch(() => {});
    return this.outcome;
  }

  /** Ends the reply without the rest of its run. `instead` is why, if the pool has said. */
  refuse(instead?: Relay): void {
    const answer = (this.run as Introduction).farewells[instead ? "refused" : "unreachable"];
    this.reply?.end({ ...answer, instead: instead ?? answer.instead });
  }

  stop(): void {
    this.reply?.stop();
  }

  /** Drops the run, because the request is to be passed through. */
  forget(): void {
    this.stop();
    for (const name in this.run?.headers) this.response.removeHeader(name);
    Object.assign(this, { run: undefined, position: undefined, reply: undefined });
  }

  private take(name: string, body: Buffer, position: string | undefined): void {
    if (name === "run") this.introduce(JSON.parse(body.toString()));
    const { reply } = this;
    if (!reply || reply.closed) return;
    if (name === "frames" || name === "beat") this.outcome = "advanced";
    else if (this.outcome === "nothing") this.outcome = "heard";
    if (name === "frames") reply.write({ parts: [body] });
    else if (name === "open") {
      reply.upstreamHeaders ??= JSON.parse(body.toString());
      reply.open();
      this.body.release();
    } else if (name === "answer") this.answer = JSON.parse(body.toString());
    else if (name === "end") {
      this.outcome = this.answer?.passes && !reply.committed && this.body.canBeResent ? "passes" : "done";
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
      const waited = Date.now() - this.arrivedAt;
      const left = (time: number) => Math.max(0, time - waited);
      const holding = {
        commitAfter: left(times.commitAfter),
        modelCommitAfter: left(times.modelCommitAfter),
      };
      this.reply = new ClientReply(response, run, { ...times, ...holding });
      this.reply.onChange(() => this.applyBackPressure());
    }
    this.applyBackPressure();
  }

  /** A slow client holds the pool back, and the silence that follows is no sign of a dead one. */
  private applyBackPressure(): void {
    const { source, reply } = this;
    if (!source || source.envelope.destroyed) return;
    source.request.setTimeout(reply?.congested ? 0 : (this.patience as number));
    source.envelope[reply?.congested ? "pause" : "resume"]();
  }
}
