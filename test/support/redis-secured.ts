/** Redis in each shape as it is deployed: behind TLS, and with the users that docs/redis.md gives. */
import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { Redis } from "ioredis";
import { expect, onTestFinished } from "vitest";
import { redis } from "./fleet.ts";
import { scratch } from "./processes.ts";

export const PASSWORD = "100%/hunter2#@,";
const SENTINEL_PASSWORD = "hunter2-of-the-sentinels";

const page = readFileSync(new URL("../../docs/redis.md", import.meta.url), "utf8");
const [node, database, shard, sentinel] = [...page.matchAll(/ACL SETUSER throughline ([^`]+)`/g)].map(
  ([, rules]) => rules.replaceAll("\\|", "|").trim().split(/\s+/),
);
export const ACL = { node, database, shard, sentinel };

export const user = (rules, password = PASSWORD) =>
  `user throughline ${rules.map((rule) => (rule.startsWith(">") ? `>${password}` : rule)).join(" ")}`;

export const urlOf = (scheme, host, port, password = PASSWORD) =>
  `${scheme}://throughline:${password}@${host}:${port}`;

/** A certificate that is its own authority. */
export function certificate(names = "DNS:localhost") {
  const folder = scratch();
  const [key, cert] = [join(folder, "key.pem"), join(folder, "cert.pem")];
  const request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=test";
  const files = ["-keyout", key, "-out", cert, "-addext", `subjectAltName=${names}`];
  execFileSync("openssl", [...request.split(" "), ...files], { stdio: "ignore" });
  return { key, cert };
}

/** Listens with TLS alone. Its `client` is the default user, who may do anything. */
async function secured({ key, cert }, lines, args) {
  const server = await redis(
    (port) => [
      "port 0",
      `tls-port ${port}`,
      `tls-cert-file ${cert}`,
      `tls-key-file ${key}`,
      `tls-ca-cert-file ${cert}`,
      "tls-auth-clients no",
      "tls-cluster yes",
      "tls-replication yes",
      ...lines,
    ],
    args,
  );
  const tls = { ca: readFileSync(cert), servername: "localhost" };
  const client = new Redis(server.port, "127.0.0.1", { tls, lazyConnect: true }).on("error", () => {});
  onTestFinished(() => client.disconnect());
  return { ...server, client };
}

const storeAt = ({ port }, { cert }, servers, env = {}, path = "") => ({
  port,
  servers,
  url: urlOf("rediss", "localhost", port) + path,
  env: { REDIS_CA_FILE: cert, ...env },
});

/** Each is given by name, and announces 127.0.0.1, which the certificate does not name. */
export const SECURED = {
  async "a single node"(pair = certificate()) {
    const server = await secured(pair, [user([...ACL.node, ...ACL.database])]);
    return storeAt(server, pair, [server], {}, "/2");
  },

  async Sentinel(pair = certificate()) {
    const master = await secured(pair, [user(ACL.node)]);
    const lines = [`sentinel monitor main 127.0.0.1 ${master.port} 1`, user(ACL.sentinel, SENTINEL_PASSWORD)];
    const watcher = await secured(pair, lines, ["--sentinel"]);
    return storeAt(watcher, pair, [master, watcher], {
      REDIS_SENTINEL_MASTER: "main",
      REDIS_SENTINEL_USERNAME: "throughline",
      REDIS_SENTINEL_PASSWORD: SENTINEL_PASSWORD,
    });
  },

  async Cluster(pair = certificate()) {
    const lines = ["cluster-enabled yes", "cluster-announce-ip 127.0.0.1", user([...ACL.node, ...ACL.shard])];
    const shards = await Promise.all([0, 1].map(() => secured(pair, lines)));
    for (const [index, { client }] of shards.entries()) {
      await client.cluster("ADDSLOTS", ...Array.from({ length: 8192 }, (_, slot) => index * 8192 + slot));
      await client.cluster("SET-CONFIG-EPOCH", index + 1);
    }
    await shards[0].client.cluster("MEET", "127.0.0.1", shards[1].port);
    for (const { client } of shards) {
      await expect.poll(() => client.cluster("INFO")).toContain("cluster_state:ok");
    }
    return storeAt(shards[0], pair, shards, { REDIS_CLUSTER: "true" });
  },
};
