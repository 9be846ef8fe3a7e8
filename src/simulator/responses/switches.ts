/** How the simulated Responses upstream behaves. Each way in which real ones differ is a switch. */
import { amount, pick, type Switch, type ValuesOf, whether } from "../switches.ts";

const agentServerSwitch = (about: string): Switch<boolean | "auto"> => ({
  fallback: "auto",
  options: ["auto", true, false],
  about: `${about} With auto, only agent-server does.`,
});

// biome-ignore format: a table reads best with one switch to a line
export const SWITCHES = {
  flavour: pick(["openai", "foundry", "agent-server"], "OpenAI or Azure OpenAI, a Foundry hosted agent, or LongRunningAgentServer."),
  deltaMs: amount(0, "Pause before each delta."),
  keepaliveMs: amount(50, "Pause between the events that a waiting stream repeats."),
  streamsAgainFor: amount(300_000, "For how many milliseconds a response can be streamed again."),
  pollShowsPartial: whether(false, "Whether a poll shows the output before the response has ended."),
  hidesEnding: whether(false, "Whether a background stream brings keep-alives in place of its ending."),
  refusesBackground: whether(false, "Whether `background` is refused with 400, as vLLM does."),
  ignoresBackground: whether(false, "Whether `background` is ignored and no response is kept, as by llama.cpp."),
  zeroRetention: whether(false, "Whether responses say `store: false`, and only background ones can be retrieved."),
  refusesEncryptedRetrieval: whether(true, "Whether a retrieval with `include=reasoning.encrypted_content` is refused with 400."),
  notFoundFor: amount(0, "For how many milliseconds after its create a response's id gets 404."),
  staysQueued: whether(false, "Whether a background response never leaves the queue."),
  crashAfter: amount(0, "After how many events a background response crashes once and recovers. 0 is never."),
  afterQuote: pick(["obeys", "starts-again", "says-else", "adds-nothing", "makes-no-call"], "What the model does, with `store: false`, when it is asked to repeat the end of a cut text and go on."),
  hasDatabase: whether(true, "Without one, `background` is ignored, and events have no numbers and no id."),

  bareFrames: agentServerSwitch("Whether frames are `data:` only, carry `response_id`, and include no lifecycle events."),
  repeatsFirstEvent: agentServerSwitch("Whether event 0 is repeated until event 1 exists."),
  includesEventZero: agentServerSwitch("Whether `starting_after=0` includes event 0."),
  refusesNegativeCursor: agentServerSwitch("Whether `starting_after=-1` is refused with 422."),
  endsWithDone: agentServerSwitch("Whether success ends with `[DONE]`, and failure with an `error` event."),
  barePoll: agentServerSwitch("Whether a poll has only `id`, `status`, `output` and `attempt_number`."),
  refusesCancel: agentServerSwitch("Whether a cancel is refused with 501."),
};

export type Switches = ValuesOf<typeof SWITCHES>;

/** The faults that only this simulator has. */
export interface ResponseFault {
  /** After so many events, sends an overload as `error` and `response.failed`. */
  errorAfter?: number;
  /** Sets that switch for this one request. */
  afterQuote?: Switches["afterQuote"];
}

/** The switches, with each `auto` replaced by what the flavour does. */
export type ResolvedSwitches = { [K in keyof Switches]: Exclude<Switches[K], "auto"> };

export function resolveSwitches(given: Partial<Switches>): ResolvedSwitches {
  const entries = Object.entries(SWITCHES).map(([name, { fallback }]) => {
    const value = given[name as keyof Switches] ?? fallback;
    return [name, value === "auto" ? given.flavour === "agent-server" : value];
  });
  return Object.fromEntries(entries) as ResolvedSwitches;
}
