/** The admin port's routes: metrics, the operator page and its API. */
import { readFileSync } from "node:fs";
import type { HttpBindings } from "@hono/node-server";
import { Hono } from "hono";
import { secureHeaders } from "hono/secure-headers";
import type { ContentfulStatusCode } from "hono/utils/http-status";
import { errorBody, failureOf, GatewayError, STATUS_OF } from "../../core/errors.ts";
import { isRunId } from "../../core/run/id.ts";
import { locate } from "../../runtime/readers/finding.ts";
import { NOT_FOUND, type RunHandle } from "../../runtime/readers/run-handle.ts";
import type { StoreRuntimes } from "../../runtime/readers/store-runtime.ts";
import type { Monitor } from "../../telemetry/monitor.ts";
import { detailOf } from "./detail.ts";
import { guard } from "./guard.ts";
import { Overview } from "./overview.ts";
import { queryIn } from "./query.ts";

/** Browsers need the compiled scripts, also when the tests run this file from `src/`. */
const PAGE = new URL("../../../dist/server/operator/page/", import.meta.url);

const FILES = [
  ["/", "index.html", "text/html"],
  ...["page", "list", "detail"].map((name) => [`/${name}.css`, `${name}.css`, "text/css"] as const),
  ...["page", "address", "api", "detail", "draw", "list", "notices", "timeline", "words"].map(
    (name) => [`/${name}.js`, `${name}.js`, "text/javascript"] as const,
  ),
] as const;

export function adminApp(runtimes: StoreRuntimes, monitor: Monitor): Hono<{ Bindings: HttpBindings }> {
  const [{ config }] = runtimes;
  const { registry } = monitor.metrics;
  const overview = new Overview(runtimes);

  async function find(id: string): Promise<RunHandle> {
    const handle = isRunId(id) && (await locate(runtimes, id));
    if (!handle) throw NOT_FOUND;
    return handle;
  }

  const app = new Hono<{ Bindings: HttpBindings }>({ strict: false });
  // Before the guard: metrics name no run and no caller, and scrapers come by any host name.
  app.get("/metrics", async (c) =>
    c.text(await registry.metrics(), 200, { "content-type": registry.contentType }),
  );

  app.use(guard(config.adminHost, config.adminToken));
  const contentSecurityPolicy = { defaultSrc: ["'self'"], imgSrc: ["data:"], frameAncestors: ["'none'"] };
  app.use(
    secureHeaders({ contentSecurityPolicy, strictTransportSecurity: false, referrerPolicy: "same-origin" }),
  );
  for (const [path, file, type] of FILES) {
    const text = readFileSync(new URL(file, PAGE), "utf8");
    app.get(path, (c) => c.body(text, 200, { "content-type": `${type}; charset=utf-8` }));
  }
  app.get("/api/runs", async (c) => c.json(await overview.list(queryIn(c.req.query()))));
  app.get("/api/runs/:id", async (c) => c.json(await detailOf(runtimes, c.req.param("id"))));
  app.post("/api/runs/:id/cancel", async (c) => {
    const handle = await find(c.req.param("id"));
    monitor.log.info({ run: handle.id }, "an operator cancels the run");
    await handle.cancel("operator");
    return c.json({ id: handle.id, status: "cancelled" });
  });
  app.onError((err, c) => {
    if (!(err instanceof GatewayError)) monitor.log.error({ err }, "internal error");
    const failure = failureOf(err);
    return c.json(errorBody(failure), STATUS_OF[failure.code] as ContentfulStatusCode);
  });
  return app;
}
