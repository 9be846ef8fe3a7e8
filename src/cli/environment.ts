import { readFileSync, statSync } from "node:fs";
import { parseEnv } from "node:util";
import type { Environment } from "../config/config.ts";

/** Fills in the process's environment from `./.env`. What is already set wins. */
export function loadEnvironment(): Environment {
  const file = statSync(".env", { throwIfNoEntry: false })?.isFile()
    ? parseEnv(new TextDecoder().decode(readFileSync(".env")))
    : {};
  return Object.assign(process.env, { ...file, ...process.env });
}
