/** Stands in for the campaign's task, for the upstream and the checker alike. A run's cost goes with its length. */
import { APPROVED, taskOf as wholeTask } from "../../chaos/task.js";

export * from "../../chaos/task.js";

/** One conversation in each world has the whole task. The others have a tool call, a checkpoint and an answer. */
export function taskOf(prompt) {
  if (/-9(\.|$)/.test(prompt) || prompt.endsWith(APPROVED)) return wholeTask(prompt);
  const step = { kind: "tool", say: `${prompt} says so`, result: `${prompt} has looked`, limitAfter: true };
  return { steps: [step], answer: `${prompt} has answered` };
}
