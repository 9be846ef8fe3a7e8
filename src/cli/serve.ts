import { setFlagsFromString } from "node:v8";
import { type Config, loadConfig } from "../config/config.ts";
import { loadEnvironment } from "./environment.ts";

/**
 * V8 counts buffers towards the growth after which it collects the whole heap, and lets a small heap grow by only a
 * few megabytes. That meant a full collection for every second request of 1 MB. This is within V8's own range.
 */
const HEAP_GROWTH = "--heap-growing-percent=200";

export async function serve(): Promise<void> {
  setFlagsFromString(HEAP_GROWTH);
  const starting = start(loadConfig(loadEnvironment()));
  await new Promise((resolve, reject) => {
    // Not `once`: npm and a terminal can both deliver the signal, and the second must not kill the process.
    process.on("SIGTERM", resolve).on("SIGINT", resolve);
    starting.catch(reject);
  });
  await (await starting).stop();
}

/** Imports only the server that is needed, so that an edge does not load the store or the driver. */
async function start(config: Config) {
  if (config.pools.length > 0) return (await import("../server/edge/edge.ts")).startEdge(config);
  return (await import("../server/gateway.ts")).startGateway(config);
}
