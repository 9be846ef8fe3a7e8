/** How the simulated Chat Completions server behaves. The defaults are those of vLLM. */
import { amount, defaultsOf, pick, type ValuesOf } from "../switches.ts";

// biome-ignore format: a table reads best with one switch to a line
export const SWITCHES = {
  deltaMs: amount(0, "Pause before each delta."),

  reasoning: pick(["reasoning_content", "reasoning", "signed", "none"], "The field that holds the model's reasoning. With signed, it also comes as reasoning_details with a signature."),
  prefix: pick(["continues", "refuses", "starts-afresh"], "What the server does with continue_final_message."),
  afterQuote: pick(["obeys", "starts-again", "says-else", "adds-nothing"], "What the model does when it is asked to repeat the end of a cut text and go on."),

  breaks: pick(["never", "reset", "end", "abort", "stall", "error", "status"], "How a reply fails."),
  breaksAfter: amount(6, "How many chunks come before a stream fails."),
  breaksEvery: amount(2, "The first request fails, and then one in so many. With 1, all fail."),
  breaksModel: { fallback: "*", about: "The model whose requests fail, or * for every model." },
  breaksWithStatus: amount(503, "The status for --breaks status."),
};

export type Switches = ValuesOf<typeof SWITCHES>;

export const DEFAULT_SWITCHES = defaultsOf(SWITCHES);
