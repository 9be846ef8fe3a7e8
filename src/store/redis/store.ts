import type { Logger } from "../../telemetry/log.ts";
import { JOIN_CANDIDATES, type JoinIndex, type Store } from "../store.ts";
import { redisCatalog } from "./catalog.ts";
import type { RedisSettings } from "./client.ts";
import { Connection } from "./connection.ts";
import { redisRoster } from "./roster.ts";
import { redisRuns } from "./runs.ts";
import { redisTallies } from "./tallies.ts";

export async function redisStore(settings: RedisSettings, log: Logger): Promise<Store> {
  const redis = new Connection(settings, log);
  await redis.settled();
  return {
    runs: redisRuns(redis),
    roster: redisRoster(redis),
    joins: redisJoins(redis),
    catalog: redisCatalog(redis),
    tallies: redisTallies(redis),
    shared: true,
    close: async () => redis.close(),
  };
}

function redisJoins(redis: Connection): JoinIndex {
  const keys = (key: string) => [`${redis.prefix}:join:${key}`];
  return {
    async add(key, id, keepFor, alone = false) {
      const result = await redis.script("add-join", keys(key), id, keepFor, JOIN_CANDIDATES, Number(alone));
      return String(result) === "added";
    },
    remove: async (key, id) => void (await redis.script("remove-join", keys(key), id)),
    list: async (key) => ((await redis.script("list-joins", keys(key))) as Buffer[]).map(String),
  };
}
