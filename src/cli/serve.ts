import { loadConfig } from "../config/config.ts";
import { startGateway } from "../gateway.ts";
import { loadEnvironment } from "./environment.ts";

export async function serve(): Promise<void> {
  const starting = startGateway(loadConfig(loadEnvironment()));
  await new Promise((resolve, reject) => {
    // `on`, because npm and a terminal can deliver the same signal twice, and the second must not kill.
    process.on("SIGTERM", resolve).on("SIGINT", resolve);
    starting.catch(reject);
  });
  await (await starting).stop();
}
