/** Processes for the benchmarks and the fault campaign. All end with the process that started them. */
import { spawn } from "node:child_process";
import { once } from "node:events";
import { readdirSync, readFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";
import { startRedis } from "./redis-server.js";

const MAIN = fileURLToPath(new URL("../../dist/main.js", import.meta.url));
const running = new Set();

process.on("exit", () => {
  for (const kill of running) kill();
});
for (const signal of ["SIGINT", "SIGTERM"]) process.on(signal, () => process.exit(1));

export function startChild(command, args, env = {}) {
  const child = spawn(command, args, {
    cwd: tmpdir(),
    env: { PATH: process.env.PATH, ...env },
    stdio: ["ignore", "pipe", "inherit"],
  });
  const exited = once(child, "close").finally(() => running.delete(kill));
  const kill = (signal = "SIGKILL") => {
    child.kill(signal);
    return exited;
  };
  running.add(kill);
  return { child, pid: child.pid, kill, exited };
}

/** Resolves once the script has printed a JSON line that says where it listens. */
export function startServer(args, env, onLog = () => {}) {
  const started = startChild(process.execPath, args, env);
  return new Promise((resolve, reject) => {
    createInterface(started.child.stdout).on("line", (text) => {
      const line = JSON.parse(text);
      if (line.msg === "listening") resolve({ ...started, ...line });
      else onLog(line);
    });
    started.exited.then(() => reject(new Error(`${args.join(" ")} exited`)));
  });
}

export function startGateway(upstream, redis, env = {}, onLog = undefined, nodeFlags = []) {
  const store = redis && {
    REDIS_URL: redis.url,
    THROUGHLINE_SECRET: "a-secret-for-benchmarks-and-campaigns",
  };
  return startServer(
    [...nodeFlags, MAIN],
    { UPSTREAM_URL: upstream.url, PORT: "0", ...store, ...env },
    onLog,
  );
}

export async function startOwnRedis(config) {
  const redis = await startRedis(config);
  running.add(redis.stop);
  return redis;
}

/** Microseconds on a CPU, over all of a process's threads. Linux only, like the two below. */
export function cpuOf(pid) {
  const nanoseconds = (thread) =>
    Number(readFileSync(`/proc/${pid}/task/${thread}/schedstat`, "utf8").split(" ")[0]);
  return readdirSync(`/proc/${pid}/task`).reduce((sum, thread) => sum + nanoseconds(thread), 0) / 1000;
}

/** `VmRSS` is the resident memory now, and `VmHWM` its peak. */
export function memoryOf(pid, field = "VmRSS") {
  return (
    1024 * Number(new RegExp(`${field}:\\s+(\\d+)`).exec(readFileSync(`/proc/${pid}/status`, "utf8"))[1])
  );
}

export function handlesOf(pid) {
  return readdirSync(`/proc/${pid}/fd`).length;
}

export async function redisStat(redis, name) {
  return Number(new RegExp(`\\b${name}:(\\d+)`).exec(await redis.client.info())[1]);
}
