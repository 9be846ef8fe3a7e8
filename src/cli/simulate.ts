import { once } from "node:events";
import { parseArgs } from "node:util";
import { startChatSimulator } from "../simulator/chat/simulator.ts";
import { SWITCHES as CHAT_SWITCHES } from "../simulator/chat/switches.ts";
import { startMessagesSimulator } from "../simulator/messages/simulator.ts";
import { SWITCHES as MESSAGES_SWITCHES } from "../simulator/messages/switches.ts";
import { startBackgroundSimulator } from "../simulator/responses/simulator.ts";
import { SWITCHES as BACKGROUND_SWITCHES } from "../simulator/responses/switches.ts";
import { startSimulator } from "../simulator/supervisor/simulator.ts";
import { SWITCHES } from "../simulator/supervisor/switches.ts";
import type { Switch } from "../simulator/switches.ts";
import { UsageError } from "./usage.ts";

interface Simulated {
  switches: Record<string, Switch<unknown>>;
  start(switches: object): Promise<{ url: string; close(): Promise<void> }>;
}

const SIMULATORS: Record<string, Simulated> = {
  databricks: {
    switches: SWITCHES,
    start: (switches) =>
      startSimulator({ ...switches, onCall: (call) => console.log(JSON.stringify({ ran: call })) }),
  },
  anthropic: {
    switches: MESSAGES_SWITCHES,
    start: (switches) => startMessagesSimulator({ ...switches, keepsRequests: false }),
  },
  openai: {
    switches: BACKGROUND_SWITCHES,
    start: (switches) => startBackgroundSimulator({ ...switches, keepsRequests: false }),
  },
  vllm: {
    switches: CHAT_SWITCHES,
    start: (switches) => startChatSimulator({ ...switches, keepsRequests: false }),
  },
};

const COMMON: Record<string, Switch<unknown>> = {
  kind: {
    fallback: "databricks",
    options: Object.keys(SIMULATORS),
    about: "The upstream to stand in for. Each has its own switches, which --help then lists.",
  },
  host: { fallback: "127.0.0.1", about: "The address to listen on." },
  port: { fallback: 8788, about: "The port to listen on." },
};

/** The command line's defaults for these switches are slow enough for a person to watch. */
const PACE: Record<string, number> = { deltaMs: 40, toolMs: 500 };

type Flag = Switch<unknown> & { key: string; flag: string };

function flagsOf(switches: Record<string, Switch<unknown>>): Flag[] {
  return Object.entries(switches).map(([key, spec]) => ({
    ...spec,
    key,
    flag: key.replace(/[A-Z]/g, (letter) => `-${letter.toLowerCase()}`),
    fallback: PACE[key] ?? spec.fallback,
  }));
}

/** The kind is read first, since it decides which other flags there are. */
function simulatorIn(args: string[]): Simulated {
  const { kind } = parseArgs({ args, options: { kind: { type: "string" } }, strict: false }).values;
  const chosen = read(flagsOf(COMMON)[0] as Flag, kind === undefined ? kind : String(kind));
  return SIMULATORS[String(chosen)] as Simulated;
}

export async function simulate(args: string[]): Promise<void> {
  const { switches, start } = simulatorIn(args);
  const flags = flagsOf({ ...COMMON, ...switches });
  const options = Object.fromEntries(flags.map(({ flag }) => [flag, { type: "string" } as const]));
  const { values } = parseArgs({ args, options: { ...options, help: { type: "boolean", short: "h" } } });
  if (values.help) {
    const lines = flags.map(
      ({ flag, options, fallback, about }) =>
        `  --${flag} ${options?.join("|") ?? fallback}\n      ${about} Default: ${fallback}.`,
    );
    console.log(["Usage: throughline simulate [switches]\n", ...lines].join("\n"));
    return;
  }
  const given = values as Record<string, string | undefined>;
  const simulator = await start(
    Object.fromEntries(flags.map((spec) => [spec.key, read(spec, given[spec.flag])])),
  );
  console.log(JSON.stringify({ msg: "listening", url: simulator.url }));
  await Promise.race([once(process, "SIGTERM"), once(process, "SIGINT")]);
  await simulator.close();
}

function read({ flag, options, fallback }: Flag, text: string | undefined): unknown {
  if (text === undefined) return fallback;
  if (options) {
    const chosen = options.find((option) => String(option) === text.toLowerCase());
    if (chosen === undefined) throw new UsageError(`--${flag} must be one of: ${options.join(", ")}`);
    return chosen;
  }
  if (typeof fallback !== "number") return text;
  if (!/^\d+$/.test(text)) throw new UsageError(`--${flag} must be a whole number`);
  return Number(text);
}
