/** Starts an edge: a gateway that only holds clients' connections and forwards their requests to a pool. */
import type { IncomingMessage, ServerResponse } from "node:http";
import { type Config, LARGEST_BODY } from "../../config/config.ts";
import { errorBody, STATUS_OF } from "../../core/errors.ts";
import { createLogger, type Logger } from "../../telemetry/log.ts";
import { errorReply, sendJson, sendReply } from "../routes/json.ts";
import { routeOf, unknownUpstream } from "../routes/routing.ts";
import { LAST_WORDS, Listener, listenOn, within } from "../routes/server.ts";
import { wantsWebSocket } from "../routes/upgrades.ts";
import { Forwarder, type ForwarderParts } from "./forwarder.ts";
import { Pool } from "./pool.ts";
import { tunnel } from "./tunnel.ts";

export interface Edge {
  url: string;
  admin?: string;
  stop(): Promise<void>;
}

/** An edge's memory for request bodies fits this many bodies of the largest size. */
const BODIES_HELD = 4;

export async function startEdge(config: Config, log: Logger = createLogger(config.logLevel)): Promise<Edge> {
  const pools = config.pools.map(({ name, url }) => ({ name, pool: new Pool(url) }));
  const limits = { ...config, maxBodyBytes: config.maxBodyBytes ?? LARGEST_BODY };
  const budget = { left: BODIES_HELD * limits.maxBodyBytes };
  const closing = new AbortController();
  let draining = false;
  let openRequests = 0;
  // The metrics library is loaded only for an admin port, to keep an edge small.
  const metricsModule = config.adminPort === undefined ? undefined : await import("./metrics.ts");
  const names = pools.map(({ name }) => name);
  const metrics = metricsModule && new metricsModule.EdgeMetrics(names, () => openRequests);

  async function serve(request: IncomingMessage, response: ServerResponse): Promise<void> {
    const route = routeOf(request.url ?? "/", pools, config.basePath);
    if (draining) response.setHeader("connection", "close");
    if (route.probe === "readyz" && draining) return sendJson(response, 503, '{"status":"draining"}');
    // Probes ignore the pool on purpose: keeping clients waiting while the pool is away is an edge's job.
    if (route.probe)
      return sendJson(response, 200, `{"status":"${route.probe === "readyz" ? "ready" : "ok"}"}`);
    if (!route.upstream) {
      return sendReply(response, errorReply(errorBody(unknownUpstream(pools)), STATUS_OF.upstream_not_found));
    }
    const { name: upstream, pool } = route.upstream;
    const target = route.path + route.query;
    if (wantsWebSocket(request)) return tunnel(pool, response, target, config.idleTimeout);
    const report: ForwarderParts["report"] = (event, run, cause) => {
      log[event === "gave up" ? "warn" : "info"]({ run, upstream, cause }, event);
      metrics?.count(event, upstream);
    };
    const parts = { pool, budget, config: limits, closing: closing.signal, report };
    await new Forwarder(parts, request, response, target).serve();
  }

  const listener = new Listener((request, response) => {
    openRequests++;
    serve(request, response)
      .catch((err) => {
        log.error({ err }, "internal error");
        response.destroy();
      })
      .finally(() => openRequests--);
  }, config);
  const admin = metrics && new Listener(metrics.serve, config);
  await listenOn(listener, admin).catch((error) => {
    listener.close();
    throw error;
  });
  const served = config.pools.map(({ name, url }) => ({ name, kind: "throughline", url: url.href }));
  log.info({ url: listener.url, admin: admin?.url, store: "none", upstreams: served }, "listening");
  if (config.redisUrls || config.secrets) log.warn("an edge has no use for REDIS_URL or THROUGHLINE_SECRET");
  if (config.tracing)
    log.warn("OTEL_EXPORTER_OTLP_ENDPOINT and its like are not honoured: an edge makes no spans");

  async function stop(): Promise<void> {
    draining = true;
    log.info("draining");
    await within(config.drain, () => openRequests === 0 && listener.inFlight === 0);
    closing.abort();
    listener.close();
    admin?.close();
    await within(LAST_WORDS, () => openRequests === 0);
    for (const { pool } of pools) pool.close();
    log.info("stopped");
  }

  return { url: listener.url, admin: admin?.url, stop };
}
