/** Generates one response. Each event goes into a log once, and any number of connections can read that log. */

import { setTimeout as sleep } from "node:timers/promises";
import type { Fields, WireEvent } from "../json.ts";
import { newId } from "../openai.ts";
import { changesOf, ITEM_DONE } from "./items.ts";
import type { CreateRequest } from "./request.ts";
import { FAILURE, OVERLOAD, type Task, taskFor } from "./script.ts";
import { statelessTaskFor } from "./stateless-script.ts";
import type { ResolvedSwitches, ResponseFault } from "./switches.ts";

export type Status = "queued" | "in_progress" | "cancelled" | Task["ending"];

export interface SimulatedResponse {
  id: string;
  status: Status;
  events: WireEvent[];
}

export type BeforeEvent = (event: WireEvent, response: SimulatedResponse) => unknown;

const USAGE = { input_tokens: 9, output_tokens: 20, total_tokens: 29 };

class Crash extends Error {}
class Cancelled extends Error {}
class Overloaded extends Error {}

export class ResponseJob {
  readonly state: SimulatedResponse;
  readonly createdAt = Date.now();
  /** An agent server numbers only the events that it stores. */
  readonly numbered: boolean;
  private readonly task: Task;
  private readonly waiting = new Set<() => void>();
  private output: Fields[] = [];
  private finishedItems = 0;
  private attempt = 1;

  constructor(
    readonly request: CreateRequest,
    private readonly switches: ResolvedSwitches,
    private readonly fault: ResponseFault,
    private readonly beforeEvent?: BeforeEvent,
  ) {
    const queued = request.background && !switches.bareFrames;
    this.state = { id: newId("resp"), status: queued ? "queued" : "in_progress", events: [] };
    this.numbered = switches.hasDatabase && (request.background || !switches.bareFrames);
    this.task = request.store
      ? taskFor(request)
      : statelessTaskFor(request, fault.afterQuote ?? switches.afterQuote);
  }

  get ended(): boolean {
    return this.state.status !== "queued" && this.state.status !== "in_progress";
  }

  get hidesEnding(): boolean {
    return this.switches.hidesEnding && this.request.background && this.state.status !== "cancelled";
  }

  async run(): Promise<void> {
    try {
      await this.tryTask();
    } catch (error) {
      if (error instanceof Cancelled) return;
      if (error instanceof Overloaded) return this.endOverloaded();
      if (!(error instanceof Crash)) throw error;
      this.attempt++;
      if (this.switches.flavour === "agent-server") this.finishedItems = 0;
      this.output = this.output.slice(0, this.finishedItems);
      await this.run();
    }
  }

  cancel(): void {
    if (this.ended) return;
    this.state.status = "cancelled";
    this.wake();
  }

  keepAlive(): void {
    this.state.events.push(this.withNumber({ type: "keepalive" }));
    this.wake();
  }

  /** Resolves with true at the next event or change of status, or with false after `ms`. */
  changed(ms: number): Promise<boolean> {
    return new Promise((resolve) => {
      const settle = (changed = true) => {
        clearTimeout(timer);
        this.waiting.delete(settle);
        resolve(changed);
      };
      const timer = setTimeout(settle, ms, false);
      this.waiting.add(settle);
    });
  }

  poll(): Fields {
    const { id, status } = this.state;
    const output = this.ended || this.switches.pollShowsPartial ? this.output : [];
    if (this.switches.barePoll) return { id, status, output, attempt_number: this.attempt };
    return { ...this.snapshot(status), output };
  }

  private async tryTask(): Promise<void> {
    await this.open();
    for (const [index, step] of this.task.steps.entries()) {
      if (index < this.finishedItems) continue;
      if (index === 1 && !this.switches.bareFrames) await this.add({ type: "keepalive" });
      for (const [event, item] of changesOf(step, index, this.request.store)) {
        if (this.switches.deltaMs > 0 && "delta" in event) await sleep(this.switches.deltaMs);
        await this.add(event, () => {
          this.output = [...this.output.slice(0, index), item];
          if (event.type === ITEM_DONE) this.finishedItems++;
        });
      }
    }
    await this.end();
  }

  private async open(): Promise<void> {
    const { attempt, state } = this;
    if (attempt > 1 && this.switches.flavour === "agent-server") {
      await this.add({ type: "response.resumed", attempt });
    }
    if (this.switches.bareFrames) return;
    await this.add({ type: "response.created", response: { ...this.snapshot(state.status), output: [] } });
    if (this.request.background && attempt === 1) {
      await this.add({ type: "response.queued", response: this.snapshot("queued") });
      while (this.switches.staysQueued && !this.ended) await this.changed(this.switches.keepaliveMs);
    }
    await this.add({ type: "response.in_progress", response: this.snapshot("in_progress") }, () => {
      state.status = "in_progress";
    });
  }

  private async end(): Promise<void> {
    const { ending } = this.task;
    const event = this.lastEvent();
    const prepared = event && (await this.prepareEvent(event));
    if (this.ended) return;
    if (prepared && !this.hidesEnding) this.state.events.push(prepared);
    this.state.status = ending;
    this.wake();
  }

  private endOverloaded(): void {
    const { state } = this;
    const response = { ...this.snapshot("failed"), output: [], error: OVERLOAD };
    const error = { type: "service_unavailable_error", ...OVERLOAD, param: null };
    state.events.push(this.withNumber({ type: "error", error }));
    state.events.push(this.withNumber({ type: "response.failed", response }));
    state.status = "failed";
    this.wake();
  }

  private lastEvent(): WireEvent | undefined {
    const { ending } = this.task;
    const { bareFrames, endsWithDone } = this.switches;
    if (ending === "failed" && endsWithDone)
      return { type: "error", error: { type: FAILURE.code, ...FAILURE } };
    return bareFrames ? undefined : { type: `response.${ending}`, response: this.snapshot(ending) };
  }

  /** Runs `effect` at the moment the event is logged, so that a poll never shows more than the log. */
  private async add(event: WireEvent, effect?: () => void): Promise<void> {
    const prepared = await this.prepareEvent(event);
    if (this.ended) throw new Cancelled();
    effect?.();
    this.state.events.push(prepared);
    this.wake();
  }

  private async prepareEvent(event: WireEvent): Promise<WireEvent> {
    const { crashAfter } = this.switches;
    const mayCrash = crashAfter > 0 && this.request.background && this.attempt === 1;
    if (this.ended) throw new Cancelled();
    if (mayCrash && this.state.events.length === crashAfter) throw new Crash();
    if (this.state.events.length === this.fault.errorAfter) throw new Overloaded();
    const prepared = this.withNumber(event);
    await this.beforeEvent?.(prepared, this.state);
    return prepared;
  }

  private withNumber(event: WireEvent): WireEvent {
    if (!this.numbered) return event;
    const { id, events } = this.state;
    return { ...event, sequence_number: events.length, ...(this.switches.bareFrames && { response_id: id }) };
  }

  private snapshot(status: Status): Fields {
    const { model, background, store, previous } = this.request;
    const { ignoresBackground, zeroRetention } = this.switches;
    return {
      id: this.state.id,
      object: "response",
      created_at: Math.floor(this.createdAt / 1000),
      status,
      ...(!ignoresBackground && { background, store: store && !zeroRetention }),
      model,
      output: this.output,
      ...(previous && { previous_response_id: previous }),
      ...(status === "failed" && { error: FAILURE }),
      ...(status === "incomplete" && { incomplete_details: { reason: "max_output_tokens" } }),
      ...((status === "completed" || status === "incomplete") && { usage: USAGE }),
    };
  }

  private wake(): void {
    for (const settle of [...this.waiting]) settle();
  }
}
