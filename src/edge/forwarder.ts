/**
 * One client's request at an edge, over as many attempts as it takes. Until the pool has given a
 * position, an attempt is the request itself, marked once an earlier one may have arrived. After
 * that it only asks for the rest. The edge never judges what is safe to repeat: the pool does.
 */
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import type { ClientRequest, IncomingMessage, ServerResponse } from "node:http";
import { buffer } from "node:stream/consumers";
import { pipeline } from "node:stream/promises";
import { setTimeout as sleep } from "node:timers/promises";
import type { Config } from "../config/config.ts";
import { EDGE, type EdgeRequest, edgeHeader } from "../envelope/headers.ts";
import { errorBody } from "../errors.ts";
import { errorReply, sendReply } from "../http/json.ts";
import type { HeaderMap } from "../log/format.ts";
import { withoutHopByHop } from "../transport/headers.ts";
import { HeldBody } from "./held-body.ts";
import type { Pool } from "./pool.ts";
import { Unwrapping } from "./unwrapping.ts";

export interface ForwarderParts {
  pool: Pool;
  config: Config & { maxBodyBytes: number };
  /** Aborted when the edge's own time for draining is up. */
  closing: AbortSignal;
  report(event: "re-attach" | "gave up", run: string | undefined, cause: string): void;
}

/** `heard`: the pool was sending the run when the attempt broke. */
type Attempt = "done" | "passes" | { cause: string; heard?: boolean };

const PAUSES = [10, 50, 100, 250];
const LONGEST_PAUSE = 500;
/** What a balancer answers for a pool that is away. */
const AWAY = [502, 503, 504];

export class Forwarder {
  private readonly key = randomUUID();
  private readonly headers: HeaderMap;
  private readonly body: HeldBody;
  private readonly unwrapping: Unwrapping;
  private current?: ClientRequest;
  /** Whether any attempt may have reached the pool. */
  private arrived = false;

  constructor(
    private readonly parts: ForwarderParts,
    private readonly request: IncomingMessage,
    private readonly response: ServerResponse,
    private readonly path: string,
  ) {
    this.headers = withoutHopByHop(request.headers);
    if (!request.headers["idempotency-key"]?.toString().trim()) this.headers["idempotency-key"] = this.key;
    this.body = new HeldBody(request, parts.config.maxBodyBytes);
    this.unwrapping = new Unwrapping(response, parts.config, () => this.body.release());
    response.on("close", () => response.writableEnded || this.current?.destroy());
  }

  async serve(): Promise<void> {
    const { config, report, closing } = this.parts;
    const { response, unwrapping, body } = this;
    let giveUpAt = Date.now() + config.retryFor;
    for (let failures = 0; !response.destroyed; failures++) {
      const attempt = await this.attempt().catch((error): Attempt => ({ cause: error.code ?? error.name }));
      if (attempt === "done") return;
      body.detach();
      if (attempt === "passes") this.askForPassThrough();
      if (attempt === "passes" || response.destroyed) continue;
      if (attempt.heard) [giveUpAt, failures] = [Date.now() + config.retryFor, 0];
      const canGoOn = body.canBeResent || unwrapping.position !== undefined;
      if (!canGoOn || Date.now() >= giveUpAt) return this.giveUp(attempt.cause);
      if (failures === 0) report("re-attach", unwrapping.run?.id, attempt.cause);
      await sleep((PAUSES[failures] ?? LONGEST_PAUSE) * (0.5 + Math.random()));
    }
    unwrapping.stop();
    await this.takeLeave(closing.aborted ? "gateway" : "client", config.retryFor);
  }

  private async attempt(): Promise<Attempt> {
    const { response, unwrapping } = this;
    const { position } = unwrapping;
    const request = position ? this.ask({ position }) : this.sendWhole();
    this.current = request;
    const reply = await replyTo(request);
    const { statusCode: status = 502, headers } = reply;
    const label = headers[EDGE];
    if (label === "envelope") {
      return (await unwrapping.read(request, reply)) ?? { cause: "cut_off", heard: true };
    }
    if (label === "again" || (!label && (AWAY.includes(status) || unwrapping.run))) {
      request.destroy();
      return { cause: `status_${status}` };
    }

    const forwarded = withoutHopByHop(headers, [EDGE]);
    if (label === "whole") {
      const body = await buffer(reply);
      if (unwrapping.run) unwrapping.refuse({ status, headers: forwarded, body: body.toString("base64") });
      else response.writeHead(status, forwarded).end(body);
    } else {
      this.body.release();
      response.writeHead(status, forwarded).flushHeaders();
      // If either side breaks, the pipeline breaks the other: a short body never looks whole.
      await pipeline(reply, response).catch(() => {});
    }
    return "done";
  }

  private sendWhole(): ClientRequest {
    const { method = "GET", headers: received } = this.request;
    const chunked: HeaderMap = received["transfer-encoding"] ? { "transfer-encoding": "chunked" } : {};
    const request = this.send(method, { ...this.headers, ...chunked }, {});
    this.body.sendTo(request);
    return request;
  }

  private ask(what: Partial<EdgeRequest>): ClientRequest {
    return this.send(
      "GET",
      withoutHopByHop(this.headers, ["content-length", "content-encoding"]),
      what,
    ).end();
  }

  private send(method: string, headers: HeaderMap, what: Partial<EdgeRequest>): ClientRequest {
    const { pool, config } = this.parts;
    const own = {
      key: this.key,
      patience: config.retryFor,
      resent: this.arrived,
      run: this.unwrapping.run?.id,
    };
    const request = {
      method,
      path: this.path,
      headers: { ...headers, [EDGE]: edgeHeader({ ...own, ...what }) },
    };
    return pool.request(request, () => {
      this.arrived = true;
    });
  }

  /** The pool has said that the upstream did nothing, so what follows is a first attempt. */
  private askForPassThrough(): void {
    this.unwrapping.forget();
    this.headers["x-throughline-bypass"] = "true";
    this.arrived = false;
  }

  private async giveUp(cause: string): Promise<void> {
    const { run } = this.unwrapping;
    this.parts.report("gave up", run?.id, cause);
    const message = `The edge could not reach the pool (${cause}).${this.arrived ? " The request may have arrived." : ""}`;
    // A client would retry a 5xx, and so perhaps repeat the work.
    const refusal = errorReply(errorBody({ code: "pool_unreachable", message }), this.arrived ? 400 : 502);
    if (run) this.unwrapping.refuse();
    else sendReply(this.response, refusal);
    await this.takeLeave("gateway", 0);
  }

  /** The pool keeps a run for an edge that has merely gone silent. */
  private async takeLeave(left: "client" | "gateway", patience: number): Promise<void> {
    if (!this.arrived || (this.request.method !== "POST" && !this.unwrapping.run)) return;
    const until = Date.now() + patience;
    do {
      const reply = await replyTo(this.ask({ left })).catch(() => undefined);
      if (reply?.resume().headers[EDGE] === "whole" || this.parts.closing.aborted) return;
    } while (Date.now() < until && (await sleep(LONGEST_PAUSE, true)));
  }
}

/** Once there is a reply, a broken connection shows in its body. */
async function replyTo(request: ClientRequest): Promise<IncomingMessage> {
  const [reply] = await once(
    request.on("error", () => {}),
    "response",
  );
  return reply;
}
