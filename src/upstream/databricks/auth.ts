import type { Config } from "../../config/config.ts";
import type { Logger } from "../../telemetry/log.ts";
import type { Auth } from "../auth.ts";
import type { Connections } from "../connections.ts";
import { CallerAuth } from "./caller-auth.ts";
import { ServiceAuth } from "./service-auth.ts";
import { tokenSource } from "./service-token.ts";

export function databricksAuth(upstream: string, workspace: Connections, config: Config, log: Logger): Auth {
  const tokens = config.upstreamAuth === "service" && tokenSource(config, workspace, log);
  return tokens
    ? new ServiceAuth(upstream, workspace.prefix, config, tokens)
    : new CallerAuth(upstream, workspace);
}
