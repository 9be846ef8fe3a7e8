/** Carries out the effects that a run returns: prepares and sends its requests, and wakes it on time. */
import { lengthOf } from "../../core/json/slices.ts";
import type { HeaderMap, TurnRecord } from "../../core/log/format.ts";
import { placeOf } from "../../core/run/conversation.ts";
import type { ResumeRequest } from "../../core/run/legs.ts";
import type { Run } from "../../core/run/run.ts";
import type { Effect, Input } from "../../core/run/signals.ts";
import type { LiveRequest } from "../../store/records.ts";
import type { UpstreamRequest } from "../../upstream/connections.ts";
import type { AbandonTimer } from "./abandon-timer.ts";
import type { Assignment } from "./assignment.ts";
import { Credentials } from "./credentials.ts";
import { type LegOwner, OpenLeg } from "./open-leg.ts";
import { mayStartLeg, type Ownership } from "./ownership.ts";
import type { DriverParts } from "./parts.ts";
import type { RunKeeper } from "./run-storage.ts";

export interface EffectsOwner extends LegOwner {
  readonly run: Run;
  readonly ownership: Ownership;
  readonly live: boolean;
  readonly hasReader: boolean;
  readonly abandonTimer?: AbandonTimer;
  /** `note`, then `carryOut`. */
  tell(input: Input): void;
  /** Fails the run if the work throws. */
  failOnError(work: Promise<void>): Promise<void>;
  onRunEnded(): void;
}

export class Effects {
  leg?: OpenLeg;
  readonly credentials: Credentials;
  historyLength = 0;
  /** At most one second request is open beside the leg. */
  private second?: OpenLeg;
  /** The conversation's earlier turns. Kept once read, so that the run can go on if the store loses them. */
  private history?: TurnRecord[];
  /** A leg that the run has asked for, and that has not been prepared yet. */
  private dueLeg?: { withHistory: boolean };
  private timer?: NodeJS.Timeout;

  constructor(
    private readonly parts: DriverParts,
    private readonly assignment: Assignment,
    private readonly storage: RunKeeper,
    private readonly owner: EffectsOwner,
  ) {
    this.credentials = new Credentials(assignment.upstream.auth, assignment.credentials);
  }

  /** The headers of the upstream's successful reply. */
  get upstreamHeaders(): HeaderMap | undefined {
    return this.leg?.headers ?? this.second?.headers;
  }

  apply(effect: Effect): void {
    const { owner } = this;
    const { request } = this.assignment;
    if (effect.do === "prepare") this.dueLeg = effect;
    else if (effect.do === "send") owner.failOnError(this.send(postOf(effect, request), effect.repeatable));
    else if (effect.do === "send_beside") owner.failOnError(this.sendAgain(postOf(effect, request)));
    else if (effect.do === "resume") owner.failOnError(this.send(requestOf(effect.request, request), true));
    else if (effect.do === "peek") owner.failOnError(this.sendPeek(requestOf(effect.request, request)));
    else if (effect.do === "close") this.closeRequests(effect.how);
    else if (effect.do === "ask_place") owner.failOnError(this.askPlace());
    else if (effect.do === "end") owner.onRunEnded();
    else {
      this.clearTimer();
      this.timer = setTimeout(() => owner.tell({ is: "woken" }), effect.at - Date.now());
    }
  }

  /** Apart from `apply`, so that a draining replica can hand the run over before the leg begins. */
  prepareDueLeg(): void {
    const { owner, dueLeg } = this;
    if (dueLeg && owner.live && mayStartLeg(owner.ownership))
      owner.failOnError(this.prepare(dueLeg.withHistory));
  }

  closeRequests(how: "abort" | "release"): void {
    this.leg?.close(how);
    this.second?.close("abort");
    this.leg = undefined;
    this.second = undefined;
  }

  clearTimer(): void {
    clearTimeout(this.timer);
  }

  private async prepare(withHistory: boolean): Promise<void> {
    const { owner } = this;
    const { header, api, slot } = this.assignment;
    const { earlierTurns, config, replica } = this.parts;
    this.dueLeg = undefined;
    // A re-attach costs nothing, and a model's client with a key expects to find the answer when it is back.
    const needsNoClient = owner.run.legs.remote?.isWorking || (api.protocol.isModelApi && header.join.keyed);
    if (!owner.hasReader && !needsNoClient) {
      owner.note({ is: "waiting", for: this.parts.replica.lease.healthy ? "client" : "store" });
      await owner.abandonTimer?.clientIsBack();
    }
    if (withHistory && !this.history) {
      owner.note({ is: "waiting", for: "store" });
      this.history = (await earlierTurns.of(header.spec, slot, config.storePatience)).earlier;
      this.historyLength = lengthOf(this.history);
    }
    if (mayStartLeg(owner.ownership))
      owner.tell({ is: "prepared", replica: replica.id, earlier: this.history });
    else this.dueLeg = { withHistory };
  }

  private async send(request: UpstreamRequest, repeatable: boolean): Promise<void> {
    const { owner, storage } = this;
    const { counts, marks } = owner.run.state.timeline;
    this.credentials.forLeg(counts.legs);
    // The leg counts as open from now on, so that it can be closed before its request has been sent.
    const leg = new OpenLeg(this.parts, this.assignment, this.credentials, owner, storage.writer);
    this.leg = leg;
    if (storage.storeLeg) {
      const isJustCreated = this.assignment.arrival === "created" && marks.length === 0;
      owner.note({ is: "waiting", for: "store" });
      await Promise.all([storage.storeLeg(), isJustCreated || owner.refreshBeforeSending()]);
    }
    const headers = { ...request.headers, ...this.parts.monitor.traceHeaders(owner.run) };
    await leg.send({ ...request, headers }, repeatable);
  }

  private sendPeek(request: UpstreamRequest): Promise<void> {
    return this.sendSecond(request, ({ reply }) => this.owner.note({ is: "peeked", reply }));
  }

  /** Sends the leg a second time. If the upstream refuses the second request, the first goes on. */
  private sendAgain(request: UpstreamRequest): Promise<void> {
    return this.sendSecond(request, (input) => input.reply.status < 300 && this.owner.note(input));
  }

  /** The run hears only of the second request's reply. A failure is ignored, since the leg is still open. */
  private sendSecond(request: UpstreamRequest, onReply: (input: Input & { is: "reply" }) => void) {
    const { owner } = this;
    this.second?.close("abort");
    this.second = new OpenLeg(this.parts, this.assignment, this.credentials, {
      note: (input) => input.is === "reply" && onReply(input),
      carryOut: () => owner.carryOut(),
      onRead() {},
      onFirstEvent() {},
      maySend: () => owner.maySend(),
      refreshBeforeSending: () => owner.refreshBeforeSending(),
    });
    return this.second.send(request, true);
  }

  /** Reads a queued turn's place in its conversation, and pokes the turn that it waits for. */
  private async askPlace(): Promise<void> {
    const { replica } = this.parts;
    await this.storage.refresh();
    const { behind } = placeOf(this.owner.run.spec.id, this.assignment.conversation);
    if (behind !== undefined && this.owner.live) replica.inBackground(replica.poke(behind));
  }
}

function postOf({ body, idleLimits }: Partial<UpstreamRequest>, create: LiveRequest): UpstreamRequest {
  return { ...create, method: "POST", body, idleLimits };
}

function requestOf({ method, path, query }: ResumeRequest, create: LiveRequest): UpstreamRequest {
  const queries = [/\?(.*)/s.exec(create.path)?.[1], new URLSearchParams(query).toString()].filter(Boolean);
  const search = queries.length > 0 ? `?${queries.join("&")}` : "";
  return { method, path: path + search, headers: create.headers };
}
