/** The admin port's routes: metrics, the operator page and its API. */
import { readdirSync, readFileSync } from "node:fs";
import { extname } from "node:path";
import type { HttpBindings } from "@hono/node-server";
import { Hono } from "hono";
import { secureHeaders } from "hono/secure-headers";
import type { ContentfulStatusCode } from "hono/utils/http-status";
import { errorBody, failureOf, GatewayError, STATUS_OF } from "../../core/errors.ts";
import type { FleetTally } from "../../runtime/cluster/fleet-tally.ts";
import type { StoreRuntimes } from "../../runtime/readers/store-runtime.ts";
import type { Monitor } from "../../telemetry/monitor.ts";
import { readAccounts } from "./accounts.ts";
import { cancelRun } from "./cancel.ts";
import { guard } from "./guard.ts";
import { listRuns } from "./overview.ts";
import { queryIn } from "./query.ts";
import { RunPages } from "./run-pages.ts";
import { searchFor } from "./search.ts";

/** Browsers need the compiled scripts, also when the tests run this file from `src/`. */
const PAGE = new URL("../../../dist/server/operator/page/", import.meta.url);

const TYPES: Record<string, string> = { ".html": "text/html", ".css": "text/css", ".js": "text/javascript" };

export function adminApp(
  runtimes: StoreRuntimes,
  monitor: Monitor,
  tally: FleetTally,
): Hono<{ Bindings: HttpBindings }> {
  const [{ config }] = runtimes;
  const { registry } = monitor.metrics;
  const stores = runtimes.map((runtime) => new RunPages(runtime));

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
  for (const file of readdirSync(PAGE).filter((name) => extname(name) in TYPES)) {
    const headers = { "content-type": `${TYPES[extname(file)]}; charset=utf-8` };
    const text = readFileSync(new URL(file, PAGE), "utf8");
    app.get(file === "index.html" ? "/" : `/${file}`, (c) => c.body(text, 200, headers));
  }
  app.get("/api/accounts", async (c) => c.json(await readAccounts(tally, config.retention)));
  app.get("/api/runs", async (c) => c.json(await listRuns(runtimes, stores, queryIn(c.req.query()))));
  app.get("/api/runs/:id", async (c) => c.json(await searchFor(runtimes, stores, c.req.param("id"))));
  app.post("/api/runs/:id/cancel", async (c) => {
    const id = c.req.param("id");
    await cancelRun(runtimes, id, monitor.log);
    return c.json({ id, status: "cancelled" });
  });
  app.onError((err, c) => {
    if (!(err instanceof GatewayError)) monitor.log.error({ err }, "internal error");
    const failure = failureOf(err);
    return c.json(errorBody(failure), STATUS_OF[failure.code] as ContentfulStatusCode);
  });
  return app;
}
