/**
 * The connections to Redis, be it a single node, Sentinel or Cluster. Replies on a connection come in
 * order, so there are four: for ordinary commands; for large values, which would delay other replies
 * and may outlast the usual time-out; for lease renewals, which must never wait; and for hints.
 */
import { readdirSync, readFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { Cluster, Redis } from "ioredis";
import { GatewayError } from "../../core/errors.ts";
import type { Logger } from "../../telemetry/log.ts";
import { Hints } from "../hints.ts";
import { StoreRefusal } from "../store.ts";
import { type Client, connect, REPLY_TIMEOUT, type RedisSettings, type Report } from "./client.ts";
import { Faults, isLasting } from "./faults.ts";

export type Argument = string | number | Buffer;

/** A reply with its strings left as bytes, since sealed values are not text. */
export type Result = Buffer | number | null | Result[];

/** The longest silence on the connection for large values: 32 MB at 2 Mbit/s. */
const BULK_TIMEOUT = 120_000;
const LARGE_BYTES = 128 * 1024;
const SCRIPTS = new URL("scripts/", import.meta.url);

export class Connection {
  readonly hints: Hints;
  readonly prefix: string;
  /** The keys of the roster and of the catalog share one Cluster slot. */
  readonly rosterKey = (name: string) => `${this.prefix}:{roster}:${name}`;
  private readonly client: Client;
  private readonly leases: Client;
  private readonly bulk: Client;
  private readonly subscriber: Client;
  private readonly faults: Faults;
  private closed = false;
  private readonly report: Report = (error, origin) => {
    if (!this.closed) this.faults.report(error, origin);
  };

  constructor(
    settings: RedisSettings,
    private readonly log: Logger,
  ) {
    this.prefix = settings.redisPrefix;
    this.faults = new Faults(settings, log);
    this.client = connect(settings, this.report);
    this.client.on("ready", () => {
      this.faults.connected();
      this.checkServer().catch(this.report);
    });
    this.leases = connect(settings, this.report);
    this.bulk = connect(settings, this.report, BULK_TIMEOUT);
    // With its long time-out, `bulk` would take minutes to notice that Redis has gone silent.
    this.leases.on("close", () => this.bulk.status === "ready" && !this.closed && this.bulk.disconnect(true));
    const script = (file: string) => readFileSync(new URL(file, SCRIPTS), "utf8");
    for (const file of readdirSync(SCRIPTS)) {
      const lua = script("prelude.lua") + script(file);
      for (const client of [this.client, this.leases, this.bulk]) client.defineCommand(file, { lua });
    }

    // Hints may be lost, so nothing waits for a subscription.
    const subscribe = (channel: string) => void this.subscriber.subscribe(channel).catch(this.report);
    const unsubscribe = (channel: string) => void this.subscriber.unsubscribe(channel).catch(this.report);
    this.hints = new Hints(subscribe, unsubscribe);
    this.subscriber = connect(settings, this.report);
    this.subscriber.on("ready", () => this.hints.channels().forEach(subscribe));
    this.subscriber.on("message", (channel: string, message: string) => this.hints.notify(channel, message));
  }

  /** Resolves once each connection is ready, has failed or has timed out. The gateway starts either way. */
  async settled(): Promise<void> {
    const attempts = this.clients.map(
      (client) =>
        new Promise((resolve) => client.once("ready", resolve).once("error", resolve).once("close", resolve)),
    );
    await Promise.race([Promise.all(attempts), sleep(REPLY_TIMEOUT, 0, { ref: false })]);
  }

  script(name: string, keys: string[], ...args: Argument[]): Promise<Result> {
    const large = args.some((arg) => typeof arg === "object" && arg.length > LARGE_BYTES);
    return this.run(large ? this.bulk : this.client, name, keys, args);
  }

  /** Runs a script whose first argument is a size limit. If it answers 'large', runs it again on `bulk` with no limit. */
  async readScript(name: string, keys: string[], ...args: Argument[]): Promise<Result> {
    const result = await this.run(this.client, name, keys, [LARGE_BYTES, ...args]);
    return Buffer.isBuffer(result)
      ? this.run(this.bulk, name, keys, [Number.MAX_SAFE_INTEGER, ...args])
      : result;
  }

  renewal(keys: string[], ...args: Argument[]): Promise<Result> {
    return this.run(this.leases, "renew", keys, args);
  }

  async command<T>(send: (client: Client) => Promise<T>, script?: string): Promise<T> {
    this.batchWrites();
    try {
      return await send(this.client);
    } catch (error) {
      this.report(error as Error, { script });
      if (isLasting(error as Error)) throw new StoreRefusal();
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
    const send = () => scripts[`${name}.luaBuffer`]?.(keys.length, ...keys, ...args) as Promise<Result>;
    return this.command(send, name);
  }

  /** Commands of one turn of the event loop leave in one packet, which spares both ends a system call for each. */
  private batchWrites(): void {
    const socket = this.client instanceof Redis ? this.client.stream : undefined;
    if (!socket || socket.writableCorked) return;
    socket.cork();
    setImmediate(() => socket.uncork());
  }

  /** Logs faults in the set-up of Redis that would otherwise show late or never. */
  private async checkServer(): Promise<void> {
    // Scripts ignore a refused PUBLISH, so only this command shows that the ACL lacks it.
    this.client.publish(`${this.prefix}:check`, "").catch(this.report);
    const nodes = this.client instanceof Cluster ? this.client.nodes("master") : [this.client];
    // INFO, because managed services tend to forbid CONFIG.
    const info = (await Promise.all(nodes.map((node) => node.info()))).join();
    if (/_mode:sentinel/.test(info)) this.report(new Error("The server is a Sentinel"));
    if (/_mode:cluster/.test(info) && this.client instanceof Redis) {
      this.report(new Error("The server is a Cluster node"));
    }
    // Live runs have no expiry, so only the `allkeys` policies can drop them.
    const policy = /maxmemory_policy:(allkeys\S+)/.exec(info)?.[1];
    if (policy) {
      this.log.warn({ policy }, "Redis's eviction policy can drop live runs; use noeviction");
    }
  }
}
