/** One leg, from the moment that it is due until it is closed: tells the run what the upstream sends. */
import { setTimeout as sleep } from "node:timers/promises";
import { failureOf } from "../../core/errors.ts";
import type { Delay, HeaderMap } from "../../core/log/format.ts";
import * as failures from "../../core/run/failures.ts";
import type { UpstreamReply } from "../../core/run/legs.ts";
import type { Input } from "../../core/run/signals.ts";
import { type UpstreamRequest, unreachable } from "../../upstream/connections.ts";
import { replyHeaders, requestIdIn } from "../../upstream/headers.ts";
import { LegExchange, type LegListener, type LegOutcome, type Shortcut } from "../../upstream/leg.ts";
import type { Assignment } from "./assignment.ts";
import type { Credentials } from "./credentials.ts";
import type { DriverParts } from "./parts.ts";

export interface LegOwner {
  /** Tells the run, and leaves the effects for `carryOut`, since one read can bring hundreds of frames. */
  note(input: Input): void;
  carryOut(): void;
  /** Like `carryOut`, after a read from the upstream. */
  onRead(arriving: number): void;
  onFirstEvent(): void;
  /** True if no other replica can have claimed the run. */
  maySend(): boolean;
  /** Checks the store for a cancellation, a new turn, a new credential or a new owner. */
  refreshBeforeSending(): Promise<void>;
}

export class OpenLeg implements LegListener {
  headers?: HeaderMap;
  private readonly exchange: LegExchange;
  private closed = false;
  private hasHadEvent = false;

  constructor(
    private readonly parts: DriverParts,
    private readonly assignment: Assignment,
    private readonly credentials: Credentials,
    private readonly owner: LegOwner,
    shortcut?: Shortcut,
  ) {
    const { api, upstream } = assignment;
    this.exchange = new LegExchange(api.config.maxEventBytes, this, shortcut, upstream.connections.reads);
  }

  /** How many bytes have come of an event that is not whole yet. */
  get arriving(): number {
    return this.exchange.arriving;
  }

  async send(unsigned: UpstreamRequest, repeatable: boolean): Promise<void> {
    const { owner } = this;
    let credential: HeaderMap;
    this.waitFor("credential");
    try {
      credential = await this.credentials.headers();
    } catch (error) {
      this.tell({ is: "unsent", failure: failureOf(error) });
      return;
    }
    while (!this.closed && !owner.maySend()) {
      this.waitFor("store");
      while (!this.closed && !owner.maySend()) await sleep(this.parts.replica.lease.pause);
      await owner.refreshBeforeSending();
    }
    if (this.closed) return;
    this.waitFor("connection");
    const request = { ...unsigned, headers: { ...unsigned.headers, ...credential } };
    this.assignment.upstream.connections.dispatch(request, repeatable ? "pooled" : "fresh", this.exchange);
  }

  setPaused(paused: boolean): void {
    this.exchange.setPaused(paused);
  }

  close(how: "abort" | "release"): void {
    this.closed = true;
    this.exchange[how]();
  }

  /** Connecting takes time, in which the process may have been paused and the run taken over. */
  onConnected(): void {
    this.tell(this.owner.maySend() ? { is: "left" } : { is: "taken_back", why: "lease" });
  }

  onStream(headers: HeaderMap): void {
    this.headers = replyHeaders(headers);
    this.owner.note({ is: "stream", requestId: requestIdIn(headers) });
  }

  onFrame(data: string, name: string | undefined): void {
    if (!this.hasHadEvent) this.owner.onFirstEvent();
    this.hasHadEvent = true;
    this.owner.note(this.ifTooDense(data) ?? { is: "frame", data, name });
  }

  onStrayLine(line: string): void {
    this.owner.note(this.ifTooDense(line) ?? { is: "stray_line", line });
  }

  onRead(): void {
    this.owner.onRead(this.arriving);
  }

  onOutcome(outcome: LegOutcome): void {
    if (outcome.kind === "stopped") this.tell({ is: "stopped", how: outcome.how });
    else if (outcome.kind === "unsent")
      this.tell({ is: "unsent", failure: failureOf(unreachable(outcome.error)) });
    else if (outcome.kind === "unreadable") this.tell({ is: "failed", failure: outcome.failure });
    else this.tell(this.inputOf(outcome.reply));
  }

  private inputOf(reply: UpstreamReply): Input {
    if (reply.status < 300) this.headers = replyHeaders(reply.headers);
    if (this.assignment.upstream.routes.refusesCredential(reply) && this.credentials.refused())
      return { is: "taken_back", why: "credential" };
    return this.ifTooDense(reply.body) ?? { is: "reply", reply, requestId: requestIdIn(reply.headers) };
  }

  private ifTooDense(json: string | Buffer): Input | undefined {
    return this.parts.memoryBudget.canParse(json) ? undefined : { is: "failed", failure: failures.TOO_DENSE };
  }

  private waitFor(what: Delay["why"]): void {
    if (!this.closed) this.owner.note({ is: "waiting", for: what });
  }

  private tell(input: Input): void {
    if (this.closed) return;
    this.owner.note(input);
    this.owner.carryOut();
  }
}
