/** The built product, as its own process. Only processes started here are ever signalled. */
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";
import { onTestFinished } from "vitest";
import { clientOf } from "./client.ts";

export const MAIN = fileURLToPath(new URL("../../dist/main.js", import.meta.url));

export function scratch() {
  const folder = mkdtempSync(join(tmpdir(), "throughline-"));
  onTestFinished(() => rmSync(folder, { recursive: true, force: true }));
  return folder;
}

/** Runs in an empty folder with a bare environment, so that a developer's own settings stay out. */
export function launch(command, args, env = {}, cwd = scratch()) {
  const child = spawn(command, args, { cwd, env: { PATH: process.env.PATH, ...env } });
  const output = { stdout: "", stderr: "" };
  for (const name of ["stdout", "stderr"]) {
    child[name].setEncoding("utf8").on("data", (chunk) => {
      output[name] += chunk;
    });
  }
  const exited = once(child, "close").then(([code]) => ({ code, ...output }));
  const kill = (signal = "SIGKILL") => {
    child.kill(signal);
    return exited;
  };
  onTestFinished(() => kill());
  return { child, output, exited, kill };
}

export const cli = (args, env, cwd) => launch(process.execPath, [MAIN, ...args], env, cwd).exited;

/** Resolves once the process has logged that it listens. */
export async function serving(args, env, cwd, main = MAIN) {
  const launched = launch(process.execPath, [main, ...args], env, cwd);
  const logs = [];
  const listening = await new Promise((resolve, reject) => {
    createInterface(launched.child.stdout).on("line", (line) => {
      logs.push(JSON.parse(line));
      if (logs.at(-1).msg === "listening") resolve(logs.at(-1));
    });
    launched.exited.then(({ stderr }) => reject(new Error(`It exited: ${stderr}`)));
  });
  return {
    ...launched,
    ...clientOf(listening.url),
    logs,
    admin: listening.admin,
    replica: listening.replica,
  };
}
