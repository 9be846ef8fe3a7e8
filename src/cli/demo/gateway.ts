import { type Environment, loadConfig } from "../../config/config.ts";
import { startGateway } from "../../server/gateway.ts";
import type { Serving } from "../../simulator/serving.ts";

/** Starts a quiet gateway in front of the simulator. `stop` stops both. */
export async function startDemoGateway(simulator: Serving, settings: Environment = {}) {
  const gateway = await startGateway(
    loadConfig({ UPSTREAM_URL: simulator.url, PORT: "0", LOG_LEVEL: "error", ...settings }),
  );
  return { url: gateway.url, stop: () => gateway.stop().then(simulator.close) };
}
