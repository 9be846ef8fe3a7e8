import { APPROVED, taskOf } from "./task.js";

/** The texts that the Supervisor's client is owed. One that approves a call has had the first already. */
export function wholeAnswer(prompt) {
  const { steps, answer } = taskOf(prompt);
  const all = [...steps.flatMap(({ say, result }) => [say, result]), answer];
  return prompt.endsWith(APPROVED) ? all.slice(1) : all;
}
