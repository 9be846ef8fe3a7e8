/** Sends the attempts at one client's request, and keeps track of what the pool may already have had. */
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import type { ClientRequest, IncomingMessage } from "node:http";
import { EDGE, type EdgeRequest, edgeHeader } from "../../core/envelope/headers.ts";
import type { HeaderMap } from "../../core/log/format.ts";
import { withoutHopByHop } from "../../upstream/headers.ts";
import type { HeldBody } from "./held-body.ts";
import type { Pool } from "./pool.ts";

const FRAMING = ["content-length", "transfer-encoding"];
/** In place of the id of a run that may exist, and that no other replica could find. */
const UNNAMED = "unnamed";

export class Attempts {
  /** Whether any attempt may have reached the pool and had an effect there. */
  arrived = false;
  private readonly key = randomUUID();
  private readonly headers: HeaderMap;
  private volatile: "no" | "allowed" | "sent" = "no";
  private refused = false;

  constructor(
    private readonly pool: Pool,
    private readonly request: IncomingMessage,
    private readonly path: string,
    private readonly patience: number,
  ) {
    this.headers = withoutHopByHop(request.headers, FRAMING);
    if (!request.headers["idempotency-key"]?.toString().trim()) this.headers["idempotency-key"] = this.key;
  }

  /** Sends the client's request itself. `silence` is how long the pool may stay silent. */
  sendRequest(body: HeldBody, run: string | undefined, silence: number): ClientRequest {
    const { method = "GET", headers: received } = this.request;
    const headers = { ...this.headers };
    for (const name of FRAMING) if (received[name]) headers[name] = received[name];
    const what = {
      run: run ?? (this.volatile === "sent" ? UNNAMED : undefined),
      volatile: this.volatile !== "no",
      refused: this.refused,
    };
    const request = this.send(method, headers, what, silence);
    body.sendTo(request);
    return request;
  }

  /** Sends a GET as the client, to ask for the rest of the run or to say that the edge is leaving. */
  sendMessage(what: Partial<EdgeRequest>, silence: number): ClientRequest {
    return this.send("GET", this.headers, what, silence).end();
  }

  /** The pool did nothing with the first attempt, since its run could not have been stored. */
  allowVolatile(): void {
    this.arrived = false;
    this.volatile = "allowed";
  }

  /** The upstream did nothing with the run, so what follows is a first attempt. */
  bypass(): void {
    this.refused = true;
    this.arrived = false;
  }

  private send(method: string, given: HeaderMap, what: Partial<EdgeRequest>, silence: number): ClientRequest {
    const { key, patience, arrived: resent, path } = this;
    // The last attempt may have failed because a balancer compressed the envelope.
    const plain: HeaderMap = resent ? { "accept-encoding": "identity" } : {};
    const headers = { ...given, ...plain, [EDGE]: edgeHeader({ key, patience, resent, ...what }) };
    return this.pool.request({ method, path, headers, silence }, () => {
      this.arrived = true;
      if (what.volatile) this.volatile = "sent";
    });
  }
}

/** Once there is a reply, a broken connection shows in its body. */
export async function replyTo(request: ClientRequest): Promise<IncomingMessage> {
  request.on("error", () => {});
  const [reply] = await once(request, "response");
  return reply;
}
