/**
 * One ioredis client for a single node, Sentinel or Cluster. ioredis hides some faults, so this file hooks
 * its internals to report them. A minor release may change those internals, so package.json holds ioredis
 * to one minor version. Check each hook before raising it.
 */
import { isIP, type Socket } from "node:net";
import { type ConnectionOptions, checkServerIdentity } from "node:tls";
import { AbstractConnector, Cluster, Redis, type RedisOptions, SentinelConnector } from "ioredis";
import type { Config } from "../../config/config.ts";
import { databaseOf } from "../../config/redis.ts";

export type RedisSettings = Pick<
  Config,
  "redisCluster" | "sentinelMaster" | "sentinelUsername" | "sentinelPassword" | "redisCa" | "redisPrefix"
> & { redisUrls: URL[] };

export type Client = Redis | Cluster;

/** Where a fault arose, if that is known. */
export type Origin = { node?: string; sentinel?: string; script?: string };
export type Report = (error: Error, origin?: Origin) => void;

type Address = { host: string; port: number };

interface Target {
  nodes: Address[];
  tls?: (host: string) => ConnectionOptions;
  report: Report;
}

export const REPLY_TIMEOUT = 3000;

const retryStrategy = (attempt: number) => Math.min(50 * attempt, 500);

// ioredis listens for one error on a socket. A TLS socket can have two, such as a write after its end
// and then the server's alert, and the second would end the process. Some sockets belong to clients
// that ioredis makes for itself, so the connectors' common base is the one place that sees them all.
const sockets = new WeakMap<object, Socket | undefined>();
Object.defineProperty(AbstractConnector.prototype, "stream", {
  configurable: true,
  get(this: object) {
    return sockets.get(this);
  },
  set(this: object, socket: Socket | undefined) {
    socket?.on("error", () => {});
    sockets.set(this, socket);
  },
});

export function connect(settings: RedisSettings, report: Report, timeout = REPLY_TIMEOUT): Client {
  const { redisUrls, redisCluster, sentinelMaster, redisCa } = settings;
  const first = redisUrls[0] as URL;
  const nodes = redisUrls.map((url) => ({
    host: url.hostname.replace(/^\[|\]$/g, ""),
    port: Number(url.port) || (sentinelMaster ? 26_379 : 6379),
  }));
  const hosts = nodes.map(({ host }) => host);
  const tls = first.protocol === "rediss:" ? (host: string) => tlsFor(host, hosts, redisCa) : undefined;
  const target = { nodes, tls, report };
  // A command fails at once while Redis is away. Its caller knows whether waiting is the right thing.
  const options = {
    username: decodeURIComponent(first.username) || undefined,
    password: decodeURIComponent(first.password) || undefined,
    protocol: 2,
    maxRetriesPerRequest: 0,
    autoResendUnfulfilledCommands: false,
    autoResubscribe: false,
    commandTimeout: timeout === REPLY_TIMEOUT ? timeout : undefined,
    socketTimeout: timeout,
    connectTimeout: REPLY_TIMEOUT,
  } satisfies RedisOptions;
  if (redisCluster) return cluster(target, options);

  const node = nodes[0] as Address;
  const client = new Redis({
    ...options,
    ...(sentinelMaster ? throughSentinels(target, settings) : { ...node, tls: tls?.(node.host) }),
    db: databaseOf(first),
    enableOfflineQueue: false,
    retryStrategy,
    // The node has become a replica. Connecting again finds the new master.
    reconnectOnError: (error) => error.message.includes("READONLY"),
  });
  return client.on("error", (error: Error & { command?: { name: string } }) => {
    report(error);
    // ioredis would carry on in database 0.
    if (error.command?.name === "select") client.disconnect(true);
  });
}

function cluster({ nodes, tls, report }: Target, redisOptions: Omit<RedisOptions, "replyMapping">): Cluster {
  const secured = (node: Address) => ({ ...node, tls: tls?.(node.host) });
  const client = new Cluster(nodes.map(secured), {
    redisOptions,
    natMap: tls && ((key) => secured(addressIn(key))),
    enableOfflineQueue: false,
    clusterRetryStrategy: retryStrategy,
    // Certificates name hosts, so the names must not be replaced by their addresses.
    dnsLookup: (address, callback) => callback(null, address),
  });
  client.on("error", report).on("node error", (error: Error, node: string) => report(error, { node }));
  // ioredis asks for the slots on a copy of a node's connection and drops that copy's errors. Nor does
  // it say why it finds a Cluster not ready.
  return client.on("+node", (node: Redis) => {
    const reportHere = (error: Error) => report(error, { node: `${node.options.host}:${node.options.port}` });
    const checkState = (info: string) => {
      if (info.includes("cluster_state:fail")) reportHere(new Error("CLUSTERDOWN The cluster is down"));
    };
    const duplicate = node.duplicate.bind(node);
    node.duplicate = ((override?: RedisOptions) => {
      const copy = duplicate(override).on("error", reportHere);
      if (client.status !== "ready") copy.cluster("INFO").then(checkState, reportHere);
      return copy;
    }) as Redis["duplicate"];
    // ioredis also leaves a refusal of ASKING unhandled.
    const asking = node.asking.bind(node);
    node.asking = (() => asking().catch(reportHere)) as Redis["asking"];
  });
}

/** This method is private in ioredis, but there is no other way to reach the connection to one Sentinel. */
const HookableConnector = SentinelConnector as unknown as new (
  options: unknown,
) => { connectToSentinel(sentinel: Address, options?: RedisOptions): Redis };

function throughSentinels({ nodes, tls, report }: Target, settings: RedisSettings) {
  class Connector extends HookableConnector {
    override connectToSentinel({ host, port }: Address, options?: RedisOptions): Redis {
      const reportHere = (error: Error) => report(error, { sentinel: `${host}:${port}` });
      // The only place where a refused subscription to failovers shows.
      const reconnectOnError = (error: Error) => {
        reportHere(error);
        return false;
      };
      const client = super.connectToSentinel(
        { host, port },
        { ...options, tls: tls?.(host), reconnectOnError },
      );
      // Hanging up in the middle of a TLS handshake brings an error that is no fault of the Sentinel's.
      return client.on("error", (error) => client.stream?.writableEnded || reportHere(error));
    }
  }
  return {
    Connector: Connector as unknown as RedisOptions["Connector"],
    sentinels: nodes,
    name: settings.sentinelMaster,
    sentinelUsername: settings.sentinelUsername,
    sentinelPassword: settings.sentinelPassword,
    // The master's address and `tls` are merged into the options of its socket.
    natMap: tls && ((key: string) => ({ ...addressIn(key), ...tls(addressIn(key).host) })),
    tls: tls && {},
    enableTLSForSentinelMode: tls !== undefined,
    sentinelCommandTimeout: REPLY_TIMEOUT,
    sentinelReconnectStrategy: retryStrategy,
    failoverDetector: true,
  } satisfies RedisOptions;
}

/**
 * How to speak TLS to one node. A Cluster or a Sentinel often announces addresses, while certificates
 * name the host that clients are given. So a node at an address may also prove a `configured` host.
 */
function tlsFor(host: string, configured: string[], ca: string | undefined): ConnectionOptions {
  const identities = isIP(host) ? [...configured, host] : [host];
  return {
    ca,
    // Node sends no name unless it is told to. RFC 6066, section 3, allows no address and no final dot.
    servername: identities.find((identity) => !isIP(identity))?.replace(/\.$/, ""),
    checkServerIdentity(_, certificate) {
      const mismatches = identities.map((identity) => checkServerIdentity(identity, certificate));
      return mismatches.includes(undefined) ? undefined : mismatches[0];
    },
  };
}

function addressIn(key: string): Address {
  const colon = key.lastIndexOf(":");
  return { host: key.slice(0, colon), port: Number(key.slice(colon + 1)) };
}
