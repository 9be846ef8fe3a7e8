/** How the simulated Messages API behaves. Each thing that no recording or document settles is a switch. */
import { amount, defaultsOf, pick, type ValuesOf, whether } from "../switches.ts";

// biome-ignore format: a table reads best with one switch to a line
export const SWITCHES = {
  deltaMs: amount(0, "Pause before each text delta."),
  toolMs: amount(0, "How long a server tool takes."),
  overloadsAfter: amount(0, "After how many events every other reply, from the first on, reports an overload. 0 is never."),

  acceptsOwnCutsOnly: whether(false, "Whether a last assistant message is refused unless it ends where the API paused."),
  bindsThinking: whether(true, "Whether a thinking block is refused once the messages before it have changed."),
  afterQuote: pick(["obeys", "starts-again", "says-else", "adds-nothing"], "What the model does when it is asked to repeat the end of a cut text and go on."),
  callsOnlyIfNamed: whether(false, "Whether a model that is asked to go on after a whole text makes its calls only if the message names the tool."),
  refusesMergedTurns: whether(false, "Whether a user message is refused after an assistant message that holds several legs."),
};

export type Switches = ValuesOf<typeof SWITCHES>;

export const DEFAULT_SWITCHES = defaultsOf(SWITCHES);
