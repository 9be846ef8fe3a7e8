/** Reports whether the gateway can mend a broken text from a real Chat Completions server. */
import { parseArgs } from "node:util";
import { tokenSource } from "../../../upstream/databricks/service-token.ts";
import { UsageError } from "../../usage.ts";
import { nameAndPrompt, type ProbeContext } from "../command.ts";
import { credentialsFor } from "../openai.ts";
import { findingsOf, printFailure, printFindings, printSettings } from "../verdicts.ts";
import { QUESTIONS } from "./findings.ts";
import { runTrial } from "./trial.ts";

export const USAGE = `Usage: throughline probe <model> [--chat] [--prompt <task>] [--path <path>]

With UPSTREAM_KIND=vllm, or with --chat for Chat Completions on any other kind. If the server needs a key, set
OPENAI_API_KEY or AZURE_OPENAI_API_KEY, or for those kinds DATABRICKS_TOKEN or ANTHROPIC_API_KEY.
Cuts a text in half, asks for the rest by prefix and by quote as the gateway would, and sends a next turn.
This costs the tokens of up to four short completions.

  --prompt    A task that gives the same long text each time. There is one by default.
  --path      Where a completion goes under UPSTREAM_URL, with any query. Default: /v1/chat/completions,
              /openai/v1/chat/completions with Azure's key, or /serving-endpoints/chat/completions on Databricks.`;

const PROMPT = "Write out the numbers from one to three hundred in words, one to a line, and nothing else.";

const OPTIONS = {
  chat: { type: "boolean" },
  prompt: { type: "string", default: PROMPT },
  path: { type: "string" },
} as const;

export async function probeChat(args: string[], context: ProbeContext): Promise<void> {
  const { values, positionals } = parseArgs({ args, options: OPTIONS, allowPositionals: true });
  const [model, prompt] = nameAndPrompt(positionals, values.prompt, USAGE);
  if (values.path?.startsWith("/") === false) throw new UsageError("--path must begin with /");
  const { kind, upstream } = context;
  const headers = await headersFor(context);
  const base = kind === "databricks" ? "/serving-endpoints" : "api-key" in headers ? "/openai/v1" : "/v1";
  const path = values.path ?? `${base}/chat/completions`;
  console.log("This costs the tokens of up to four short completions.");

  const trial = await runTrial({ upstream, headers, path, usesPrefix: kind === "vllm" }, model, prompt);
  if (trial.first.failure) printFailure("The completion", trial.first.failure);
  const findings = await findingsOf(QUESTIONS, trial);
  printFindings(findings);
  if (!trial.first.failure) printSettings(findings);
}

/** Each kind is sent only its own key. A self-hosted server may need none. */
async function headersFor({
  kind,
  env,
  url,
  config,
  upstream,
}: ProbeContext): Promise<Record<string, string>> {
  const bearer = (key = ""): Record<string, string> =>
    key.trim() ? { authorization: `Bearer ${key.trim()}` } : {};
  if (kind === "databricks") return bearer(await tokenSource(config, upstream)?.get());
  if (kind === "anthropic") return bearer(env.ANTHROPIC_API_KEY);
  if (kind === "vllm") return bearer(env.OPENAI_API_KEY);
  return credentialsFor(url, env.OPENAI_API_KEY?.trim(), env.AZURE_OPENAI_API_KEY?.trim()) ?? {};
}
