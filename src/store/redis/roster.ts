import type { ReplicaNote, Roster } from "../store.ts";
import type { Argument, Connection } from "./connection.ts";

export function redisRoster(redis: Connection): Roster {
  const leases = redis.rosterKey("leases");
  const runsKey = (replica: string) => redis.rosterKey(`runs:${replica}`);
  const keysOf = (replica: string) => [
    leases,
    runsKey(replica),
    redis.rosterKey(`pokes:${replica}`),
    redis.rosterKey(`note:${replica}`),
  ];
  const channel = (replica: string) => `${redis.prefix}:pokes:${replica}`;
  const runScript = (replica: string, script: string, ...args: Argument[]) =>
    redis.script(script, keysOf(replica), replica, ...args);

  return {
    async renew(replica, lease, note) {
      const result = await redis.renewal(keysOf(replica), replica, lease, note ? JSON.stringify(note) : "");
      const [state, pokes, listed, lapsed, nextLapse] = result as [
        Buffer,
        Buffer[],
        number,
        Buffer[],
        number,
      ];
      const unbroken = String(state) === "unbroken";
      return { unbroken, pokes: pokes.map(String), listed, lapsed: lapsed.map(String), nextLapse };
    },
    async presence(replica) {
      const result = await runScript(replica, "presence");
      const [listed, leaseLeft, note] = result as [number, number | null, Buffer | null];
      return {
        ...(note && (JSON.parse(String(note)) as ReplicaNote)),
        listed,
        leaseLeft: leaseLeft ?? undefined,
      };
    },
    resign: async (replica) => void (await redis.command((client) => client.zadd(leases, 0, replica))),
    leaseEnd: async (replica) => ((await runScript(replica, "lease-end")) as number | null) ?? undefined,
    replicas: () => redis.command((client) => client.zrevrange(leases, 0, -1)),
    forget: async (replica) => void (await runScript(replica, "forget")),
    enlist: async (replica, ids) => void (await runScript(replica, "enlist", ...ids)),
    delist: async (replica, id) => void (await redis.command((client) => client.srem(runsKey(replica), id))),
    runsOf: (replica) => redis.command((client) => client.smembers(runsKey(replica))),
    poke: async (replica, id) => void (await runScript(replica, "poke", id, channel(replica))),
    listen: (replica, onPoke) => redis.hints.listen(channel(replica), onPoke),
  };
}
