/** A driver's requests to its upstream: the one that is open, and a peek beside it. */
import type { Room } from "../cluster/room.ts";
import type { StoredRequest } from "../log/format.ts";
import type { Visit } from "../run/kind.ts";
import type { UpstreamRequest } from "../transport/connections.ts";
import type { Assignment } from "./assignment.ts";
import { Credentials } from "./credentials.ts";
import { type LegOwner, OpenLeg } from "./open-leg.ts";

export class Requests {
  leg?: OpenLeg;
  readonly credentials: Credentials;
  private peek?: OpenLeg;

  constructor(
    private readonly assignment: Assignment,
    private readonly owner: LegOwner,
    private readonly room: Room,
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

  /** Only its reply counts: if it fails, there will be another. */
  sendPeek(visit: Visit): Promise<void> {
    const { owner } = this;
    this.peek?.close("abort");
    this.peek = this.legOf({
      note: (input) => (input.is === "reply" ? owner.note({ is: "peeked", reply: input.reply }) : undefined),
      carryOut: () => owner.carryOut(),
      onRead() {},
      onFirstEvent() {},
      maySend: () => owner.maySend(),
      lookBeforeSending: () => owner.lookBeforeSending(),
    });
    return this.peek.send(requestOf(visit, this.assignment.request), true);
  }

  close(how: "abort" | "release"): void {
    this.leg?.close(how);
    this.peek?.close("abort");
    this.leg = undefined;
    this.peek = undefined;
  }

  private legOf(owner: LegOwner): OpenLeg {
    const { room, leasePause } = this;
    const { upstream } = this.assignment;
    const limits = { maxEventBytes: upstream.config.maxEventBytes, room, leasePause };
    return new OpenLeg(upstream, this.credentials, limits, owner);
  }
}

export function requestOf({ method, path, query }: Visit, create: StoredRequest): UpstreamRequest {
  const queries = [/\?(.*)/s.exec(create.path)?.[1], new URLSearchParams(query).toString()].filter(Boolean);
  return {
    method,
    path: queries.length > 0 ? `${path}?${queries.join("&")}` : path,
    headers: create.headers,
  };
}
