import type { Tallies } from "../store.ts";
import type { Connection } from "./connection.ts";

/** Replicas' clocks differ, and one that is ahead must not expire a bucket that another still reads. */
const CLOCK_MARGIN = 600_000;

export function redisTallies(redis: Connection): Tallies {
  const keyOf = (name: string) => redis.rosterKey(`tally:${name}`);
  return {
    async raise(replica, buckets) {
      const keys = buckets.map(({ name }) => keyOf(name));
      const keepFor = (until: number) => Math.max(until - Date.now(), 0) + CLOCK_MARGIN;
      const values = buckets.flatMap(({ counts, until }) => [JSON.stringify(counts), keepFor(until)]);
      await redis.script("raise-tallies", keys, replica, ...values);
    },
    async read(names) {
      const sums = (await redis.script("read-tallies", names.map(keyOf))) as Buffer[];
      return sums.map((sum) => JSON.parse(String(sum)));
    },
  };
}
