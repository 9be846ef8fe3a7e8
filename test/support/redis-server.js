/** A real `redis-server` on a free loopback port. Plain JavaScript, since the benchmarks use it too. */
import { spawn } from "node:child_process";
import { randomInt } from "node:crypto";
import { once } from "node:events";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { Redis } from "ioredis";
import { ensure } from "./programs.js";

/** Below the ports that the system gives out, so that one stays free while its server restarts. */
export const somePort = () => randomInt(10_000, 22_000);

/** `config` gives the lines of the server's configuration for a port. */
export async function startRedis(config = () => [], args = []) {
  const folder = mkdtempSync(join(tmpdir(), "throughline-redis-"));
  const file = join(folder, "redis.conf");
  let child;
  let exited;

  function launch() {
    child = spawn(ensure("redis-server"), [file, ...args], {
      cwd: folder,
      stdio: ["ignore", "pipe", "inherit"],
    });
    exited = once(child, "close");
    const said = [];
    return new Promise((resolve, reject) => {
      createInterface(child.stdout).on("line", (line) => {
        if (/ready to accept|\+monitor/i.test(line)) resolve();
        if (said.length < 100) said.push(line);
      });
      exited.then(() => reject(new Error(said.join("\n"))));
    });
  }

  function kill(signal = "SIGKILL") {
    child.kill(signal);
    return exited;
  }

  for (let attempt = 1; ; attempt++) {
    const port = somePort();
    writeFileSync(file, [`port ${port}`, "bind 127.0.0.1", 'save ""', ...config(port), ""].join("\n"));
    try {
      await launch();
    } catch (error) {
      if (attempt < 10 && /already in use/i.test(error.message)) continue;
      throw error;
    }
    const client = new Redis(port, "127.0.0.1", { lazyConnect: true, maxRetriesPerRequest: null }).on(
      "error",
      () => {},
    );
    return {
      port,
      url: `redis://127.0.0.1:${port}`,
      client,
      pid: () => child.pid,
      kill,
      restart: launch,
      async stop() {
        client.disconnect();
        const gone = kill();
        rmSync(folder, { recursive: true, force: true, maxRetries: 3 });
        await gone;
      },
    };
  }
}
