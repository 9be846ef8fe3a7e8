import type { Presence, Renewal, Roster } from "../store.ts";
import type { Connection, Result } from "./connection.ts";

export class RedisRoster implements Roster {
  constructor(private readonly redis: Connection) {}

  async renew(replica: string, lease: number): Promise<Renewal> {
    const result = await this.redis.renewal(this.keysOf(replica), replica, lease);
    const [state, pokes, listed, lapsed, nextLapse] = result as [Buffer, Buffer[], number, Buffer[], number];
    return {
      unbroken: String(state) === "unbroken",
      pokes: pokes.map(String),
      listed,
      lapsed: lapsed.map(String),
      nextLapse,
    };
  }

  async resign(replica: string): Promise<void> {
    await this.redis.command((client) => client.zadd(this.redis.rosterKey("leases"), 0, replica));
  }

  async leaseEnd(replica: string): Promise<number | undefined> {
    return ((await this.runScript(replica, "lease-end")) as number | null) ?? undefined;
  }

  replicas(): Promise<string[]> {
    return this.redis.command((client) => client.zrevrange(this.redis.rosterKey("leases"), 0, -1));
  }

  async forget(replica: string): Promise<void> {
    await this.runScript(replica, "forget");
  }

  async enlist(replica: string, ids: string[]): Promise<void> {
    await this.runScript(replica, "enlist", ...ids);
  }

  async delist(replica: string, id: string): Promise<void> {
    await this.redis.command((client) => client.srem(this.redis.rosterKey(`runs:${replica}`), id));
  }

  runsOf(replica: string): Promise<string[]> {
    return this.redis.command((client) => client.smembers(this.redis.rosterKey(`runs:${replica}`)));
  }

  async presence(replica: string): Promise<Presence> {
    const [listed, leaseLeft] = (await this.runScript(replica, "presence")) as [number, number | null];
    return { listed, leaseLeft: leaseLeft ?? undefined };
  }

  async poke(replica: string, id: string): Promise<void> {
    await this.runScript(replica, "poke", id, this.channel(replica));
  }

  listen(replica: string, onPoke: (id: string) => void): () => void {
    return this.redis.hints.listen(this.channel(replica), onPoke);
  }

  private runScript(replica: string, script: string, ...args: (string | number)[]): Promise<Result> {
    return this.redis.script(script, this.keysOf(replica), replica, ...args);
  }

  private keysOf(replica: string): string[] {
    return ["leases", `runs:${replica}`, `pokes:${replica}`].map(this.redis.rosterKey);
  }

  private channel(replica: string): string {
    return `${this.redis.prefix}:pokes:${replica}`;
  }
}
