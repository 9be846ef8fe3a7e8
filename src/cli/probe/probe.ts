/** Picks the probe for the kind of the default upstream. `--chat` picks that of Chat Completions. */

import { type Config, ConfigError, type Environment, loadConfig } from "../../config/config.ts";
import { Connections } from "../../upstream/connections.ts";
import { loadEnvironment } from "../environment.ts";
import { UsageError } from "../usage.ts";
import { USAGE as CHAT_USAGE, probeChat } from "./chat/probe.ts";
import type { ProbeContext } from "./command.ts";
import { USAGE as ANTHROPIC_USAGE, probeAnthropic } from "./messages/probe.ts";
import { USAGE as OPENAI_USAGE, probeOpenai } from "./responses/probe.ts";
import { USAGE as DATABRICKS_USAGE, probeDatabricks } from "./supervisor/probe.ts";

const PROBES: Record<string, (args: string[], context: ProbeContext) => Promise<void>> = {
  databricks: probeDatabricks,
  anthropic: probeAnthropic,
  openai: probeOpenai,
  vllm: probeChat,
};

const USAGE = [DATABRICKS_USAGE, ANTHROPIC_USAGE, OPENAI_USAGE, CHAT_USAGE].join("\n\n");

export async function probe(args: string[]): Promise<void> {
  if (args.includes("--help") || args.includes("-h")) return console.log(USAGE);
  const env = loadEnvironment();
  const config = configOrUsage(env);
  const setting = [...config.upstreams, ...config.pools].find(({ name }) => name === undefined);
  if (!setting) throw new UsageError("The probe needs UPSTREAM_URL or DATABRICKS_HOST.");
  const chosen = args.includes("--chat") ? probeChat : PROBES[setting.kind];
  if (!chosen || setting.kind === "throughline")
    throw new UsageError(`There is no probe for the kind ${setting.kind}.`);
  const upstream = new Connections(setting, config);
  await chosen(args, { config, env, url: setting.url, kind: setting.kind, upstream });
  await upstream.close();
}

function configOrUsage(env: Environment): Config {
  try {
    return loadConfig(env);
  } catch (error) {
    // Whoever has set nothing up yet needs to see how the command is used, too.
    throw error instanceof ConfigError ? new UsageError(`${error.message}\n\n${USAGE}`) : error;
  }
}
