/** Reports whether a real upstream can resume a response by cursor, and can mend one with `store: false`. */

import { parseArgs } from "node:util";
import { UsageError } from "../../usage.ts";
import { nameAndPrompt, type ProbeContext } from "../command.ts";
import { credentialsFor } from "../openai.ts";
import { findingsOf, printFailure, printFindings } from "../verdicts.ts";
import { QUESTIONS } from "./findings.ts";
import { runStatelessTrial, STATELESS_QUESTIONS } from "./stateless.ts";
import { runTrial } from "./trial.ts";

export const USAGE = `Usage: throughline probe <model> [--prompt <task>] [--path <path>]

With UPSTREAM_URL=https://api.openai.com, or UPSTREAM_KIND=openai, and OPENAI_API_KEY or AZURE_OPENAI_API_KEY.
Creates one background response, polls it, streams it again and cancels it. Then, with store: false,
cuts a text in half, asks for the rest as the gateway would, and sends a next turn.
This costs tokens, and the upstream stores the background response.

  --prompt    A task whose text takes some seconds to write. There is one by default.
  --path      Where a create goes under UPSTREAM_URL, with any query, such as ?api-version=v1.
              Default: /v1/responses, or /openai/v1/responses with Azure's key.`;

const PROMPT = "Write out the numbers from one to three hundred in words, one to a line.";

export async function probeOpenai(args: string[], { env, url, upstream }: ProbeContext): Promise<void> {
  const options = { prompt: { type: "string", default: PROMPT }, path: { type: "string" } } as const;
  const { values, positionals } = parseArgs({ args, options, allowPositionals: true });
  const [model, prompt] = nameAndPrompt(positionals, values.prompt, USAGE);
  if (values.path?.startsWith("/") === false) throw new UsageError("--path must begin with /");

  const headers = credentialsFor(url, env.OPENAI_API_KEY?.trim(), env.AZURE_OPENAI_API_KEY?.trim());
  if (!headers) {
    throw new UsageError("The probe needs UPSTREAM_URL, and OPENAI_API_KEY or AZURE_OPENAI_API_KEY.");
  }
  const usual = "api-key" in headers ? "/openai/v1/responses" : "/v1/responses";
  const [path = "", query] = (values.path ?? usual).split("?");
  console.log(
    "This costs the tokens of up to four responses on your key, and the upstream stores the first.",
  );

  const target = { upstream, headers, path, query: new URLSearchParams(query) };
  const trial = await runTrial(target, model, prompt);
  if (trial.create.failure) printFailure("The create", trial.create.failure);
  const stateless = await runStatelessTrial(target, model, prompt);
  printFindings([
    ...(await findingsOf(QUESTIONS, trial)),
    ...(await findingsOf(STATELESS_QUESTIONS, stateless)),
  ]);
}
