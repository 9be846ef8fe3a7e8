/** Puts the gateway together, and takes it apart again. */
import type { RequestListener } from "node:http";
import { getHeapStatistics } from "node:v8";
import { getRequestListener, type HttpBindings } from "@hono/node-server";
import type { Hono } from "hono";
import type { Config } from "../config/config.ts";
import { FleetTally } from "../runtime/cluster/fleet-tally.ts";
import { BUDGETS_IN_A_HEAP, MemoryBudget } from "../runtime/cluster/memory-budget.ts";
import { Keyring } from "../store/keyring.ts";
import { memoryStore } from "../store/memory/store.ts";
import { redisStore } from "../store/redis/store.ts";
import type { Store } from "../store/store.ts";
import { createLogger, type Logger } from "../telemetry/log.ts";
import { type Levels, Metrics } from "../telemetry/metrics.ts";
import { Monitor } from "../telemetry/monitor.ts";
import { Upstreams } from "../upstream/upstreams.ts";
import { adminApp } from "./operator/app.ts";
import { ReplicaRuntime } from "./replica-runtime.ts";
import { gatewayApp } from "./routes/app.ts";
import { LAST_WORDS, Listener, listenOn, within } from "./routes/server.ts";

export interface Gateway {
  url: string;
  admin?: string;
  /** One for each store: the in-process store first, then Redis if there is one. */
  runtimes: ReplicaRuntime[];
  /** Drains for as long as the settings allow, hands over or fails what is left, and closes. */
  stop(): Promise<void>;
}

export interface Parts {
  log?: Logger;
  /** A store to use in place of Redis. */
  store?: Store;
  memoryBudget?: MemoryBudget;
}

export async function startGateway(config: Config, parts: Parts = {}): Promise<Gateway> {
  const log = parts.log ?? createLogger(config.logLevel);
  for (const warning of config.warnings) log.warn(warning);
  const upstreams = new Upstreams(config, log);
  const traces = config.tracing && new (await import("../telemetry/traces.ts")).Traces(config.tracing, log);
  const monitor = new Monitor(log, new Metrics(upstreams.all.map(({ name }) => name)), traces);
  const memoryBudget =
    parts.memoryBudget ??
    new MemoryBudget(Math.floor(getHeapStatistics().heap_size_limit / BUDGETS_IN_A_HEAP));
  const services = { config, upstreams, monitor, memoryBudget, keyring: new Keyring(config.secrets) };

  const { redisUrls } = config;
  const local = new ReplicaRuntime(services, memoryStore(config.memoryBytes));
  const shared = parts.store ?? (redisUrls && (await redisStore({ ...config, redisUrls }, log)));
  const runtimes: [ReplicaRuntime, ...ReplicaRuntime[]] = shared
    ? [local, new ReplicaRuntime(services, shared, local.replica.store)]
    : [local];
  await Promise.all(runtimes.map(({ replica }) => replica.start()));

  monitor.metrics.watch(() => levelsOf(runtimes));
  const tally = new FleetTally(monitor.accounts.tally, (runtimes[1] ?? local).replica);

  const admin =
    config.adminPort === undefined
      ? undefined
      : new Listener(served(adminApp(runtimes, monitor, tally)), config);
  const listener = new Listener(served(gatewayApp(runtimes, upstreams, monitor)), config);
  await listenOn(listener, admin).catch(async (error) => {
    await close();
    throw error;
  });
  const store = shared ? "redis" : "in-process";
  const named = config.upstreams.map(({ name, kind, url }) => ({ name, kind, url: url.href }));
  log.info(
    { url: listener.url, admin: admin?.url, replica: runtimes.at(-1)?.id, store, upstreams: named },
    "listening",
  );

  const isIdle = () => listener.inFlight === 0 && runtimes.every((runtime) => runtime.idle);

  async function stop(): Promise<void> {
    // The port stays open: a balancer goes on sending for a while after readiness has fallen.
    for (const runtime of runtimes) runtime.drain();
    log.info("draining");
    if (!(await within(config.drain, isIdle))) {
      listener.refuseNew();
      for (const runtime of runtimes) runtime.drivers.endDrain();
      await within(LAST_WORDS, isIdle);
    }
    await close();
    log.info("stopped");
  }

  async function close(): Promise<void> {
    listener.close();
    admin?.close();
    await Promise.all([...runtimes.map((runtime) => runtime.close()), tally.close()]);
    await Promise.all([
      upstreams.close(),
      traces?.close(),
      ...runtimes.map(({ replica }) => replica.store.close()),
    ]);
  }

  return { url: listener.url, admin: admin?.url, runtimes, stop };
}

function served({ fetch }: Hono<{ Bindings: HttpBindings }>): RequestListener {
  // The host name is for a request of HTTP/1.0, which need not have one.
  const options = { hostname: "localhost", overrideGlobalObjects: false };
  return getRequestListener(fetch as Parameters<typeof getRequestListener>[0], options);
}

function levelsOf(runtimes: ReplicaRuntime[]): Levels {
  const drivers = runtimes.flatMap((runtime) => runtime.drivers.all());
  return {
    runs: drivers.length,
    queued: drivers.filter(({ run }) => run.state.phase === "queued").length,
    readers: runtimes
      .flatMap(({ readers }) => [...readers.values()])
      .reduce((sum, { size }) => sum + size, 0),
    storeUp: runtimes.every(({ replica }) => replica.lease.healthy),
  };
}
