/** What every probe is given, and how it reads its command line. */
import type { Config, Environment } from "../../config/config.ts";
import type { Connections } from "../../upstream/connections.ts";
import { UsageError } from "../usage.ts";

export interface ProbeContext {
  config: Config;
  env: Environment;
  url: URL;
  kind: string;
  upstream: Connections;
}

/** Every probe takes a prompt, and the name of one endpoint or model. */
export function nameAndPrompt(
  positionals: string[],
  prompt: string | undefined,
  usage: string,
): [string, string] {
  const name = positionals[0]?.trim();
  if (!name || positionals.length > 1 || !prompt?.trim()) throw new UsageError(usage);
  return [name, prompt];
}
