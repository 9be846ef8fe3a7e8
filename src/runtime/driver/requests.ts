/** A driver's requests to its upstream: the open leg, and at most one second request beside it. */

import type { HeaderMap, StoredRequest } from "../../core/log/format.ts";
import type { ResumeRequest } from "../../core/run/legs.ts";
import type { Input } from "../../core/run/signals.ts";
import type { UpstreamRequest } from "../../upstream/connections.ts";
import type { Shortcut } from "../../upstream/leg.ts";
import type { Assignment } from "./assignment.ts";
import { Credentials } from "./credentials.ts";
import { type LegLimits, type LegOwner, OpenLeg } from "./open-leg.ts";

export class Requests {
  leg?: OpenLeg;
  readonly credentials: Credentials;
  private second?: OpenLeg;

  constructor(
    private readonly assignment: Assignment,
    private readonly limits: LegLimits,
    private readonly owner: LegOwner,
    private readonly shortcut: Shortcut,
  ) {
    this.credentials = new Credentials(assignment.upstream.auth, assignment.credentials);
  }

  /** The leg counts as open from now on, so that it can be closed before its request has been sent. */
  open(legNumber: number): OpenLeg {
    this.credentials.forLeg(legNumber);
    this.leg = new OpenLeg(
      this.assignment.upstream,
      this.credentials,
      this.limits,
      this.owner,
      this.shortcut,
    );
    return this.leg;
  }

  sendPeek(request: UpstreamRequest): Promise<void> {
    return this.beside(request, ({ reply }) => ({ is: "peeked", reply }));
  }

  /** Sends the leg a second time. If the upstream refuses the second request, the first goes on. */
  sendBeside(request: UpstreamRequest): Promise<void> {
    return this.beside(request, (input) => (input.reply.status < 300 ? input : undefined));
  }

  close(how: "abort" | "release"): void {
    this.leg?.close(how);
    this.second?.close("abort");
    this.leg = undefined;
    this.second = undefined;
  }

  /** The run hears only of the second request's reply. A failure is ignored, since the leg is still open. */
  private beside(
    request: UpstreamRequest,
    inputOf: (input: Input & { is: "reply" }) => Input | undefined,
  ): Promise<void> {
    const { owner } = this;
    this.second?.close("abort");
    this.second = new OpenLeg(this.assignment.upstream, this.credentials, this.limits, {
      note(input) {
        const told = input.is === "reply" && inputOf(input);
        if (told) owner.note(told);
      },
      carryOut: () => owner.carryOut(),
      onRead() {},
      onFirstEvent() {},
      maySend: () => owner.maySend(),
      refreshBeforeSending: () => owner.refreshBeforeSending(),
    });
    return this.second.send(request, true);
  }

  /** The headers of the upstream's successful reply. */
  get headers(): HeaderMap | undefined {
    return this.leg?.headers ?? this.second?.headers;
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
