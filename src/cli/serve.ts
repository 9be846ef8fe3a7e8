import { type Config, loadConfig } from "../config/config.ts";
import { loadEnvironment } from "./environment.ts";

export async function serve(): Promise<void> {
  const starting = start(loadConfig(loadEnvironment()));
  await new Promise((resolve, reject) => {
    // `on`, because npm and a terminal can deliver the same signal twice, and the second must not kill.
    process.on("SIGTERM", resolve).on("SIGINT", resolve);
    starting.catch(reject);
  });
  await (await starting).stop();
}

/** Each is loaded when asked for, so that an edge carries no store and no driver. */
async function start(config: Config) {
  if (config.pools.length > 0) return (await import("../server/edge/edge.ts")).startEdge(config);
  return (await import("../server/gateway.ts")).startGateway(config);
}
