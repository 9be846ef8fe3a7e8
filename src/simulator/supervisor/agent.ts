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

export async function runAgent(leg: Leg): Promise<LegEnd> {
  const { task, script, progress, longTask, traced, requestId, switches, builder, send, runTool } = leg;
  const firstStep = script[progress.next]?.step ?? 1;
  if (switches.chat !== "off") return sendAll(builder.chat(task.answer)).then(() => "answer");
  await sendAll(builder.opening());
  const end = await play();
  const cutShort = end === "checkpoint" && ["hang", "reset"].includes(switches.afterCheckpoint);
  if (end !== "error" && !cutShort) await sendAll(builder.closing(traced));
  return end;

  async function play(): Promise<LegEnd> {
    for (let at = progress.next; at < script.length; at++) {
      const line = script[at] as ScriptLine;
      const next = script[at + 1];
      if (line.step === switches.errorStep && line.role === "say") {
        await send(builder.error(STREAM_ERROR));
        return "error";
      }
      await perform(line, script[at - 1], next === undefined);
      if (line.role === "ask") {
        if (switches.checkpointWithApproval) await checkpoint(line.step);
        return "approval";
      }
      if (next === undefined || next.step === line.step) continue;
      if (limitFallsAfter(line.step)) return stopAtLimit(line.step);
      if (switches.lifecycle === "double" && line.step === firstStep) {
        await sendAll([...builder.closing(traced), ...builder.opening()]);
      }
    }
    return "answer";
  }

  async function perform(line: ScriptLine, previous: ScriptLine | undefined, last: boolean): Promise<void> {
    let { item } = line;
    if (item.call_id && line.step === firstStep && progress.attempt > 0) {
      item = { ...item, call_id: `${item.call_id}_again${progress.attempt}` };
    }
    if (line.role === "result" && previous?.role === "ask") {
      if (progress.denied) item = { ...item, output: "The user declined." };
      else runTool(line.step, String(item.call_id));
    }
    if (line.role === "result" && switches.toolMs > 0) await sleep(switches.toolMs);
    if (line.role === "say" && switches.reasoning) {
      await emit({ type: "reasoning", id: `rs_${randomUUID()}`, summary: [] }, { step: line.step });
    }
    await emit(item, {
      step: line.showsStep ? line.step : undefined,
      streamed: line.role === "say",
      last,
    });
    if (line.role === "call") runTool(line.step, String(item.call_id));
  }

  function limitFallsAfter(step: number): boolean {
    return (
      task.steps[step - 1]?.limitAfter ?? (switches.stepsPerLeg > 0 && step % switches.stepsPerLeg === 0)
    );
  }

  async function stopAtLimit(step: number): Promise<LegEnd> {
    const note = (text: string) => assistantMessage(text, { id: `msg_${randomUUID()}` });
    if (!longTask) {
      await emit(note(OUT_OF_TIME), { step: step + 1, streamed: true });
      return "out_of_time";
    }
    await checkpoint(step);
    if (switches.afterCheckpoint === "message") {
      await emit(note(PAUSE_NOTE));
    }
    return "checkpoint";
  }

  function checkpoint(step: number): Promise<void> {
    return emit({ type: "task_continue_request", id: `continue_${randomUUID()}`, step }, { last: true });
  }

  async function emit(item: WireItem, { step, streamed = false, last = false }: ItemOptions = {}) {
    const shownStep = step !== undefined && switches.stepRestarts ? step - firstStep + 1 : step;
    const events = builder.item(item, shownStep, streamed);
    if (last) {
      const trace = traced ? { trace: { spans: [] } } : {};
      Object.assign(events.at(-1) as WireEvent, {
        databricks_output: { databricks_request_id: requestId, ...trace },
      });
      if (streamed && !switches.finalDone && switches.lifecycle === "sparse") events.pop();
    }
    await sendAll(events);
  }

  async function sendAll(events: WireEvent[]): Promise<void> {
    for (const event of events) {
      if (switches.deltaMs > 0 && "delta" in event) await sleep(switches.deltaMs);
      await send(event);
    }
  }
}
