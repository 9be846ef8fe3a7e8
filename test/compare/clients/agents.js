/** The real coding agents, as chats like those of the SDKs. Each play has an empty home and a made-up key. */
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { connect, createServer } from "node:net";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { text } from "node:stream/consumers";
import { isIsolated, programOf } from "./isolation.js";

const KEY = "a-made-up-key";
const CLAUDE = "claude-sonnet-4-6";
const GPT = "gpt-5";

/** How long each agent waits on a silent stream. A cell whose time is scaled shortens that by a setting. */
const IDLE_LIMIT_MS = 300_000;

const running = new Set();
const homes = [];

process.on("exit", () => {
  for (const kill of running) kill();
  for (const home of homes) rmSync(home, { recursive: true, force: true, maxRetries: 3 });
});

/** `setUp` returns the program, its environment, and its arguments for a first turn or a later one. */
function agent(name, setUp) {
  async function open({ url, scale, signal, onRequest, onCall }) {
    if (!isIsolated()) throw new Error(`${name} may only run with no network.`);
    const home = mkdtempSync(join(tmpdir(), "compare-"));
    homes.push(home);
    const cwd = join(home, "project");
    mkdirSync(cwd);
    writeFileSync(join(cwd, "lakes.txt"), "Geneva 580.03\n");
    const idleMs = scale > 1 ? IDLE_LIMIT_MS / scale : undefined;
    const { program, env, args } = setUp(await startCounter(url, onRequest), { home, idleMs });
    const all = { PATH: `${dirname(process.execPath)}:/usr/bin:/bin`, HOME: home, DO_NOT_TRACK: "1", ...env };
    const assignments = Object.entries(all).map(([key, value]) => `${key}=${value}`);
    let turns = 0;
    return async (words) => {
      onCall();
      const command = ["-i", ...assignments, programOf(program), ...args(turns++ > 0), words];
      return { texts: [await run(command, cwd, signal)], calls: [] };
    };
  }
  return { name, open, isAgent: true, streams: true };
}

async function run(command, cwd, signal) {
  // In a process group of its own, so that the processes which it starts end with it.
  const child = spawn("env", command, { cwd, detached: true, stdio: ["ignore", "pipe", "pipe"] });
  const kill = () => running.delete(kill) && process.kill(-child.pid, "SIGKILL");
  running.add(kill);
  signal.addEventListener("abort", kill);
  child.once("exit", () => running.delete(kill));
  const [stdout, stderr, [code]] = await Promise.all([
    text(child.stdout),
    text(child.stderr),
    once(child, "exit"),
  ]);
  if (code !== 0) throw new Error(`Exit ${code}: ${(stdout + stderr).slice(-300)}`);
  return stdout;
}

/** Counts an agent's requests. It relays bytes and not HTTP, so that a failure keeps its form. */
async function startCounter(url, onRequest) {
  const { hostname, port, pathname } = new URL(url);
  const server = createServer({ noDelay: true }, (near) => {
    const far = connect({ host: hostname, port, noDelay: true });
    near.on("data", (bytes) => {
      if (/^POST \S+\/(messages|responses)[ ?]/.test(bytes.toString("latin1", 0, 200))) onRequest();
    });
    near.on("error", () => far.destroy()).pipe(far);
    far.on("error", () => near.resetAndDestroy()).pipe(near);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  return `http://127.0.0.1:${server.address().port}${pathname}`;
}

const claudeCode = agent("Claude Code", (url, { idleMs }) => ({
  program: "claude",
  env: {
    ANTHROPIC_BASE_URL: url,
    ANTHROPIC_API_KEY: KEY,
    CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: "1",
    ...(idleMs && { CLAUDE_STREAM_IDLE_TIMEOUT_MS: idleMs, CLAUDE_BYTE_STREAM_IDLE_TIMEOUT_MS: idleMs }),
  },
  args: (goesOn) => [...(goesOn ? ["--continue"] : []), "-p"],
}));

const codex = agent("Codex", (url, { home, idleMs }) => {
  const config = `model = "${GPT}"
model_provider = "stand-in"
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false

[model_providers.stand-in]
name = "Stand-in"
base_url = "${url}/v1"
wire_api = "responses"
env_key = "STAND_IN_KEY"
${idleMs ? `stream_idle_timeout_ms = ${idleMs}` : ""}
`;
  mkdirSync(join(home, ".codex"));
  writeFileSync(join(home, ".codex", "config.toml"), config);
  return {
    program: "codex",
    env: { STAND_IN_KEY: KEY },
    args: (goesOn) => ["exec", "--skip-git-repo-check", ...(goesOn ? ["resume", "--last"] : [])],
  };
});

const opencode = (provider, model) =>
  agent("opencode", (url, { idleMs }) => ({
    program: "opencode",
    env: {
      OPENCODE_CONFIG_CONTENT: JSON.stringify({
        model: `${provider}/${model}`,
        share: "disabled",
        provider: { [provider]: { options: { baseURL: `${url}/v1`, apiKey: KEY, chunkTimeout: idleMs } } },
      }),
      OPENCODE_DISABLE_AUTOUPDATE: "1",
      OPENCODE_DISABLE_MODELS_FETCH: "1",
      OPENCODE_DISABLE_DEFAULT_PLUGINS: "1",
    },
    // With a title it does not ask the model for one, which would count as a retry.
    args: (goesOn) => ["run", ...(goesOn ? ["--continue"] : ["--title", "Lakes"])],
  }));

export const AGENTS = {
  claudeCode,
  codex,
  opencodeMessages: opencode("anthropic", CLAUDE),
  opencodeResponses: opencode("openai", GPT),
};
