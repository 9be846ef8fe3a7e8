/** Redis in its several shapes, replicas on it, and the faulty networks between them. */
import { connect, createServer } from "node:net";
import { expect, onTestFinished } from "vitest";
import { serving } from "./processes.ts";
import { startRedis } from "./redis-server.js";
import { gateway, listen, SECRET, simulator } from "./stage.ts";

export async function redis(lines = [], args = []) {
  const server = await startRedis(typeof lines === "function" ? lines : () => lines, args);
  onTestFinished(() => server.stop());
  return server;
}

export const onRedis = ({ url }, env = {}) => ({
  REDIS_URL: url,
  THROUGHLINE_SECRET: SECRET,
  THROUGHLINE_LEASE: "1s",
  ...env,
});

/** For tests in which no replica dies, so that none must be taken for dead however busy the machine is. */
export const PATIENT = { THROUGHLINE_LEASE: "60s" };

export const replicaProcess = (upstream, store, env = {}) =>
  serving([], { UPSTREAM_URL: upstream.url, PORT: "0", ...onRedis(store, env) });

/** A simulator, Redis, and replicas: in this process unless they are to be killed. */
export async function fleet({ size = 2, processes = false, env = {}, store: given, ...options } = {}) {
  const [upstream, store] = await Promise.all([simulator(options), given ?? redis()]);
  const add = (more = {}) =>
    processes
      ? replicaProcess(upstream, store, { ...store.env, ...env, ...more })
      : gateway(upstream, onRedis(store, { ...PATIENT, ...store.env, ...env, ...more }));
  const replicas = await Promise.all(Array.from({ length: size }, () => add()));
  return { upstream, store, replicas, add, a: replicas[0], b: replicas[1] };
}

/**
 * Forwards TCP to one of `ports()`, the next that takes the connection. `tap` sees each chunk on its
 * way, and may return false to swallow it.
 */
export function relay(ports, tap = () => true) {
  let turn = 0;
  const server = createServer((client) => {
    client.pause().on("error", () => {});
    const attempt = (left) => {
      const all = ports();
      const target = connect(all[turn++ % all.length], "127.0.0.1");
      const retry = () => (left > 0 ? attempt(left - 1) : client.destroy());
      target.once("error", retry).once("connect", () => {
        target.off("error", retry).on("error", () => {});
        for (const [from, to, direction] of [
          [client, target, "up"],
          [target, client, "down"],
        ]) {
          from.on("data", (chunk) => tap(chunk, direction, client) !== false && to.write(chunk));
          from.on("close", () => to.end()).resume();
        }
      });
    };
    attempt(ports().length);
  });
  return listen(server);
}

export const portOf = ({ url }) => Number(new URL(url).port);

export async function redisBehind(store, tap) {
  const network = await relay(() => [store.port], tap);
  return { ...network, url: `redis://127.0.0.1:${network.port}` };
}

export async function sentinelSet() {
  const master = await redis(["repl-diskless-sync-delay 0"]);
  const standby = await redis([`replicaof 127.0.0.1 ${master.port}`]);
  await expect.poll(() => standby.client.info("replication")).toContain("master_link_status:up");
  const lines = [
    `sentinel monitor main 127.0.0.1 ${master.port} 1`,
    "sentinel down-after-milliseconds main 1500",
    "sentinel failover-timeout main 3000",
  ];
  const sentinel = await redis(lines, ["--sentinel"]);
  const known = async () => (await sentinel.client.call("SENTINEL", "REPLICAS", "main")).flat();
  await expect.poll(known).toContain("ok");
  return { master, standby, url: sentinel.url, env: { REDIS_SENTINEL_MASTER: "main" } };
}

export async function cluster() {
  const shards = await Promise.all([0, 1, 2].map(() => redis(["cluster-enabled yes"])));
  for (const [index, { client }] of shards.entries()) {
    const slots = Array.from({ length: 16_384 }, (_, slot) => slot).filter(
      (slot) => Math.floor(slot / 5462) === index,
    );
    await client.cluster("ADDSLOTS", ...slots);
    await client.cluster("SET-CONFIG-EPOCH", index + 1);
  }
  for (const { client } of shards) {
    for (const { port } of shards) await client.cluster("MEET", "127.0.0.1", port);
  }
  for (const { client } of shards) {
    await expect.poll(() => client.cluster("INFO")).toContain("cluster_state:ok");
  }
  return { shards, url: shards.map(({ url }) => url).join(","), env: { REDIS_CLUSTER: "true" } };
}

/** Reads a run to its end as a resuming client would, over as many connections as it takes. */
export async function resumeToEnd(first, client) {
  const events = [];
  for (let answer = await first.ended; ; ) {
    events.push(...answer.events.filter((event) => event.code !== "gateway_restarting"));
    if (answer.whole && answer.error?.code !== "gateway_restarting") return events;
    const cursor = events.findLast((event) => event.sequence_number !== undefined)?.sequence_number;
    answer = await client.resume(first.id, cursor).catch(() => ({ events: [] }));
  }
}

export const ended = (client, id) =>
  expect
    .poll(async () => (await client.retrieve(id)).json.status ?? "")
    .toMatch(/completed|incomplete|failed|cancelled/)
    .then(async () => (await client.retrieve(id)).json);

export const logged = (replica, message) =>
  expect.poll(() => replica.logs.map((line) => line.msg)).toContain(message);
