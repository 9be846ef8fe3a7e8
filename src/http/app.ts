/** The main port's routes. Replies are written straight to Node's response, which keeps web streams off the event path. */
import type { HttpBindings } from "@hono/node-server";
import { RESPONSE_ALREADY_SENT } from "@hono/node-server/utils/response";
import { Hono } from "hono";
import { Intake } from "../driver/intake.ts";
import type { Replicas } from "../driver/replica.ts";
import { failureOf, GatewayError } from "../errors.ts";
import { post } from "./create.ts";
import { sendError } from "./json.ts";
import { passThrough } from "./pass-through.ts";
import { serveStored, storedRoute } from "./stored.ts";

export function gatewayApp(replicas: Replicas): Hono<{ Bindings: HttpBindings }> {
  const [local] = replicas;
  const { services } = local;
  const intake = new Intake(replicas);

  async function route({ incoming: request, outgoing: response }: HttpBindings, path: string): Promise<void> {
    const query = /\?[^#]*/.exec(request.url ?? "")?.[0] ?? "";
    const exchange = { request, response, path, query, caller: services.auth.callerOf(request.headers) };
    const stored = storedRoute(path);
    if (stored) return serveStored(replicas, exchange, stored.id, stored.action);
    if (request.method === "POST") return post(services, intake, exchange);
    services.auth.permit({ method: request.method ?? "", path, query });
    return passThrough(services, exchange);
  }

  const app = new Hono<{ Bindings: HttpBindings }>({ strict: false });
  app.get("/healthz", (c) => c.json({ status: "ok" }));
  // Redis is left out on purpose: a replica without it still serves, and all would lose it together.
  app.get("/readyz", (c) =>
    local.draining ? c.json({ status: "draining" }, 503) : c.json({ status: "ready" }),
  );
  app.all("*", async (c) => {
    const { outgoing } = c.env;
    if (local.draining) outgoing.setHeader("connection", "close");
    try {
      await route(c.env, withoutBase(new URL(c.req.url).pathname, services.config.basePath));
    } catch (err) {
      if (!(err instanceof GatewayError) && !outgoing.destroyed) {
        services.monitor.log.error({ err }, "internal error");
      }
      const failure = failureOf(err);
      if (!outgoing.destroyed) services.monitor.metrics.rejections.inc({ code: failure.code });
      if (outgoing.headersSent) outgoing.destroy();
      else sendError(outgoing, failure);
    }
    return RESPONSE_ALREADY_SENT;
  });
  return app;
}

function withoutBase(path: string, base: string | undefined): string {
  return base !== undefined && path.startsWith(`${base}/`) ? path.slice(base.length) : path;
}
