/** What the simulated agent will say and do for a prompt. It depends on nothing but its inputs. */
import { createHash } from "node:crypto";
import type { Switches } from "./switches.ts";

export type WireItem = Record<string, unknown>;

export interface Step {
  kind: "tool" | "hand-off" | "approval";
  say: string;
  result: string;
  /** Whether the time limit falls after this step. Overrides `stepsPerLeg`. */
  limitAfter?: boolean;
}

export interface Task {
  steps: Step[];
  answer: string;
}

/** One item of the agent's work. */
export interface ScriptLine {
  item: WireItem;
  step: number;
  /** `say` is streamed; a `call` starts a tool, and its `result` comes when that has run. */
  role: "say" | "call" | "result" | "ask" | "marker";
  /** Only the supervisor's own events carry their step. */
  showsStep: boolean;
}

export const SUB_AGENT = "analyst";
export const HAND_BACK = "<name>supervisor</name>";

const WORK = [
  "the sales tables",
  "last year's figures",
  "the regional split",
  "the outliers",
  "the forecasts",
  "the totals",
];

export function defaultTask(prompt: string, { steps, approvalStep }: Switches): Task {
  return {
    steps: Array.from({ length: steps }, (_, index) => {
      const work = WORK[index % WORK.length];
      const kind = index + 1 === approvalStep ? "approval" : index % 3 === 2 ? "hand-off" : "tool";
      return {
        kind,
        say: `Step ${index + 1}: I am checking ${work}.`,
        result: `Checked ${work} (${index + 1}).`,
      };
    }),
    answer: `Here is the answer to "${prompt}": all ${steps} checks agree, so the report is ready.`,
  };
}

/** `turn` keeps the ids of a conversation's turns apart. */
export function scriptOf(task: Task, prompt: string, turn: number, switches: Switches): ScriptLine[] {
  const seed = createHash("sha256").update(`${turn} ${prompt}`).digest("hex").slice(0, 8);
  let count = 0;
  const id = (kind: string) => {
    if (switches.ids === "missing") return {};
    return { id: switches.ids === "unique" ? `${kind}_${seed}_${count++}` : `${kind}_${seed}` };
  };
  const message = (text: string) => assistantMessage(text, id("msg"));

  const lines = task.steps.flatMap(({ kind, say, result }, index): ScriptLine[] => {
    const step = index + 1;
    const line = (role: ScriptLine["role"], item: WireItem, showsStep = true): ScriptLine => ({
      role,
      item,
      step,
      showsStep,
    });
    const callId = `${kind === "approval" ? "approval" : "call"}_${seed}_${step}`;
    const call = (name: string) => ({
      type: "function_call",
      ...id("fc"),
      call_id: callId,
      name,
      arguments: `{"step":${step}}`,
    });
    const output = (text: string) => ({ type: "function_call_output", call_id: callId, output: text });
    const said = line("say", message(say));
    if (kind === "tool") return [said, line("call", call("query")), line("result", output(result))];
    if (kind === "approval") {
      const ask = {
        type: "mcp_approval_request",
        id: callId,
        name: "send_email",
        arguments: "{}",
        server_label: "mail",
      };
      return [said, line("ask", ask), line("result", output(result))];
    }
    return [
      said,
      line("call", call(SUB_AGENT)),
      line("marker", message(`<name>${SUB_AGENT}</name>`), false),
      line("result", message(result), false),
      ...(switches.handOffOutput ? [line("marker", output("Handed back."), false)] : []),
      line("marker", message(HAND_BACK), false),
    ];
  });
  return [
    ...lines,
    { role: "say", item: message(task.answer), step: task.steps.length + 1, showsStep: true },
  ];
}

export function assistantMessage(text: string, id: { id?: string }): WireItem {
  return { type: "message", ...id, role: "assistant", content: [{ type: "output_text", text }] };
}

export function textOf(item: WireItem): string {
  const { content } = item;
  if (!Array.isArray(content)) return typeof content === "string" ? content : "";
  return content.map((part: { text?: string } | null) => part?.text ?? "").join("");
}
