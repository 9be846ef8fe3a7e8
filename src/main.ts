#!/usr/bin/env node
import { help, version } from "./cli/help.ts";
import { UsageError } from "./cli/usage.ts";
import { ConfigError } from "./config/config.ts";
import { GatewayError } from "./core/errors.ts";

/** Each command is imported on demand, so that a serving process does not load the simulators. */
async function run([command, ...args]: string[]): Promise<void> {
  switch (command) {
    case undefined:
      return (await import("./cli/serve.ts")).serve();
    case "demo":
      return (await import("./cli/demo/demo.ts")).demo(args);
    case "simulate":
      return (await import("./cli/simulate.ts")).simulate(args);
    case "probe":
      return (await import("./cli/probe/probe.ts")).probe(args);
    case "help":
    case "-h":
    case "--help":
      return console.log(help());
    case "-v":
    case "--version":
      return console.log(version());
    default:
      throw new UsageError(`Unknown command "${command}". See throughline --help.`);
  }
}

// Whoever reads a command's output, such as `head`, may stop early.
process.stdout.on("error", (error: NodeJS.ErrnoException) => process.exit(error.code === "EPIPE" ? 0 : 1));

try {
  await run(process.argv.slice(2));
} catch (error) {
  const { code, syscall, message } = error as NodeJS.ErrnoException;
  const usersFault =
    error instanceof UsageError || error instanceof ConfigError || code?.startsWith("ERR_PARSE_ARGS");
  console.error(usersFault || syscall || error instanceof GatewayError ? message : error);
  process.exit(usersFault ? 2 : 1);
}
