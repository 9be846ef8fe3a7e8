import { readFileSync, statSync } from "node:fs";
import { parse } from "dotenv";
import type { Environment } from "../config/config.ts";

/** Fills in the process's environment from `./.env`. What is already set wins. */
export function loadEnvironment(): Environment {
  // Not `util.parseEnv`: in Node 20 it silently drops the setting after a line of spaces.
  const file = statSync(".env", { throwIfNoEntry: false })?.isFile() ? parse(readFileSync(".env")) : {};
  return Object.assign(process.env, { ...file, ...process.env });
}
