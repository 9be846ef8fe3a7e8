/**
 * What the simulated model does with `store: false`. It keeps nothing, so it reads from the input how far
 * its turn has come, and goes on from there.
 */
import type { Fields } from "../json.ts";
import { type CreateRequest, quoteIn, textOf } from "./request.ts";
import { type Step, type Task, taskFor, WORDS } from "./script.ts";
import { isFromUser } from "./stateless-rules.ts";
import type { Switches } from "./switches.ts";

const WORDS_BEFORE_CALLS = ["I will look up the weather ", "in both of the cities, ", "Zürich and ", "Bern."];
const JSON_WORDS = ['{"lake":', '"Zürich",', '"km2":88}'];
const ARGUMENTS = [
  ['{"city"', ':"Zür', 'ich"}'],
  ['{"city"', ':"Bern"}'],
];

export const TEXT_BEFORE_CALLS = WORDS_BEFORE_CALLS.join("");
export const JSON_ANSWER = JSON_WORDS.join("");
export const CALL_ARGUMENTS = ARGUMENTS.map((deltas) => deltas.join(""));
const OTHER_WORDS = "Sorry, where was I?";

/** The item that a call of each of the server's own tools makes. */
const SERVER_CALLS = {
  web_search: "web_search_call",
  mcp: "mcp_call",
  code_interpreter: "code_interpreter_call",
} as const;

export function statelessTaskFor(request: CreateRequest, afterQuote: Switches["afterQuote"]): Task {
  const { input, tools, wantsSummary, wantsJson } = request;
  const think: Step = { type: "reasoning", deltas: wantsSummary ? ["Look ", "it up."] : [] };
  const endsBadly = taskFor(request);
  if (endsBadly.ending !== "completed") return { ...endsBadly, steps: [think, ...endsBadly.steps.slice(-1)] };

  const turn = input.slice(
    input.findLastIndex((item) => isFromUser(item) && quoteIn(item) === undefined) + 1,
  );
  const soFar = turn.slice(turn.findLastIndex(({ type }) => type === "function_call_output") + 1);
  const calls = soFar.length === turn.length ? callsOf(tools) : [];
  const serverCalls = Object.entries(SERVER_CALLS)
    .filter(
      ([tool, call]) => tools.some(({ type }) => type === tool) && !turn.some(({ type }) => type === call),
    )
    .map(([, call]): Step => (call === "web_search_call" ? { type: "search" } : { type: "action", call }));

  const answer = wantsJson ? JSON_WORDS : WORDS;
  const deltas = wordsAfter(soFar, calls.length > 0 ? WORDS_BEFORE_CALLS : answer, afterQuote);
  const cites = calls.length === 0 && tools.some(({ type }) => type === "web_search");
  const message: Step[] = deltas.length > 0 ? [{ type: "message", deltas, cites: cites && "end" }] : [];
  const dropsCalls = soFar.some(isFromUser) && afterQuote !== "obeys" && afterQuote !== "starts-again";
  return { steps: [think, ...serverCalls, ...message, ...(dropsCalls ? [] : calls)], ending: "completed" };
}

/** Two parallel calls, of the first function that the request declares. */
function callsOf(tools: Fields[]): Step[] {
  const tool = tools.find(({ type }) => type === "function");
  return tool ? ARGUMENTS.map((deltas) => ({ type: "call", name: String(tool.name), deltas })) : [];
}

/** The deltas of the text that is still to be said, after the quote if the last message asks for one. */
function wordsAfter(soFar: Fields[], words: string[], afterQuote: Switches["afterQuote"]): string[] {
  const said = soFar
    .filter(({ role }) => role === "assistant")
    .map(textOf)
    .join("");
  const quote = quoteIn(soFar.at(-1) ?? {});
  if (quote === undefined) return said === words.join("") ? [] : words;
  if (afterQuote === "starts-again") return words;
  if (afterQuote === "says-else" || !said.endsWith(quote)) return [OTHER_WORDS];
  const repeat = quote.split(/(?<= )/);
  if (afterQuote === "adds-nothing") return repeat;
  let start = 0;
  const rest = words.map((word) => {
    const unsaid = word.slice(Math.max(0, said.length - start));
    start += word.length;
    return unsaid;
  });
  return [...repeat, ...rest.filter(Boolean)];
}
