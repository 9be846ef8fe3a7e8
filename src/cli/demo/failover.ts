import { type ChildProcess, spawn } from "node:child_process";
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { type AddressInfo, createServer } from "node:net";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";
import { asString, parseObject } from "../../json/value.ts";
import { startSimulator } from "../../simulator/simulator.ts";
import { UsageError } from "../usage.ts";
import { heading, INVOCATIONS, post, remark, retrieve, runIdOf, Screen } from "./screen.ts";

const MAIN = fileURLToPath(new URL("../../main.js", import.meta.url));

export async function failoverDemo(): Promise<void> {
  const children: ChildProcess[] = [];
  const killAll = () => {
    for (const child of children) child.kill("SIGKILL");
  };
  process.on("exit", killAll).on("SIGTERM", () => process.exit(1));
  const simulator = await startSimulator({ steps: 4, stepsPerLeg: 2, deltaMs: 60, toolMs: 300 });

  /** Resolves with the line in which the process says that it is ready. */
  function start(
    command: string,
    args: string[],
    ready: RegExp,
    env = process.env,
  ): Promise<[ChildProcess, string]> {
    // Away from the working directory, whose `.env` is meant for a real workspace.
    const child = spawn(command, args, {
      env,
      cwd: fileURLToPath(new URL(".", import.meta.url)),
      stdio: ["ignore", "pipe", "inherit"],
    });
    children.push(child);
    return new Promise((resolve, reject) => {
      createInterface(child.stdout).on("line", (line) => ready.test(line) && resolve([child, line]));
      child.on("error", reject).on("exit", () => reject(new Error(`${command} exited.`)));
    });
  }

  try {
    const port = await freePort();
    await start(
      "redis-server",
      ["--port", port, "--bind", "127.0.0.1", "--save", ""],
      /ready to accept/i,
    ).catch(() => {
      throw new UsageError(
        "This demo needs redis-server on the PATH: sudo apt-get install redis-server, or brew install redis",
      );
    });
    const env = {
      UPSTREAM_URL: simulator.url,
      PORT: "0",
      REDIS_URL: `redis://127.0.0.1:${port}`,
      THROUGHLINE_SECRET: randomBytes(32).toString("hex"),
      THROUGHLINE_LEASE: "2s",
    };
    const replica = async () => {
      const [child, line] = await start(process.execPath, [MAIN], /"listening"/, env);
      return { child, url: asString(parseObject(line)?.url) as string };
    };
    const [a, b] = await Promise.all([replica(), replica()]);
    console.log("Two replicas share one Redis. The lease is 2 s here, and 5 s by default.");

    heading("1. Streaming from replica A");
    const screen = new Screen();
    const response = await post(a.url + INVOCATIONS, {
      input: [{ role: "user", content: "How did Q3 go?" }],
      stream: true,
    });
    const killInStep3 = ({ step, delta }: Record<string, unknown>) =>
      step === 3 && delta === "checking " && a.child.kill("SIGKILL");
    await screen
      .show(response, killInStep3)
      .catch(() => remark("red", "kill -9 of replica A. The stream breaks."));

    heading(`2. Resuming on replica B, after event ${screen.cursor}`);
    const id = runIdOf(response);
    await screen.show(await fetch(`${b.url}/v1/responses/${id}?stream=true&starting_after=${screen.cursor}`));
    const { status } = await retrieve(b.url, id);
    remark(
      "green",
      `Replica B took the run over: ${status}, with ${simulator.calls.length} tool calls for 4 steps.`,
    );
  } finally {
    killAll();
    await simulator.close();
  }
}

async function freePort(): Promise<string> {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  const { port } = server.address() as AddressInfo;
  await once(server.close(), "close");
  return String(port);
}
