/** The simulated agent's work for one request, from where the history left off to where this leg ends. */
import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import type { EventBuilder, WireEvent } from "./events.ts";
import { PAUSE_NOTE, type Progress } from "./history.ts";
import { assistantMessage, type ScriptLine, type Task, type WireItem } from "./script.ts";
import type { Switches } from "./switches.ts";

export const OUT_OF_TIME = "I have run out of time. Shall I continue, or wrap up with what I have?";
export const STREAM_ERROR = "The warehouse is on fire.";

export interface Leg {
  task: Task;
  script: ScriptLine[];
  progress: Progress;
  longTask: boolean;
  traced: boolean;
  requestId: string;
  switches: Switches;
  builder: EventBuilder;
  send(event: WireEvent): Promise<void>;
  runTool(step: number, callId: string): void;
}

export type LegEnd = "answer" | "approval" | "checkpoint" | "out_of_time" | "error";

/** The `last` item of a leg carries Databricks' request id and trace. */
type ItemOptions = { step?: number; streamed?: boolean; last?: boolean };

export class Agent {
  private readonly firstStep: number;

  constructor(private readonly leg: Leg) {
    this.firstStep = leg.script[leg.progress.next]?.step ?? 1;
  }

  async work(): Promise<LegEnd> {
    const { builder, task, switches } = this.leg;
    if (switches.chat !== "off") return this.sendAll(builder.chat(task.answer)).then(() => "answer");
    await this.sendAll(builder.opening());
    const end = await this.play();
    const cutShort = end === "checkpoint" && ["hang", "reset"].includes(this.leg.switches.afterCheckpoint);
    if (end !== "error" && !cutShort) await this.sendAll(this.leg.builder.closing(this.leg.traced));
    return end;
  }

  private async play(): Promise<LegEnd> {
    const { script, progress, switches, builder, traced } = this.leg;
    for (let at = progress.next; at < script.length; at++) {
      const line = script[at] as ScriptLine;
      const next = script[at + 1];
      if (line.step === switches.errorStep && line.role === "say") {
        await this.leg.send(builder.error(STREAM_ERROR));
        return "error";
      }
      await this.perform(line, script[at - 1], next === undefined);
      if (line.role === "ask") {
        if (switches.checkpointWithApproval) await this.checkpoint(line.step);
        return "approval";
      }
      if (next === undefined || next.step === line.step) continue;
      if (this.limitFallsAfter(line.step)) return this.stopAtLimit(line.step);
      if (switches.lifecycle === "double" && line.step === this.firstStep) {
        await this.sendAll([...builder.closing(traced), ...builder.opening()]);
      }
    }
    return "answer";
  }

  private async perform(line: ScriptLine, previous: ScriptLine | undefined, last: boolean): Promise<void> {
    const { progress, switches } = this.leg;
    let { item } = line;
    if (item.call_id && line.step === this.firstStep && progress.attempt > 0) {
      item = { ...item, call_id: `${item.call_id}_again${progress.attempt}` };
    }
    if (line.role === "result" && previous?.role === "ask") {
      if (progress.denied) item = { ...item, output: "The user declined." };
      else this.leg.runTool(line.step, String(item.call_id));
    }
    if (line.role === "result" && switches.toolMs > 0) await sleep(switches.toolMs);
    if (line.role === "say" && switches.reasoning) {
      await this.emit({ type: "reasoning", id: `rs_${randomUUID()}`, summary: [] }, { step: line.step });
    }
    await this.emit(item, {
      step: line.showsStep ? line.step : undefined,
      streamed: line.role === "say",
      last,
    });
    if (line.role === "call") this.leg.runTool(line.step, String(item.call_id));
  }

  private limitFallsAfter(step: number): boolean {
    const { task, switches } = this.leg;
    return (
      task.steps[step - 1]?.limitAfter ?? (switches.stepsPerLeg > 0 && step % switches.stepsPerLeg === 0)
    );
  }

  private async stopAtLimit(step: number): Promise<LegEnd> {
    const note = (text: string) => assistantMessage(text, { id: `msg_${randomUUID()}` });
    if (!this.leg.longTask) {
      await this.emit(note(OUT_OF_TIME), { step: step + 1, streamed: true });
      return "out_of_time";
    }
    await this.checkpoint(step);
    if (this.leg.switches.afterCheckpoint === "message") {
      await this.emit(note(PAUSE_NOTE));
    }
    return "checkpoint";
  }

  private checkpoint(step: number): Promise<void> {
    return this.emit({ type: "task_continue_request", id: `continue_${randomUUID()}`, step }, { last: true });
  }

  private async emit(item: WireItem, { step, streamed = false, last = false }: ItemOptions = {}) {
    const { switches, builder, requestId, traced } = this.leg;
    const shownStep = step !== undefined && switches.stepRestarts ? step - this.firstStep + 1 : step;
    const events = builder.item(item, shownStep, streamed);
    if (last) {
      const trace = traced ? { trace: { spans: [] } } : {};
      Object.assign(events.at(-1) as WireEvent, {
        databricks_output: { databricks_request_id: requestId, ...trace },
      });
      if (streamed && !switches.finalDone && switches.lifecycle === "sparse") events.pop();
    }
    await this.sendAll(events);
  }

  private async sendAll(events: WireEvent[]): Promise<void> {
    const { deltaMs } = this.leg.switches;
    for (const event of events) {
      if (deltaMs > 0 && "delta" in event) await sleep(deltaMs);
      await this.leg.send(event);
    }
  }
}
