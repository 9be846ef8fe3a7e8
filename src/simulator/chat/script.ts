/** What the simulated model says. It keeps nothing, so it reads from the messages how far its turn has come. */
import type { Fields } from "../json.ts";
import { Refusal } from "../model-api.ts";
import { newId } from "../openai.ts";
import { type ChatRequest, textOf } from "./request.ts";
import type { Switches } from "./switches.ts";

const THOUGHTS = ["Look ", "it up."];
const WORDS = [
  "Lake Zürich ",
  "lies south-east ",
  "of the city, ",
  "and its area ",
  "is 88 km² ",
  "by the latest ",
  "survey.",
];
const WORDS_BEFORE_CALLS = ["I will look up the weather ", "in both of the cities, ", "Zürich and ", "Bern."];
const JSON_WORDS = ['{"lake":', '"Zürich",', '"km2":88}'];
const ARGUMENTS = [
  ['{"city"', ':"Zür', 'ich"}'],
  ['{"city"', ':"Bern"}'],
];

export const REASONING = THOUGHTS.join("");
export const ANSWER = WORDS.join("");
export const TEXT_BEFORE_CALLS = WORDS_BEFORE_CALLS.join("");
export const JSON_ANSWER = JSON_WORDS.join("");
export const CALL_ARGUMENTS = ARGUMENTS.map((pieces) => pieces.join(""));

/** Each delta is one token. */
export interface Answer {
  deltas: Fields[];
  finish: "stop" | "tool_calls" | "length";
}

export function answerTo(request: ChatRequest, switches: Switches): Answer {
  const { messages, tool, wantsJson, maxTokens } = request;
  const turn = messages.slice(
    messages.findLastIndex((message) => message.role === "user" && quoteIn(message) === undefined) + 1,
  );
  const callsTool = tool !== undefined && !turn.some(({ role }) => role === "tool");
  const script = callsTool ? WORDS_BEFORE_CALLS : wantsJson ? JSON_WORDS : WORDS;
  const said = textOf(turn.findLast(({ role }) => role === "assistant") ?? {});
  const quote = quoteIn(turn.at(-1) ?? {});

  if (request.continuesLastMessage && switches.prefix === "refuses") {
    throw new Refusal(400, "Unrecognized request argument: continue_final_message");
  }
  const continues = request.continuesLastMessage && switches.prefix === "continues";
  let words = continues ? wordsAfter(said, script) : script;
  if (quote !== undefined) words = wordsAfterQuote(said, quote, script, switches);
  const dropsCalls = quote !== undefined && ["says-else", "adds-nothing"].includes(switches.afterQuote);
  const calls = callsTool && !dropsCalls ? callDeltas(tool) : [];

  const deltas = [
    ...(continues ? [] : reasoningDeltas(switches)),
    ...words.map((content) => ({ content })),
    ...calls,
  ];
  if (deltas.length > maxTokens) return { deltas: deltas.slice(0, maxTokens), finish: "length" };
  return { deltas, finish: calls.length > 0 ? "tool_calls" : "stop" };
}

/** The text that the gateway's hidden message asks the model to repeat. */
function quoteIn(message: Fields): string | undefined {
  return message.role === "user" ? /<end>(.*)<\/end>/s.exec(textOf(message))?.[1] : undefined;
}

/** A text that is not the start of the script is followed by the whole script. */
function wordsAfter(said: string, script: string[]): string[] {
  if (!script.join("").startsWith(said)) return script;
  let start = 0;
  return script.flatMap((word) => {
    const unsaid = word.slice(Math.max(0, said.length - start));
    start += word.length;
    return unsaid || [];
  });
}

function wordsAfterQuote(said: string, quote: string, script: string[], { afterQuote }: Switches): string[] {
  if (afterQuote === "starts-again") return script;
  if (afterQuote === "says-else" || !said.endsWith(quote)) return ["Sorry, where was I?"];
  const repeat = quote.split(/(?<= )/);
  return afterQuote === "adds-nothing" ? repeat : [...repeat, ...wordsAfter(said, script)];
}

function reasoningDeltas({ reasoning }: Switches): Fields[] {
  if (reasoning === "none") return [];
  if (reasoning !== "signed") return THOUGHTS.map((text) => ({ [reasoning]: text }));
  const details = (fields: Fields) => [{ type: "reasoning.text", index: 0, ...fields }];
  return [
    ...THOUGHTS.map((text) => ({ reasoning: text, reasoning_details: details({ text }) })),
    { reasoning_details: details({ signature: newId("sig") }) },
  ];
}

/** Two parallel calls. Only the first piece of each has its id and name. */
function callDeltas(name: string): Fields[] {
  return ARGUMENTS.flatMap((pieces, index) => [
    { index, id: newId("call"), type: "function", function: { name, arguments: "" } },
    ...pieces.map((piece) => ({ index, function: { arguments: piece } })),
  ]).map((call) => ({ tool_calls: [call] }));
}
