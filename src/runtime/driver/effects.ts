/** Carries out the effects that a run returns: prepares and sends its requests, and wakes it on time. */
import type { Config } from "../../config/config.ts";
import { lengthOf } from "../../core/json/slices.ts";
import type { TurnRecord } from "../../core/log/format.ts";
import { placeOf } from "../../core/run/conversation.ts";
import type { Run } from "../../core/run/run.ts";
import type { Effect, Input } from "../../core/run/signals.ts";
import type { Monitor } from "../../telemetry/monitor.ts";
import type { UpstreamRequest } from "../../upstream/connections.ts";
import type { LocalReplica } from "../cluster/local-replica.ts";
import type { MemoryBudget } from "../cluster/memory-budget.ts";
import type { AbandonTimer } from "./abandon-timer.ts";
import type { Assignment } from "./assignment.ts";
import type { EarlierTurns } from "./earlier-turns.ts";
import type { LegOwner } from "./open-leg.ts";
import { mayStartLeg, type Ownership } from "./ownership.ts";
import { postOf, Requests, requestOf } from "./requests.ts";
import type { RunStorage } from "./run-storage.ts";

export interface EffectsParts {
  replica: LocalReplica;
  config: Config;
  monitor: Monitor;
  memoryBudget: MemoryBudget;
  earlierTurns: EarlierTurns;
}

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
  readonly requests: Requests;
  historyLength = 0;
  /** The conversation's earlier turns. Kept once read, so that the run can go on if the store loses them. */
  private history?: TurnRecord[];
  /** A leg that the run has asked for, and that has not been prepared yet. */
  private dueLeg?: { withHistory: boolean };
  private timer?: NodeJS.Timeout;

  constructor(
    private readonly parts: EffectsParts,
    private readonly assignment: Assignment,
    private readonly storage: RunStorage,
    private readonly owner: EffectsOwner,
  ) {
    const { maxEventBytes } = assignment.api.config;
    const limits = { maxEventBytes, memoryBudget: parts.memoryBudget, leasePause: parts.replica.lease.pause };
    this.requests = new Requests(assignment, limits, owner, storage.writer);
  }

  apply(effect: Effect): void {
    const { owner, requests } = this;
    const { request } = this.assignment;
    if (effect.do === "prepare") this.dueLeg = effect;
    else if (effect.do === "send") owner.failOnError(this.send(postOf(effect, request), effect.repeatable));
    else if (effect.do === "send_beside") owner.failOnError(requests.sendBeside(postOf(effect, request)));
    else if (effect.do === "resume") owner.failOnError(this.send(requestOf(effect.request, request), true));
    else if (effect.do === "peek") owner.failOnError(requests.sendPeek(requestOf(effect.request, request)));
    else if (effect.do === "close") requests.close(effect.how);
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
    if (!owner.hasReader && !needsNoClient) await owner.abandonTimer?.clientIsBack();
    if (withHistory && !this.history) {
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
    const leg = this.requests.open(counts.legs);
    const isJustCreated = this.assignment.arrival === "created" && marks.length === 0;
    // The leg is stored first. A successor that found no trace of it would tell the client that nothing was done.
    await Promise.all([
      storage.wait.for(storage.writer.flush()),
      isJustCreated || owner.refreshBeforeSending(),
    ]);
    const headers = { ...request.headers, ...this.parts.monitor.traceHeaders(owner.run) };
    await leg.send({ ...request, headers }, repeatable);
  }

  /** Reads a queued turn's place in its conversation, and pokes the turn that it waits for. */
  private async askPlace(): Promise<void> {
    const { replica } = this.parts;
    await this.storage.refresh();
    const { behind } = placeOf(this.owner.run.spec.id, this.assignment.conversation);
    if (behind !== undefined && this.owner.live) replica.inBackground(replica.poke(behind));
  }
}
