/** Picks the probe for the kind of the default upstream. */
import { ConfigError, loadConfig } from "../../config/config.ts";
import { loadEnvironment } from "../environment.ts";
import { UsageError } from "../usage.ts";
import { USAGE as ANTHROPIC_USAGE, probeAnthropic } from "./messages/probe.ts";
import { USAGE as OPENAI_USAGE, probeOpenai } from "./responses/probe.ts";
import { USAGE as DATABRICKS_USAGE, probeDatabricks } from "./supervisor/probe.ts";

const PROBES: Record<string, (args: string[]) => Promise<void>> = {
  databricks: probeDatabricks,
  anthropic: probeAnthropic,
  openai: probeOpenai,
};

const USAGE = `${DATABRICKS_USAGE}\n\n${ANTHROPIC_USAGE}\n\n${OPENAI_USAGE}`;

export async function probe(args: string[]): Promise<void> {
  if (args.includes("--help") || args.includes("-h")) return console.log(USAGE);
  const kind = defaultKind();
  const chosen = PROBES[kind];
  if (!chosen) throw new UsageError(`There is no probe for the kind ${kind}.`);
  await chosen(args);
}

function defaultKind(): string {
  try {
    const { upstreams, pools } = loadConfig(loadEnvironment());
    const upstream = [...upstreams, ...pools].find(({ name }) => name === undefined);
    if (upstream) return upstream.kind;
  } catch (error) {
    // Whoever has set nothing up yet needs to see how the command is used, too.
    throw error instanceof ConfigError ? new UsageError(`${error.message}\n\n${USAGE}`) : error;
  }
  throw new UsageError("The probe needs UPSTREAM_URL or DATABRICKS_HOST.");
}
