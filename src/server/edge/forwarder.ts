/**
 * One client's request at an edge, over as many attempts as it takes. Until the pool has given a
 * position, an attempt is the request itself, marked once an earlier one may have arrived. After
 * that it only asks for the rest. The edge never judges what is safe to repeat: the pool does.
 */
import type { ClientRequest, IncomingMessage, ServerResponse } from "node:http";
import { buffer } from "node:stream/consumers";
import { pipeline } from "node:stream/promises";
import { setTimeout as sleep } from "node:timers/promises";
import type { Config } from "../../config/config.ts";
import { EDGE, type EdgeRequest } from "../../core/envelope/headers.ts";
import { withoutHopByHop } from "../../upstream/headers.ts";
import { sendReply } from "../routes/json.ts";
import { Attempts, replyTo } from "./attempts.ts";
import { type BodyBudget, HeldBody } from "./held-body.ts";
import { type Pool, poolUnreachable } from "./pool.ts";
import { type Reading, Unwrapping } from "./unwrapping.ts";

export interface ForwarderParts {
  pool: Pool;
  budget: BodyBudget;
  config: Config & { maxBodyBytes: number };
  /** Aborted when the edge's own time for draining is up. */
  closing: AbortSignal;
  report(event: "re-attach" | "gave up", run: string | undefined, cause: string): void;
}

/** `repeat`: the pool wants the request again, as volatile or to be passed through. */
type Attempt = "done" | "repeat" | { cause: string; reading?: Reading };

const PAUSES = [10, 50, 100, 250];
const LONGEST_PAUSE = 500;
const LEAVE_TIMEOUT = 5000;
/** What a balancer answers for a pool that is away. */
const AWAY = [502, 503, 504];
const STORE_IS_AWAY = 503;

export class Forwarder {
  private readonly body: HeldBody;
  private readonly attempts: Attempts;
  private readonly unwrapping: Unwrapping;
  private current?: ClientRequest;
  private silences = 0;

  constructor(
    private readonly parts: ForwarderParts,
    private readonly request: IncomingMessage,
    private readonly response: ServerResponse,
    path: string,
  ) {
    const { pool, config } = parts;
    this.body = new HeldBody(request, config.maxBodyBytes, parts.budget);
    this.attempts = new Attempts(pool, request, path, config.retryFor);
    // A body that is not held cannot be sent again, so its only attempt must allow a run outside Redis.
    if (this.body.isOverBudget) this.attempts.allowVolatile();
    this.unwrapping = new Unwrapping(response, config, this.body);
    response.on("close", () => {
      this.body.release();
      if (!response.writableEnded) this.current?.destroy();
    });
  }

  async serve(): Promise<void> {
    const { config, report, closing } = this.parts;
    const { response, unwrapping, body } = this;
    let giveUpAt = Date.now() + config.retryFor;
    for (let failures = 0; !response.destroyed; ) {
      const attempt = await this.attempt().catch((error): Attempt => ({ cause: error.code ?? error.name }));
      if (attempt === "done")
        return unwrapping.answer?.wantsReceipt ? this.reportLeaving("served", 0) : undefined;
      body.detach();
      if (attempt === "repeat" || response.destroyed) continue;
      const { cause, reading = "nothing" } = attempt;
      if (reading !== "nothing") giveUpAt = Date.now() + config.retryFor;
      if (reading === "advanced") failures = 0;
      this.silences = reading === "nothing" ? this.silences + Number(cause === "ETIMEDOUT") : 0;
      const canGoOn = body.canBeResent || unwrapping.position !== undefined;
      if (!canGoOn || Date.now() >= giveUpAt) return this.giveUp(cause);
      if (failures === 0 || reading === "heard") report("re-attach", unwrapping.run?.id, cause);
      await sleep((PAUSES[failures++] ?? LONGEST_PAUSE) * (0.5 + Math.random()));
    }
    unwrapping.stop();
    await this.reportLeaving(closing.aborted ? "gateway" : "client", config.retryFor);
  }

  private async attempt(): Promise<Attempt> {
    const { attempts, unwrapping, body } = this;
    const { position, run, patience = Infinity } = unwrapping;
    // A frozen replica still takes connections, so silence ends an attempt. The limit grows each time, in
    // case the replica is only slow.
    const silence = Math.min(patience * (1 + this.silences), this.parts.config.idleTimeout);
    const request = position
      ? attempts.sendMessage({ run: run?.id, position }, silence)
      : attempts.sendRequest(body, run?.id, silence);
    this.current = request;
    const reply = await replyTo(request);
    const { statusCode: status = 502, headers } = reply;
    const label = headers[EDGE];
    if (label === "envelope") return this.unwrap(request, reply);
    if (label === "whole" || label === "passed" || !(label || run || AWAY.includes(status))) {
      await this.forward(reply, label === "whole");
      return "done";
    }
    request.destroy();
    if (label !== "volatile" || !body.canBeResent) return { cause: `status_${status}` };
    attempts.allowVolatile();
    return "repeat";
  }

  private async unwrap(request: ClientRequest, envelope: IncomingMessage): Promise<Attempt> {
    const reading = await this.unwrapping.read(request, envelope);
    if (reading !== "passes") return reading === "done" ? reading : { cause: "cut_off", reading };
    this.unwrapping.forget();
    this.attempts.bypass();
    return "repeat";
  }

  /** A `repeatable` reply is buffered whole, so that a break leads to another attempt, not half a reply. */
  private async forward(reply: IncomingMessage, repeatable: boolean): Promise<void> {
    const { response, unwrapping } = this;
    const [status, headers] = [reply.statusCode ?? 502, withoutHopByHop(reply.headers, [EDGE])];
    if (unwrapping.run) {
      unwrapping.refuse({ status, headers, body: (await buffer(reply)).toString("base64") });
      this.parts.report("gave up", unwrapping.run.id, `status_${status}`);
    } else if (repeatable) {
      const body = await buffer(reply);
      response.writeHead(status, headers).end(body);
    } else {
      this.body.release();
      response.writeHead(status, headers).flushHeaders();
      // If either side breaks, the pipeline breaks the other: a short body never looks whole.
      await pipeline(reply, response).catch(() => {});
    }
  }

  private async giveUp(cause: string): Promise<void> {
    const { run } = this.unwrapping;
    this.parts.report("gave up", run?.id, cause);
    if (run) this.unwrapping.refuse();
    else sendReply(this.response, poolUnreachable(cause, this.attempts.arrived));
    await this.reportLeaving("gateway", 0);
  }

  /** Tells the pool that this edge will not come back. Otherwise the pool would keep the run waiting for it. */
  private async reportLeaving(left: EdgeRequest["left"], patience: number): Promise<void> {
    const run = this.unwrapping.run?.id;
    if (!this.attempts.arrived || (this.request.method !== "POST" && !run)) return;
    const until = Date.now() + patience;
    const begun = this.unwrapping.run?.streams && this.response.headersSent;
    do {
      const reply = await replyTo(this.attempts.sendMessage({ run, left, begun }, LEAVE_TIMEOUT)).catch(
        () => undefined,
      );
      const isHeard = reply?.resume().headers[EDGE] === "whole" && reply.statusCode !== STORE_IS_AWAY;
      if (isHeard || this.parts.closing.aborted) return;
    } while (Date.now() < until && (await sleep(LONGEST_PAUSE, true)));
  }
}
