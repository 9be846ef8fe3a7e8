import { readFileSync } from "node:fs";
import { GROUPS, type Setting } from "../config/settings.ts";

const COMMANDS = `Throughline: one whole answer from an agent that stops, pauses or loses its connection.

Usage
  throughline                 Serve. Settings come from the environment, and from ./.env if there is one.
  throughline demo            Stream one task directly and through the gateway, against the simulator.
      --failover              Kill a replica in mid-answer, unnoticed by a client behind an edge. Needs redis-server.
      --steer                 Redirect a running turn with a new one.
      --claude                Show one of Claude's paused turns cut off, and then whole.
      --openai                Show a response of OpenAI's broken off, and then whole.
  throughline simulate        Run a stand-in Supervisor Agent. Add --help for its switches.
      --kind anthropic        Stand in for Anthropic's Messages API.
      --kind openai           Stand in for OpenAI, Foundry or LongRunningAgentServer.
      --kind vllm             Stand in for a Chat Completions server.
  throughline probe <endpoint> --prompt <task>
                              Check what the gateway assumes against a real endpoint.
  throughline probe <model>   The same for an upstream of the kind anthropic, openai or vllm. It costs tokens.
      --chat                  Check Chat Completions, whatever the upstream's kind.
  throughline --version`;

const NAMED_UPSTREAMS = `Named upstreams
  THROUGHLINE_UPSTREAM_<NAME>_URL, THROUGHLINE_UPSTREAM_<NAME>_KIND
      Another upstream, served under /<name>/.`;

export function help(): string {
  const groups = Object.entries(GROUPS).map(([title, settings]) => {
    const lines = Object.values<Setting<unknown>>(settings).map(({ name, fallback, about, secret }) => {
      const note = fallback === undefined ? "" : `=${fallback}`;
      return `  ${name}${note}${secret ? `, or ${name}_FILE` : ""}\n      ${about}`;
    });
    return [title, ...lines].join("\n");
  });
  return [COMMANDS, ...groups, NAMED_UPSTREAMS].join("\n\n");
}

export function version(): string {
  const manifest = readFileSync(new URL("../../package.json", import.meta.url), "utf8");
  return (JSON.parse(manifest) as { version: string }).version;
}
