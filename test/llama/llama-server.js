/** A real `llama-server` on a free loopback port, which can be killed and started again. */
import { once } from "node:events";
import { createServer } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import { startChild } from "../support/children.js";
import { somePort } from "../support/redis-server.js";
import { CONTEXT } from "./tiny-model.js";

export const SLOTS = 20;

/**
 * A server reads a prefix as one batch, where it first wrote that text token by token, and the two round
 * differently. With the default 16-bit cache, the tokens' scores then differ by enough to change a close choice.
 * With these flags they differ about a thousand times less.
 */
const FULL_PRECISION = "--cache-type-k f32 --cache-type-v f32 --flash-attn off --device none".split(" ");

export async function startLlama(program, model) {
  const port = await freePort();
  const url = `http://127.0.0.1:${port}`;
  const args = [
    ...["--model", model, "--host", "127.0.0.1", "--port", port, "--offline", "--threads", 1],
    ...["--parallel", SLOTS, "--ctx-size", SLOTS * CONTEXT, ...FULL_PRECISION],
  ].map(String);
  const env = { LD_LIBRARY_PATH: process.env.LD_LIBRARY_PATH, OMP_NUM_THREADS: "1" };
  let server;

  async function start() {
    server = startChild(program, [...args, "--log-disable"], env);
    const { child } = server;
    child.stdout.resume();
    while (!(await fetch(`${url}/health`).catch(() => undefined))?.ok) {
      if ((child.exitCode ?? child.signalCode) !== null)
        throw new Error(`llama-server did not start. It may be too old for: ${args.join(" ")}`);
      await sleep(50);
    }
  }

  await start();
  return { url, kill: () => server.kill(), restart: () => server.kill().then(start) };
}

async function freePort() {
  const port = somePort();
  const server = createServer().listen(port, "127.0.0.1");
  try {
    await once(server, "listening");
  } catch (error) {
    if (error.code === "EADDRINUSE") return freePort();
    throw error;
  }
  await once(server.close(), "close");
  return port;
}
