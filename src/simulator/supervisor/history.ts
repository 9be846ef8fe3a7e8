/** The simulator keeps nothing between requests. It checks each request's history, and finds its position there. */
import { HAND_BACK, type ScriptLine, SUB_AGENT, textOf, type WireItem } from "./script.ts";

export class BadHistory extends Error {}

export interface Progress {
  /** The next line of the script. */
  next: number;
  /** How often the next call has been interrupted. */
  attempt: number;
  denied: boolean;
}

const isUser = (item: WireItem) => item.role === "user";
const isPrompt = (item: WireItem) => isUser(item) && textOf(item) !== "continue";

export const isInterruption = (item: WireItem) =>
  item.type === "function_call_output" && /interrupted/.test(String(item.output));

/** `work` is the items that follow the prompt. */
export function lastTurn(history: WireItem[]): { prompt: string; number: number; work: WireItem[] } {
  const at = history.findLastIndex(isPrompt);
  if (at < 0) throw new BadHistory("The history has no user message.");
  return {
    prompt: textOf(history[at] as WireItem),
    number: history.filter(isPrompt).length,
    work: history.slice(at + 1),
  };
}

const PAIRS = [
  { request: "task_continue_request", response: "task_continue_response", link: "continue_request_id" },
  { request: "mcp_approval_request", response: "mcp_approval_response", link: "approval_request_id" },
];

export function checkOrder(history: WireItem[]): void {
  const known = new Set<unknown>();
  const open = new Map<unknown, unknown>();
  for (const [at, item] of history.entries()) {
    for (const { request, response, link } of PAIRS) {
      const [before, after] = [history[at - 1], history[at + 1]];
      const unanswered = item.type === request && (after?.type !== response || after[link] !== item.id);
      if (unanswered || (item.type === response && before?.type !== request)) {
        throw new BadHistory(`Item ${at}: each ${response} must directly follow its ${request}.`);
      }
    }
    if (item.type === "reasoning" && "status" in item)
      throw new BadHistory(`Item ${at}: unknown field "status".`);
    if (item.type === "mcp_approval_request") known.add(item.id);
    if (item.type === "function_call") {
      known.add(item.call_id);
      open.set(item.call_id, item.name);
    }
    if (item.type === "function_call_output") {
      if (!known.delete(item.call_id)) throw new BadHistory(`Item ${at}: an output without a call.`);
      open.delete(item.call_id);
    }
    if (textOf(item) === HAND_BACK) for (const [id, name] of open) if (name === SUB_AGENT) open.delete(id);
    if (open.size > 0 && (isUser(item) || at === history.length - 1)) {
      throw new BadHistory(`The call ${[...open.keys()][0]} has no output.`);
    }
  }
}

export function progressOf(work: WireItem[], script: ScriptLine[]): Progress {
  const progress = { next: 0, attempt: 0, denied: false };
  for (const item of work) {
    const last = script[progress.next - 1];
    if (isUser(item) || isOutsideScript(item)) continue;
    if (item.type === "mcp_approval_response") {
      progress.denied = item.approve !== true;
    } else if (isInterruption(item)) {
      const lineOf = (role: ScriptLine["role"]) =>
        script.findIndex((line) => line.step === last?.step && line.role === role);
      // A call whose result is in the history is finished, whatever came after.
      if (lineOf("result") >= progress.next && lineOf("call") >= 0) {
        progress.next = lineOf("call");
        progress.attempt++;
      } else {
        while (script[progress.next]?.step === last?.step) progress.next++;
      }
    } else {
      const expected = script[progress.next++];
      if (!expected || summaryOf(expected.item) !== summaryOf(item)) {
        throw new BadHistory(`Out of order: ${summaryOf(item)}`);
      }
      if (expected.role === "say") progress.attempt = 0;
    }
  }
  return progress;
}

/** What the agent may say after a checkpoint. It is not part of the script. */
export const PAUSE_NOTE = "I will carry on in a moment.";

function isOutsideScript(item: WireItem): boolean {
  return /^(task_continue_|reasoning)/.test(String(item.type)) || textOf(item) === PAUSE_NOTE;
}

function summaryOf(item: WireItem): string {
  return `${item.type ?? "message"} ${item.name ?? ""}${item.arguments ?? ""}${textOf(item)}`;
}
