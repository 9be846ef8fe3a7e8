import type { Logger } from "../../telemetry/log.ts";
import { JOIN_CANDIDATES, type JoinIndex, type Store } from "../store.ts";
import { RedisCatalog } from "./catalog.ts";
import type { RedisSettings } from "./client.ts";
import { Connection } from "./connection.ts";
import { RedisRoster } from "./roster.ts";
import { RedisRuns } from "./runs.ts";

export async function redisStore(settings: RedisSettings, log: Logger): Promise<Store> {
  const redis = new Connection(settings, log);
  await redis.settled();
  return {
    runs: new RedisRuns(redis),
    roster: new RedisRoster(redis),
    joins: redisJoins(redis),
    catalog: new RedisCatalog(redis),
    shared: true,
    close: async () => redis.close(),
  };
}

function redisJoins(redis: Connection): JoinIndex {
  const keys = (key: string) => [`${redis.prefix}:join:${key}`];
  return {
    async add(key, id, keepFor, alone = false) {
      return (
        String(await redis.script("add-join", keys(key), id, keepFor, JOIN_CANDIDATES, Number(alone))) ===
        "added"
      );
    },
    async remove(key, id) {
      await redis.script("remove-join", keys(key), id);
    },
    async list(key) {
      return ((await redis.script("list-joins", keys(key))) as Buffer[]).map(String);
    },
  };
}
