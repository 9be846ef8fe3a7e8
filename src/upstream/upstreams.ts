/** The upstreams that a gateway serves. Their origins come from the settings, and from nowhere else. */
import type { Config } from "../config/config.ts";
import { formerSettingOf, identityOf, type UpstreamSetting } from "../config/upstreams.ts";
import type { Header } from "../core/log/format.ts";
import { AttemptBudget } from "../core/run/attempt-budget.ts";
import type { Logger } from "../telemetry/log.ts";
import { type Auth, OwnCredentials } from "./auth.ts";
import { Connections } from "./connections.ts";
import { Cors } from "./cors.ts";
import { CallerAuth } from "./databricks/caller-auth.ts";
import { ServiceAuth } from "./databricks/service-auth.ts";
import { tokenSource } from "./databricks/service-token.ts";
import { Routes } from "./routes.ts";

export interface Upstream {
  /** The first segment of its paths. The default upstream has none. */
  name?: string;
  /** Its kind and its normalised URL. Runs, conversations and retries belong to one such identity. */
  identity: string;
  kind: string;
  routes: Routes;
  connections: Connections;
  auth: Auth;
  cors: Cors;
  budget: AttemptBudget;
  /** The same upstream under the kind that an earlier release gave it, for the runs which that release stored. */
  former?: Upstream;
}

export class Upstreams {
  readonly all: Upstream[];

  constructor(config: Config, log: Logger) {
    this.all = config.upstreams.map((setting) => connect(setting, config, log));
  }

  /** The upstream of a stored run. A run that names no upstream belongs to the default one, if their kinds match. */
  of({ upstream, spec }: Header): Upstream | undefined {
    const known = [...this.all, ...this.all.flatMap(({ former }) => former ?? [])];
    if (upstream !== undefined) return known.find(({ identity }) => identity === upstream);
    return known.find(({ name, kind }) => name === undefined && kind === spec.kind);
  }

  async close(): Promise<void> {
    await Promise.all(this.all.map(({ connections }) => connections.close()));
  }
}

function connect(
  setting: UpstreamSetting,
  config: Config,
  log: Logger,
  connections = new Connections(setting, config),
): Upstream {
  const { name, kind } = setting;
  const former = formerSettingOf(setting);
  const identity = identityOf(setting, config.upstreams);
  const auth =
    kind === "databricks" ? databricksAuth(identity, connections, config, log) : new OwnCredentials(identity);
  const routes = new Routes(config, setting);
  return {
    name,
    identity,
    kind,
    routes,
    connections,
    auth,
    former: former && connect(former, config, log, connections),
    budget: new AttemptBudget(),
    cors: new Cors(connections, (path) => routes.makesRuns(path)),
  };
}

function databricksAuth(upstream: string, workspace: Connections, config: Config, log: Logger): Auth {
  const tokens = config.upstreamAuth === "service" && tokenSource(config, workspace, log);
  if (!tokens) return new CallerAuth(upstream, workspace);
  return new ServiceAuth(upstream, workspace.prefix, config, tokens);
}
