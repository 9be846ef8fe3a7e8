/** Logs Redis's faults with their remedies. A cause is logged at most once a minute, and never with a password. */
import { LRUCache } from "lru-cache";
import type { Logger } from "../../telemetry/log.ts";
import type { Origin, RedisSettings } from "./client.ts";

const QUIET_FOR = 60_000;

/** These follow from another fault, which is reported by itself. */
const FOLLOW_ON_ERROR =
  /enableOfflineQueue|maxRetriesPerRequest|Failed to refresh slots cache|Cluster is disconnect/;

const DENIED = /NOPERM|ACL failure|user executing the script/;
/** A command that the server lacks or has renamed, a Cluster taken for one node, and a key of another program's. */
const IMPOSSIBLE = /unknown (redis )?command|CROSSSLOT|WRONGTYPE/i;

const REMEDIES: [RegExp, string][] = [
  [/WRONGPASS|NOAUTH|invalid password/, "check the user and password in REDIS_URL, where a % is written %25"],
  [DENIED, "grant the ACL that docs/redis.md gives"],
  [/DB index|SELECT is not allowed/, "REDIS_URL names a database that this server does not have"],
  [/^MOVED|^CROSSSLOT|is a Cluster node/, "set REDIS_CLUSTER=true"],
  [/cluster support disabled|unknown command .cluster/i, "unset REDIS_CLUSTER"],
  [/is a Sentinel/, "set REDIS_SENTINEL_MASTER"],
  [/unknown command .sentinel/i, "REDIS_URL must name Sentinels while REDIS_SENTINEL_MASTER is set"],
  [
    /unknown redis command/i,
    "the server must have every command of the ACL in docs/redis.md, by its own name",
  ],
  [/No such master/, "check REDIS_SENTINEL_MASTER"],
  [/altnames|cert's CN/, "REDIS_URL must name a host that the certificate names"],
  [/self.signed|unable to (verify|get)/, "give the certificate's authority in REDIS_CA"],
  [/alert certificate required/, "the gateway has no client certificate; Redis needs tls-auth-clients no"],
  [/wrong version number|before secure TLS/, "check that this port speaks TLS, as rediss:// says"],
];
const SENTINEL_LOGIN = /WRONGPASS|NOAUTH/;

export class Faults {
  /** Each cause that was logged recently, and whether it was a reply from Redis. */
  private readonly recent = new LRUCache<string, boolean>({ max: 200, ttl: QUIET_FOR });
  private readonly passwords: string[];
  private saidConnected = false;

  constructor(
    { redisUrls, sentinelPassword }: RedisSettings,
    private readonly log: Logger,
  ) {
    const given = [...redisUrls.map(({ password }) => decodeURIComponent(password)), sentinelPassword];
    this.passwords = given.flatMap((password) => password || []).sort((a, b) => b.length - a.length);
  }

  /** Logs only the message: an ioredis error carries its command's arguments, which may be a password. */
  report(error: Error, origin: Origin = {}): void {
    const message = messageOf(error);
    // Keys, slots and scripts differ from one command to the next while the cause stays.
    const cause = message.replace(/'[^' ]*:[^' ]*'|\b[\da-f]{40}\b|\d+/g, "");
    if (FOLLOW_ON_ERROR.test(message) || this.recent.has(cause)) return;
    this.recent.set(cause, error.name === "ReplyError");
    this.saidConnected = false;
    const reason = this.passwords.reduce((text, password) => text.replaceAll(password, "…"), message);
    this.log.warn({ reason, ...origin, remedy: remedyFor(message, origin) }, "Redis failed");
  }

  /** Lets the next outage be logged at once. Refusals stay muted, since one such as READONLY comes with every connection. */
  connected(): void {
    for (const [cause, refusal] of [...this.recent]) if (!refusal) this.recent.delete(cause);
    if (!this.saidConnected) this.log.info("connected to Redis");
    this.saidConnected = true;
  }
}

/** Any other error may pass by itself: Redis is away, full, loading, busy or failing over. */
export function isLasting({ name, message }: Error): boolean {
  return name === "ReplyError" && (DENIED.test(message) || IMPOSSIBLE.test(message));
}

function messageOf(error: Error): string {
  // A name with several addresses fails with an error for each, and no message of its own.
  if (error instanceof AggregateError) return error.errors.map(messageOf).join("; ");
  // Redis quotes the arguments of a command that it does not know.
  return error.message.replace(/, with args beginning with.*/s, "").trim();
}

function remedyFor(message: string, { sentinel }: Origin): string | undefined {
  if ((sentinel || message.includes("All sentinels")) && SENTINEL_LOGIN.test(message)) {
    return "check REDIS_SENTINEL_USERNAME and REDIS_SENTINEL_PASSWORD";
  }
  return REMEDIES.find(([pattern]) => pattern.test(message))?.[1];
}
