import { type Config, loadConfig } from "../config/config.ts";
import { loadEnvironment } from "./environment.ts";

export async function serve(): Promise<void> {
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
