/** What the simulated model will say and do for a prompt. Tests cut it at every byte, so it is kept short. */
import { randomBytes } from "node:crypto";
import type { Block, MessagesRequest } from "./request.ts";
import { digest } from "./signatures.ts";

export type StopReason = "end_turn" | "pause_turn" | "tool_use" | "refusal" | "max_tokens";

export interface ScriptLine {
  block: Block;
  /** Set if a leg ends after this block. */
  stop?: StopReason;
}

/** A function and not a list, because the "never finish" task is endless. */
export type Script = (at: number) => ScriptLine | undefined;

const OPENING = "I will look it up. ";
const FINDING = "Zürich lies on a lake. ";
const CONCLUSION = "It covers 88 km², all told.";

/** All the text of the default task. */
export const ANSWER = OPENING + FINDING + CONCLUSION;
/** The text before the two calls, in the turn of a request that declares tools of its own. */
export const BEFORE_CALLS = "I will ask about both cities at once, with one call for each.";
/** The inputs of those two calls. */
export const CALL_INPUTS = [{ city: "Zürich" }, { city: "Oslo" }];
/** The reply to any later turn. */
export const SHORT_ANSWER = "Glad to help.";
/** What a model says that ignores a request to go on. */
export const OTHER_WORDS = "Sorry, where were we?";
export const CONTAINER = "container_1";
export const CODE_TOOL = "bash_code_execution";

const SOURCE = { url: "https://a.test", title: "Lake" };

export const text = (words: string): Block => ({ type: "text", text: words });
/** The signature is added by `messageOf`. */
export const thinking = (words: string): Block => ({ type: "thinking", thinking: words });

/** The id is derived from the container, so a follow-up's container can be checked with no state. */
export const codeCallId = (container: string) => `srvtoolu_${digest(container).slice(0, 4)}`;

function search(id: string, query: string): [call: Block, result: Block] {
  const page = { type: "web_search_result", ...SOURCE, encrypted_content: digest(id, SOURCE.url) };
  return [
    { type: "server_tool_use", id, name: "web_search", input: { query } },
    { type: "web_search_tool_result", tool_use_id: id, content: [page] },
  ];
}

function defaultTask(container: string): ScriptLine[] {
  const [firstCall, firstResult] = search("srvtoolu_a", "Zürich");
  const [secondCall, secondResult] = search("srvtoolu_b", "lake");
  const citation = {
    type: "web_search_result_location",
    ...SOURCE,
    cited_text: "lake",
    encrypted_index: digest("lake"),
  };
  const id = codeCallId(container);
  const output = { type: `${CODE_TOOL}_result`, stdout: "88", stderr: "", return_code: 0, content: [] };
  return [
    { block: thinking("Search.") },
    { block: text(OPENING) },
    { block: firstCall },
    { block: firstResult },
    { block: secondCall, stop: "pause_turn" },
    { block: secondResult },
    { block: { ...text(FINDING), citations: [citation] } },
    { block: { type: "server_tool_use", id, name: CODE_TOOL, input: { command: "area" } } },
    { block: { type: `${CODE_TOOL}_tool_result`, tool_use_id: id, content: output }, stop: "pause_turn" },
    { block: text(CONCLUSION), stop: "end_turn" },
  ];
}

/** Calls the first two tools, or the only tool twice. As in the real API, every attempt has new ids. */
function parallelCalls({ clientTools, showsThinking }: MessagesRequest): ScriptLine[] {
  const calls = CALL_INPUTS.map((input, at): ScriptLine => {
    const id = `toolu_${randomBytes(4).toString("hex")}`;
    const block = { type: "tool_use", id, name: clientTools[at] ?? clientTools[0], input };
    return at === CALL_INPUTS.length - 1 ? { block, stop: "tool_use" } : { block };
  });
  return [{ block: thinking(showsThinking ? "Ask twice." : "") }, { block: text(BEFORE_CALLS) }, ...calls];
}

/** `turn` counts from 0, and keeps the ids of a conversation's turns apart. */
export function scriptOf(prompt: string, turn: number, request: MessagesRequest): Script {
  if (prompt.includes("never finish")) {
    return (at) => {
      const [call, result] = search(`srvtoolu_${turn}_${Math.floor(at / 2)}`, "more");
      return at % 2 === 0 ? { block: call } : { block: result, stop: "pause_turn" };
    };
  }
  const lines = linesOf(prompt, turn, request);
  return (at) => lines[at];
}

function linesOf(prompt: string, turn: number, request: MessagesRequest): ScriptLine[] {
  const [clientTool] = request.clientTools;
  if (prompt.includes("use my tool") && clientTool) {
    const call = { type: "tool_use", id: `toolu_${turn}`, name: clientTool, input: { city: "Zürich" } };
    return [{ block: text("I will ask your tool.") }, { block: call, stop: "tool_use" }];
  }
  if (prompt.includes("refuse")) return [{ block: text("That I cannot do."), stop: "refusal" }];
  if (turn > 0) return [{ block: text(SHORT_ANSWER), stop: "end_turn" }];
  return clientTool ? parallelCalls(request) : defaultTask(request.container ?? CONTAINER);
}
