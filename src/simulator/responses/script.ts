/** What the simulated model does. The texts are short, since tests cut the stream at every byte. */
import type { CreateRequest } from "./request.ts";

export type Step =
  | { type: "reasoning"; deltas: string[] }
  | { type: "search" }
  | { type: "action"; call: "mcp_call" | "code_interpreter_call" }
  /** `cites` says which end of the text has a citation. */
  | {
      type: "message";
      deltas: string[];
      cites?: "start" | "end" | false;
      stops?: "unfinished" | "incomplete";
    }
  | { type: "call"; name: string; deltas: string[] };

export interface Task {
  steps: Step[];
  ending: "completed" | "failed" | "incomplete";
}

export const WORDS = ["The lake ", "is 88 km²", " in all."];

export const ANSWER = WORDS.join("");

export const FAILURE = { code: "server_error", message: "The model broke." };

export const OVERLOAD = { code: "server_is_overloaded", message: "The servers are overloaded." };

const THINK: Step = { type: "reasoning", deltas: ["Look ", "it up."] };
const SEARCH: Step = { type: "search" };

export function taskFor({ prompt, tool }: CreateRequest): Task {
  const part = { type: "message", deltas: WORDS.slice(0, 2) } as const;
  if (prompt.includes("fail")) {
    return { steps: [THINK, SEARCH, { ...part, stops: "unfinished" }], ending: "failed" };
  }
  if (prompt.includes("too long")) {
    return { steps: [THINK, SEARCH, { ...part, stops: "incomplete" }], ending: "incomplete" };
  }
  if (tool !== undefined) {
    const call: Step = { type: "call", name: tool, deltas: ['{"city"', ':"Zür', 'ich"}'] };
    return { steps: [THINK, { type: "message", deltas: ["One ", "moment."] }, call], ending: "completed" };
  }
  return { steps: [THINK, SEARCH, { type: "message", deltas: WORDS, cites: "start" }], ending: "completed" };
}
