/** The main port's routes. Replies are written straight to Node's response, which keeps web streams off the event path. */
import type { HttpBindings } from "@hono/node-server";
import { RESPONSE_ALREADY_SENT } from "@hono/node-server/utils/response";
import { Hono } from "hono";
import { errorBody, failureOf, GatewayError, STATUS_OF } from "../errors.ts";
import { Intake } from "../intake/intake.ts";
import type { Homes } from "../readers/home.ts";
import { labelOf } from "../telemetry/metrics.ts";
import type { Monitor } from "../telemetry/monitor.ts";
import type { Upstream, Upstreams } from "../transport/upstreams.ts";
import { post } from "./create.ts";
import { sendError } from "./json.ts";
import { passThrough } from "./pass-through.ts";
import { serveStored, storedRoute } from "./stored.ts";

export function gatewayApp(
  homes: Homes,
  upstreams: Upstreams,
  monitor: Monitor,
): Hono<{ Bindings: HttpBindings }> {
  const [{ config, room, member }] = homes;
  const parts = { room, intake: new Intake(homes, monitor) };
  const isDraining = () => member.status !== "serving";

  async function route(
    { incoming: request, outgoing: response }: HttpBindings,
    upstream: Upstream,
    path: string,
  ): Promise<void> {
    const mount = (config.basePath ?? "") + (upstream.name ? `/${upstream.name}` : "");
    const query = /\?[^#]*/.exec(request.url ?? "")?.[0] ?? "";
    const caller = upstream.auth.callerOf(request.headers);
    const exchange = { request, response, upstream, mount, path, query, caller };
    const stored = storedRoute(path);
    if (stored) return serveStored(homes, exchange, stored.id, stored.action);
    if (request.method === "POST") return post(parts, exchange);
    upstream.auth.permit({ method: request.method ?? "", path, query });
    return passThrough(exchange);
  }

  const app = new Hono<{ Bindings: HttpBindings }>({ strict: false });
  app.get("/healthz", (c) => c.json({ status: "ok" }));
  // Redis is left out on purpose: a replica without it still serves, and all would lose it together.
  app.get("/readyz", (c) =>
    isDraining() ? c.json({ status: "draining" }, 503) : c.json({ status: "ready" }),
  );
  app.all("*", async (c) => {
    const { outgoing } = c.env;
    if (isDraining()) outgoing.setHeader("connection", "close");
    const { upstream, path = "" } =
      upstreams.route(withoutBase(new URL(c.req.url).pathname, config.basePath)) ?? {};
    try {
      if (!upstream) throw unknownUpstream(upstreams);
      await route(c.env, upstream, path);
    } catch (err) {
      if (!(err instanceof GatewayError) && !outgoing.destroyed) {
        monitor.log.error({ err }, "internal error");
      }
      const failure = failureOf(err);
      if (!outgoing.destroyed)
        monitor.metrics.rejections.inc({ ...labelOf({ upstream: upstream?.name }), code: failure.code });
      if (outgoing.headersSent) outgoing.destroy();
      else sendError(outgoing, (upstream?.kind.errorBody ?? errorBody)(failure), STATUS_OF[failure.code]);
    }
    return RESPONSE_ALREADY_SENT;
  });
  return app;
}

function withoutBase(path: string, base: string | undefined): string {
  return base !== undefined && path.startsWith(`${base}/`) ? path.slice(base.length) : path;
}

function unknownUpstream({ all }: Upstreams): GatewayError {
  const message = `The path names no upstream. Begin it with one of: ${all.map(({ name }) => `/${name}/`).join(", ")}.`;
  return new GatewayError({ code: "upstream_not_found", message });
}
