/** Runs one task against the real Messages API, and reports whether the gateway's assumptions hold. */

import { parseArgs } from "node:util";
import { UsageError } from "../../usage.ts";
import { nameAndPrompt, type ProbeContext } from "../command.ts";
import { findingsOf, printFailure, printFindings, printSettings } from "../verdicts.ts";
import { CALL_QUESTIONS, QUESTIONS } from "./findings.ts";
import { tryLostCall } from "./lost-call.ts";
import { trySeam } from "./seam.ts";
import { runTask } from "./task.ts";

export const USAGE = `Usage: throughline probe <model> [--prompt <task>] [--max-legs <number>]

With UPSTREAM_URL=https://api.anthropic.com, or UPSTREAM_KIND=anthropic, and ANTHROPIC_API_KEY.
Runs a task with web search on the model. Up to seven more requests test what the gateway assumes.
This costs tokens and searches: one leg can read 400,000 input tokens.

  --prompt    A task that takes more than ten searches in a row. There is one by default.
  --max-legs  Give the task up after this many legs. Default: 4.`;

const PROMPT =
  "Search the web for the current population of each of these cities. Make one search at a time, and wait " +
  "for its result before the next: Oslo, Lima, Accra, Hanoi, Quito, Riga, Perth, Porto, Osaka, Tunis, " +
  "Leeds, Graz, Cork. Then list the figures.";

export async function probeAnthropic(args: string[], { env, upstream }: ProbeContext): Promise<void> {
  const options = {
    prompt: { type: "string", default: PROMPT },
    "max-legs": { type: "string", default: "4" },
  } as const;
  const { values, positionals } = parseArgs({ args, options, allowPositionals: true });
  const [model, prompt] = nameAndPrompt(positionals, values.prompt, USAGE);
  const maxLegs = Number(values["max-legs"]);
  if (!Number.isInteger(maxLegs) || maxLegs < 2) {
    throw new UsageError("--max-legs must be a whole number, 2 or more");
  }

  const key = env.ANTHROPIC_API_KEY?.trim();
  if (!key) throw new UsageError("The probe needs UPSTREAM_URL and ANTHROPIC_API_KEY.");
  console.log(
    `This costs tokens and searches on your key: up to ${maxLegs} legs and four more requests, ` +
      "each of which can read 400,000 input tokens or more, and three short requests.\n",
  );

  const task = await runTask({ upstream, key }, model, prompt, maxLegs);
  const { failure, stop } = task.legs.at(-1) ?? {};
  const trouble = failure ?? (stop === "pause_turn" && "It paused, and --max-legs allows no more.");
  if (trouble) printFailure(`Leg ${task.legs.length}`, trouble);
  else console.log(`\nLegs: ${task.legs.length}.`);

  const findings = await findingsOf(QUESTIONS, { ...task, seam: await trySeam(task) });
  findings.push(...(await findingsOf(CALL_QUESTIONS, await tryLostCall(task))));
  printFindings(findings);
  printSettings(findings);
}
