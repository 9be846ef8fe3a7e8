/**
 * The connections to Redis, be it a single node, Sentinel or Cluster. Replies on a connection come in
 * order, so large values travel on one of their own, where they hold nobody up and need not arrive
 * within the time-out. Lease renewals, which must never wait, have another, and so have hints.
 */
import { readdirSync, readFileSync } from "node:fs";
import { Cluster, Redis, type RedisOptions } from "ioredis";
import type { Config } from "../../config/config.ts";
import { GatewayError } from "../../errors.ts";
import type { Logger } from "../../telemetry/log.ts";
import { Hints } from "../hints.ts";

export type RedisSettings = Pick<
  Config,
  "redisCluster" | "sentinelMaster" | "sentinelPassword" | "redisCa" | "redisPrefix"
> & { redisUrls: URL[] };

type Client = Redis | Cluster;
export type Argument = string | number | Buffer;

/** A reply with its strings left as bytes, since sealed values are not text. */
export type Result = Buffer | number | null | Result[];

const REPLY_TIMEOUT = 3000;
/** The longest silence on the connection for large values: 32 MB at 2 Mbit/s. */
const BULK_TIMEOUT = 120_000;
const LARGE_BYTES = 128 * 1024;
const SCRIPTS = new URL("scripts/", import.meta.url);

const ignore = () => {};

export class Connection {
  readonly hints: Hints;
  readonly prefix: string;
  private readonly client: Client;
  private readonly leases: Client;
  private readonly bulk: Client;
  private readonly subscriber: Client;
  private closed = false;
  private lastFault?: string;

  constructor(
    settings: RedisSettings,
    private readonly log: Logger,
  ) {
    this.prefix = settings.redisPrefix;
    this.client = connect(settings);
    this.client.on("error", (error: Error) => this.report(error));
    this.client.on("ready", () => {
      this.lastFault = undefined;
      log.info("connected to Redis");
      void this.checkEviction();
    });
    this.leases = connect(settings).on("error", ignore);
    this.bulk = connect(settings, BULK_TIMEOUT).on("error", ignore);
    // It would not notice for minutes by itself that Redis has gone silent.
    this.leases.on("close", () => this.bulk.status === "ready" && !this.closed && this.bulk.disconnect(true));
    const script = (file: string) => readFileSync(new URL(file, SCRIPTS), "utf8");
    for (const file of readdirSync(SCRIPTS)) {
      const lua = script("prelude.lua") + script(file);
      for (const client of [this.client, this.leases, this.bulk]) client.defineCommand(file, { lua });
    }

    // Hints may be lost, so nothing that goes wrong with them is worth a word.
    const subscribe = (channel: string) => void this.subscriber.subscribe(channel).catch(ignore);
    this.hints = new Hints(subscribe, (channel) => void this.subscriber.unsubscribe(channel).catch(ignore));
    this.subscriber = connect(settings);
    this.subscriber.on("error", ignore);
    this.subscriber.on("ready", () => this.hints.channels().forEach(subscribe));
    this.subscriber.on("message", (channel: string, message: string) => this.hints.tell(channel, message));
  }

  /** Resolves once Redis is ready or has had its chance. The gateway starts either way. */
  async settled(): Promise<void> {
    const attempts = this.clients.map(
      (client) =>
        new Promise((resolve) => client.once("ready", resolve).once("error", resolve).once("close", resolve)),
    );
    await Promise.race([
      Promise.all(attempts),
      new Promise((resolve) => setTimeout(resolve, REPLY_TIMEOUT).unref()),
    ]);
  }

  script(name: string, keys: string[], ...args: Argument[]): Promise<Result> {
    const large = args.some((arg) => typeof arg === "object" && arg.length > LARGE_BYTES);
    return this.run(large ? this.bulk : this.client, name, keys, args);
  }

  /** For a script that takes, before its other arguments, a size past which it only answers 'large'. */
  async fetch(name: string, keys: string[], ...args: Argument[]): Promise<Result> {
    const result = await this.run(this.client, name, keys, [LARGE_BYTES, ...args]);
    return Buffer.isBuffer(result)
      ? this.run(this.bulk, name, keys, [Number.MAX_SAFE_INTEGER, ...args])
      : result;
  }

  renewal(keys: string[], ...args: Argument[]): Promise<Result> {
    return this.run(this.leases, "renew", keys, args);
  }

  async command<T>(send: (client: Client) => Promise<T>): Promise<T> {
    this.gather();
    try {
      return await send(this.client);
    } catch (error) {
      this.report(error as Error);
      throw new GatewayError({ code: "store_unavailable", message: "Redis is unavailable or full." });
    }
  }

  close(): void {
    this.closed = true;
    for (const client of this.clients) client.disconnect();
  }

  private get clients(): Client[] {
    return [this.client, this.leases, this.bulk, this.subscriber];
  }

  private run(client: Client, name: string, keys: string[], args: Argument[]): Promise<Result> {
    // `defineCommand` adds a method for each script, which the client's type cannot know.
    const scripts = client as unknown as Record<string, (...args: Argument[]) => Promise<Result>>;
    return this.command(
      () => scripts[`${name}.luaBuffer`]?.(keys.length, ...keys, ...args) as Promise<Result>,
    );
  }

  /** Commands of one turn of the event loop leave in one packet, which spares both ends a system call for each. */
  private gather(): void {
    const socket = this.client instanceof Redis ? this.client.stream : undefined;
    if (!socket || socket.writableCorked) return;
    socket.cork();
    setImmediate(() => socket.uncork());
  }

  /** The message alone: an ioredis error carries its command's arguments, which may be a password. */
  private report({ message }: Error): void {
    if (message === this.lastFault || message.includes("enableOfflineQueue")) return;
    this.lastFault = message;
    this.log.warn({ reason: message }, "Redis failed");
  }

  /** Live runs have no expiry, so only the `allkeys` policies can drop them. */
  private async checkEviction(): Promise<void> {
    const nodes = this.client instanceof Cluster ? this.client.nodes("master") : [this.client];
    // INFO, because managed services tend to forbid CONFIG.
    const reports = await Promise.all(nodes.map((node) => node.info("memory").catch(() => "")));
    const policy = /maxmemory_policy:(allkeys\S+)/.exec(reports.join())?.[1];
    if (policy) {
      this.log.warn({ policy }, "Redis's eviction policy can drop live runs; use noeviction");
    }
  }
}

function connect(settings: RedisSettings, timeout = REPLY_TIMEOUT): Client {
  const { redisUrls, redisCluster, sentinelMaster, sentinelPassword, redisCa } = settings;
  const first = redisUrls[0] as URL;
  const nodes = redisUrls.map((url) => ({
    host: url.hostname.replace(/^\[|\]$/g, ""),
    port: Number(url.port) || (sentinelMaster ? 26_379 : 6379),
  }));
  const tls = first.protocol === "rediss:" ? { ca: redisCa } : undefined;
  const retryStrategy = (attempt: number) => Math.min(50 * attempt, 500);
  // A command fails at once while Redis is away. Its caller knows whether waiting is the right thing.
  const options = {
    username: decodeURIComponent(first.username) || undefined,
    password: decodeURIComponent(first.password) || undefined,
    tls,
    protocol: 2,
    maxRetriesPerRequest: 0,
    autoResendUnfulfilledCommands: false,
    autoResubscribe: false,
    commandTimeout: timeout === REPLY_TIMEOUT ? timeout : undefined,
    socketTimeout: timeout,
    connectTimeout: REPLY_TIMEOUT,
  } satisfies RedisOptions;

  if (redisCluster) {
    return new Cluster(nodes, {
      redisOptions: options,
      enableOfflineQueue: false,
      clusterRetryStrategy: retryStrategy,
      // Certificates name hosts, so the names must not be replaced by their addresses.
      dnsLookup: (address, callback) => callback(null, address),
    });
  }
  const sentinel = {
    sentinels: nodes,
    name: sentinelMaster,
    sentinelPassword,
    sentinelTLS: tls,
    enableTLSForSentinelMode: tls !== undefined,
    sentinelCommandTimeout: REPLY_TIMEOUT,
    sentinelReconnectStrategy: retryStrategy,
    failoverDetector: true,
  };
  return new Redis({
    ...options,
    ...(sentinelMaster ? sentinel : nodes[0]),
    db: Number.parseInt(first.pathname.slice(1), 10) || 0,
    enableOfflineQueue: false,
    retryStrategy,
    // The node has become a replica. Connecting again finds the new master.
    reconnectOnError: (error) => error.message.includes("READONLY"),
  });
}
