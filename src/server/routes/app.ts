/** The main port's routes. They write straight to Node's response, since web streams would slow events. */
import type { IncomingMessage } from "node:http";
import type { HttpBindings } from "@hono/node-server";
import { RESPONSE_ALREADY_SENT } from "@hono/node-server/utils/response";
import { Hono } from "hono";
import { EDGE, type EdgeRequest, type PoolReply, readEdgeHeader } from "../../core/envelope/headers.ts";
import { errorBody, failureOf, GatewayError, STATUS_OF } from "../../core/errors.ts";
import { waitIn } from "../../core/run/waiting.ts";
import { MAY_BE_VOLATILE } from "../../runtime/intake/edge-keys.ts";
import { Intake } from "../../runtime/intake/intake.ts";
import type { StoreRuntimes } from "../../runtime/readers/store-runtime.ts";
import { labelsOf } from "../../telemetry/metrics.ts";
import type { Monitor } from "../../telemetry/monitor.ts";
import type { Upstreams } from "../../upstream/upstreams.ts";
import { allowOrigin, isPreflight, servePreflight } from "./browsers.ts";
import { post } from "./create.ts";
import { labelForEdge } from "./envelope.ts";
import { errorReply, sendReply } from "./json.ts";
import { type Exchange, passThrough, passWebSocket } from "./pass-through.ts";
import { noteEdgeLeft, resumeForEdge } from "./returning.ts";
import { routeOf, unknownUpstream } from "./routing.ts";
import { serveStored, storedRoute } from "./stored.ts";
import { wantsWebSocket } from "./upgrades.ts";
import { Uploads } from "./uploads.ts";
import { deleteResponse } from "./vendor-responses.ts";
import { serveWaiting } from "./waiting.ts";

const LOST_WITH_A_REPLICA = ["outcome_unknown", "run_log_lost"];

export function gatewayApp(
  runtimes: StoreRuntimes,
  upstreams: Upstreams,
  monitor: Monitor,
): Hono<{ Bindings: HttpBindings }> {
  const [{ config, memoryBudget, replica }] = runtimes;
  const { accounts } = monitor;
  const parts = {
    runtimes,
    accounts,
    uploads: new Uploads(memoryBudget),
    intake: new Intake(runtimes, monitor),
  };
  const isDraining = () => replica.status !== "serving";

  async function serve(exchange: Exchange): Promise<void> {
    const { request, upstream, api, path, query, edge } = exchange;
    if (edge?.left) return noteEdgeLeft(runtimes, exchange, edge);
    if (wantsWebSocket(request)) {
      if (upstream.routes.makesRuns(path) && !upstream.auth.guardsEndpoints)
        accounts.passedThrough(upstream.name, "websocket");
      return passWebSocket(exchange);
    }
    const stored = storedRoute(path);
    // With service credentials the upstream is not told the origin, so its replies cannot answer for it.
    if (stored || edge?.position || upstream.auth.guardsEndpoints) await allowOrigin(exchange);
    if (edge?.position) return resumeForEdge(runtimes, exchange, edge);
    const wait = request.method === "GET" && waitIn(query);
    if (wait) return serveWaiting(runtimes, exchange, wait);
    if (stored) return serveStored(runtimes, exchange, stored.id, stored.action);
    if (request.method === "POST") return post(parts, exchange);
    upstream.auth.permit({ method: request.method ?? "", path, query });
    const deleted = request.method === "DELETE" && api.protocol.responseIdIn?.(path, api.config);
    return deleted ? deleteResponse(runtimes, exchange, deleted) : passThrough(exchange);
  }

  const app = new Hono<{ Bindings: HttpBindings }>({ strict: false });
  app.get("/healthz", (c) => c.json({ status: "ok" }));
  // Redis is left out on purpose: a replica without it still serves, and all would lose it together.
  app.get("/readyz", (c) =>
    isDraining() ? c.json({ status: "draining" }, 503) : c.json({ status: "ready" }),
  );
  app.all("*", async (c) => {
    const { incoming: request, outgoing: response } = c.env;
    if (isDraining()) response.setHeader("connection", "close");
    if (request.headers[EDGE]) labelForEdge(response, "whole");
    const { upstream, path, query } = routeOf(request.url ?? "/", upstreams.all, config.basePath);
    const api = upstream?.routes.at(path);
    let edge: EdgeRequest | undefined;
    try {
      edge = edgeOf(request);
      if (!upstream || !api) throw unknownUpstream(upstreams.all);
      const mount = (config.basePath ?? "") + (upstream.name ? `/${upstream.name}` : "");
      const asking = { request, response, upstream, path };
      if (isPreflight(request)) await servePreflight(asking, query);
      else
        await serve({ ...asking, api, mount, query, edge, caller: upstream.auth.callerOf(request.headers) });
    } catch (err) {
      if (response.destroyed) return RESPONSE_ALREADY_SENT;
      if (err === MAY_BE_VOLATILE) return c.body(null, 503, { [EDGE]: "volatile" satisfies PoolReply });
      if (!(err instanceof GatewayError)) monitor.log.error({ err }, "internal error");
      const failure = failureOf(err);
      // With no edge the client's connection would have broken, which a model's client retries by its own
      // policy.
      const isBreak = edge && api?.protocol.isModelApi && LOST_WITH_A_REPLICA.includes(failure.code);
      const status = STATUS_OF[isBreak ? "pool_unreachable" : failure.code];
      monitor.metrics.rejections.inc(labelsOf({ upstream: upstream?.name }, { code: failure.code }));
      if (response.headersSent) response.destroy();
      else {
        if (upstream) await allowOrigin({ request, response, upstream, path });
        // The edge must retry this itself. Its client's retry would get a new key, while the first attempt
        // may have made a run.
        if (edge?.resent && status === 503) labelForEdge(response, "again");
        sendReply(response, errorReply((api?.protocol.errorBody ?? errorBody)(failure), status));
      }
    }
    return RESPONSE_ALREADY_SENT;
  });
  return app;
}

/** Also removes the edge's own idempotency key, which must not go upstream or count as the client's. */
function edgeOf({ headers }: IncomingMessage): EdgeRequest | undefined {
  if (!headers[EDGE]) return undefined;
  const edge = readEdgeHeader(headers[EDGE].toString());
  if (headers["idempotency-key"] === edge.key) delete headers["idempotency-key"];
  return edge;
}
