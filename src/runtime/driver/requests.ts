/** A driver's requests to its upstream: the one that is open, and a second beside it. */

import type { HeaderMap, StoredRequest } from "../../core/log/format.ts";
import type { ResumeRequest } from "../../core/run/legs.ts";
import type { Input } from "../../core/run/signals.ts";
import type { UpstreamRequest } from "../../upstream/connections.ts";
import type { MemoryBudget } from "../cluster/memory-budget.ts";
import type { Assignment } from "./assignment.ts";
import { Credentials } from "./credentials.ts";
import { type LegOwner, OpenLeg } from "./open-leg.ts";

export class Requests {
  leg?: OpenLeg;
  readonly credentials: Credentials;
  private second?: OpenLeg;

  constructor(
    private readonly assignment: Assignment,
    private readonly owner: LegOwner,
    private readonly memoryBudget: MemoryBudget,
    private readonly leasePause: number,
  ) {
    this.credentials = new Credentials(assignment.upstream.auth, assignment.credentials);
  }

  /** It counts as open from now on, so that it can be closed before it has left. */
  open(legNumber: number): OpenLeg {
    this.credentials.forLeg(legNumber);
    this.leg = this.legOf(this.owner);
    return this.leg;
  }

  sendPeek(visit: ResumeRequest): Promise<void> {
    return this.beside(requestOf(visit, this.assignment.request), (input) => ({
      is: "peeked",
      reply: input.reply,
    }));
  }

  /** The leg again. A refusal of it is no reason to give up the first. */
  sendBeside(request: UpstreamRequest): Promise<void> {
    return this.beside(request, (input) => (input.reply.status < 300 ? input : undefined));
  }

  close(how: "abort" | "release"): void {
    this.leg?.close(how);
    this.second?.close("abort");
    this.leg = undefined;
    this.second = undefined;
  }

  /** Only its reply counts: if it fails, the request that is open is still there. */
  private beside(
    request: UpstreamRequest,
    inputOf: (input: Input & { is: "reply" }) => Input | undefined,
  ): Promise<void> {
    const { owner } = this;
    this.second?.close("abort");
    this.second = this.legOf({
      note(input) {
        const told = input.is === "reply" && inputOf(input);
        if (told) owner.note(told);
      },
      carryOut: () => owner.carryOut(),
      onRead() {},
      onFirstEvent() {},
      maySend: () => owner.maySend(),
      lookBeforeSending: () => owner.lookBeforeSending(),
    });
    return this.second.send(request, true);
  }

  /** Those of the upstream's first success. */
  get headers(): HeaderMap | undefined {
    return this.leg?.headers ?? this.second?.headers;
  }

  private legOf(owner: LegOwner): OpenLeg {
    const { memoryBudget, leasePause } = this;
    const { upstream } = this.assignment;
    const limits = { maxEventBytes: this.assignment.api.config.maxEventBytes, memoryBudget, leasePause };
    return new OpenLeg(upstream, this.credentials, limits, owner);
  }
}

export function postOf(
  { body, idleLimits }: Pick<UpstreamRequest, "body" | "idleLimits">,
  create: StoredRequest,
): UpstreamRequest {
  return { ...create, method: "POST", body, idleLimits };
}

export function requestOf({ method, path, query }: ResumeRequest, create: StoredRequest): UpstreamRequest {
  const queries = [/\?(.*)/s.exec(create.path)?.[1], new URLSearchParams(query).toString()].filter(Boolean);
  return {
    method,
    path: queries.length > 0 ? `${path}?${queries.join("&")}` : path,
    headers: create.headers,
  };
}
