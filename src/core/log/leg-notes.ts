/** What a protocol tells the log about a leg for the sake of operators. No client's frames depend on it. */
import { asObject, asString } from "../json/value.ts";
import type { Tokens } from "./format.ts";
import type { RunLog } from "./recorder.ts";
import { asRequestId } from "./shapes.ts";

/** Anthropic counts the input that was cached apart from the rest. The other vendors include it. */
const INPUT = ["input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens"];
const OUTPUT = ["output_tokens", "completion_tokens"];

/** Keeps the leg's first id, since some servers give each event a new one. */
export function noteResponseId(log: RunLog, id: unknown): void {
  const responseId = log.state.timeline.lastLeg?.responseId === undefined && asRequestId(asString(id));
  if (responseId) log.tell({ type: "leg_noted", notes: { responseId } });
}

/** `usage` is a vendor's usage object. It replaces what the leg reported before, unless it is a `further` one. */
export function noteUsage(log: RunLog, usage: unknown, further = false): void {
  const known = log.state.timeline.lastLeg?.tokens;
  const { input, output } = tokensIn(usage);
  // Some servers send zeros until they know better.
  if (input + output === 0) return;
  const before = (further && known) || { input: 0, output: 0 };
  const tokens = { input: before.input + input, output: before.output + output };
  if (tokens.input !== known?.input || tokens.output !== known.output)
    log.tell({ type: "leg_noted", notes: { tokens } });
}

function tokensIn(usage: unknown): Tokens {
  const given = asObject(usage) ?? {};
  const count = (name: string) =>
    Number.isSafeInteger(given[name]) ? Math.max(0, given[name] as number) : 0;
  // Some servers give each count under both vendors' names.
  const input = count("prompt_tokens") || INPUT.reduce((sum, name) => sum + count(name), 0);
  return { input, output: Math.max(...OUTPUT.map(count)) };
}
