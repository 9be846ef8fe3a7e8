import { once } from "node:events";
import { parseArgs } from "node:util";
import { type SimulatorOptions, startSimulator } from "../simulator/simulator.ts";
import { SWITCHES, type Switch } from "../simulator/switches.ts";
import { UsageError } from "./usage.ts";

const FLAGS = Object.entries<Switch<unknown>>({
  host: { fallback: "127.0.0.1", about: "The address to listen on." },
  port: { fallback: 8788, about: "The port to listen on." },
  ...SWITCHES,
  // Slow enough for a person to watch.
  deltaMs: { ...SWITCHES.deltaMs, fallback: 40 },
  toolMs: { ...SWITCHES.toolMs, fallback: 500 },
}).map(([key, spec]) => ({
  key,
  flag: key.replace(/[A-Z]/g, (letter) => `-${letter.toLowerCase()}`),
  ...spec,
}));

export async function simulate(args: string[]): Promise<void> {
  const options = Object.fromEntries(FLAGS.map(({ flag }) => [flag, { type: "string" } as const]));
  const { values } = parseArgs({ args, options: { ...options, help: { type: "boolean", short: "h" } } });
  if (values.help) {
    const lines = FLAGS.map(
      ({ flag, options, fallback, about }) =>
        `  --${flag} ${options?.join("|") ?? fallback}\n      ${about} Default: ${fallback}.`,
    );
    console.log(["Usage: throughline simulate [switches]\n", ...lines].join("\n"));
    return;
  }
  const given = values as Record<string, string | undefined>;
  const switches = Object.fromEntries(
    FLAGS.map((spec) => [spec.key, read(spec, given[spec.flag])]),
  ) as SimulatorOptions;
  const simulator = await startSimulator({
    ...switches,
    onCall: (call) => console.log(JSON.stringify({ ran: call })),
  });
  console.log(JSON.stringify({ msg: "listening", url: simulator.url }));
  await Promise.race([once(process, "SIGTERM"), once(process, "SIGINT")]);
  await simulator.close();
}

function read({ flag, options, fallback }: (typeof FLAGS)[number], text: string | undefined): unknown {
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
