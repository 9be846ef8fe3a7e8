import { type ChildProcess, spawn } from "node:child_process";
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { type AddressInfo, createServer } from "node:net";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";
import { asString, parseObject } from "../../core/json/value.ts";
import { startSimulator } from "../../simulator/supervisor/simulator.ts";
import { UsageError } from "../usage.ts";
import { startBalancer } from "./balancer.ts";
import { askSupervisor, heading, remark, retrieve, Screen } from "./screen.ts";

const MAIN = fileURLToPath(new URL("../../main.js", import.meta.url));

export async function failoverDemo(): Promise<void> {
  const children: ChildProcess[] = [];
  const killAll = () => {
    for (const child of children) child.kill("SIGKILL");
  };
  process.on("exit", killAll).on("SIGTERM", () => process.exit(1));
  const simulator = await startSimulator({ steps: 4, stepsPerLeg: 2, deltaMs: 60, toolMs: 300 });

  /** Resolves with the line in which the process says that it is ready. */
  function start(command: string, args: string[], ready: RegExp, env = process.env) {
    // The child runs outside the working directory, whose `.env` is meant for a real workspace.
    const child = spawn(command, args, {
      env,
      cwd: fileURLToPath(new URL(".", import.meta.url)),
      stdio: ["ignore", "pipe", "inherit"],
    });
    children.push(child);
    return new Promise<[ChildProcess, string]>((resolve, reject) => {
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
      REDIS_URL: `redis://127.0.0.1:${port}`,
      THROUGHLINE_SECRET: randomBytes(32).toString("hex"),
      THROUGHLINE_LEASE: "2s",
    };
    const gateway = async (settings: NodeJS.ProcessEnv) => {
      const [child, line] = await start(process.execPath, [MAIN], /"listening"/, { ...settings, PORT: "0" });
      return { child, url: asString(parseObject(line)?.url) as string };
    };
    const [a, b] = await Promise.all([gateway(env), gateway(env)]);
    const pool = await startBalancer([a.url, b.url]);
    const edge = await gateway({ UPSTREAM_KIND: "throughline", UPSTREAM_URL: pool });
    console.log("client -> edge -> balancer -> replicas A and B, which share one Redis.");
    console.log("The lease is 2 s here, and 5 s by default.");

    heading("One streaming request, with no retry and no cursor. Replica A has it.");
    const screen = new Screen();
    const response = await askSupervisor(edge.url, "How did Q3 go?");
    await screen.show(response, ({ step, delta }) => {
      if (a.child.killed || step !== 3 || delta !== "checking ") return;
      a.child.kill("SIGKILL");
      screen.endLine();
      remark("red", "kill -9 of replica A. The client's connection stays open.");
    });

    const { status } = await retrieve(b.url, response);
    remark(
      "green",
      `Replica B took the run over: ${status}, with ${simulator.calls.length} tool calls for 4 steps.`,
    );
    remark("green", "The client read one stream to its end.");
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
