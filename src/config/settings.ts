/** The one definition of every setting. `--help` is printed from it, and a test holds the docs to it. */
import { PROTOCOL_NAMES } from "../protocols/protocols.ts";
import { certificates, redisUrls } from "./redis.ts";
import { kindName } from "./upstreams.ts";
import {
  duration,
  flag,
  headerText,
  hostName,
  httpUrl,
  integer,
  keyPrefix,
  list,
  oneOf,
  pairs,
  pathPrefix,
  type Reader,
  secrets,
  size,
  someOf,
  text,
  words,
} from "./values.ts";

export interface Setting<T> {
  name: string;
  read: Reader<T>;
  fallback?: string;
  about: string;
  /** Never echoed in a message, and also read from the file that `<name>_FILE` names. */
  secret?: boolean;
}

function setting<T>(name: string, fallback: string, read: Reader<T>, about: string): Setting<T> {
  return { name, fallback, read, about };
}

function optional<T>(name: string, read: Reader<T>, about: string): Setting<T | undefined> {
  return { name, read, about };
}

function secret<T>(name: string, read: Reader<T>, about: string): Setting<T | undefined> {
  return { name, read, about, secret: true };
}

const port = integer(0, 65_535);
const logLevel = oneOf("trace", "debug", "info", "warn", "error", "fatal", "silent");

// biome-ignore format: a table reads best with one setting to a line
export const GROUPS = {
  Upstream: {
    upstreamUrl: optional("UPSTREAM_URL", httpUrl, "Where requests go. A missing scheme means https; a path is a prefix."),
    databricksHost: optional("DATABRICKS_HOST", httpUrl, "Stands in for UPSTREAM_URL. One of the two is required, unless there are named upstreams."),
    upstreamKind: optional("UPSTREAM_KIND", kindName, "What kind of server it is: databricks, anthropic, openai or vllm (also for SGLang and llama.cpp), or throughline for an edge in front of a pool. Without it, the hosts of Anthropic, OpenAI and Azure AI name their kind, and any other is databricks."),
    protocols: setting("THROUGHLINE_PROTOCOLS", PROTOCOL_NAMES.join(","), someOf(...PROTOCOL_NAMES), "The protocols whose requests become runs, comma-separated. The others are passed through."),
    endpoints: setting("THROUGHLINE_ENDPOINTS", "*", list, "Comma-separated globs of a workspace's endpoints whose requests become runs."),
    followUpField: setting("THROUGHLINE_FOLLOW_UP_FIELD", "auto", oneOf("auto", "input", "messages"), "The field that carries a follow-up's history: auto, input or messages."),
    pollAfter: setting("THROUGHLINE_POLL_AFTER", "30s", duration(), "How often a background response is polled while its stream brings nothing."),
    background: optional("THROUGHLINE_BACKGROUND", oneOf("always", "if-stored", "never"), "When Responses use the vendor's background mode: always, if-stored or never. Without it, if-stored for OpenAI's own hosts and always for any other."),
    hold: setting("THROUGHLINE_HOLD", "auto", oneOf("auto", "none", "calls", "thinking", "all"), "What a model's stream keeps back, so that a break in it can be mended: auto, none, calls, thinking or all."),
    fallbacks: optional("THROUGHLINE_FALLBACKS", pairs, "For Chat Completions, the model that stands in for each model that fails, as in big=small,other=spare."),
    onInterrupt: setting("THROUGHLINE_ON_INTERRUPT", "continue", oneOf("continue", "fail"), "What follows an interrupted leg: continue or fail."),
  },
  Serving: {
    host: setting("HOST", "127.0.0.1", hostName, "The address to listen on."),
    port: setting("PORT", "8787", port, "The port to listen on."),
    appPort: optional("DATABRICKS_APP_PORT", port, "Set by Databricks Apps. It stands in for PORT."),
    basePath: optional("THROUGHLINE_BASE_PATH", pathPrefix, "A prefix, such as /api, that clients put before each path and the upstream must not see."),
    dialect: setting("THROUGHLINE_DIALECT", "auto", oneOf("auto", "upstream", "openai"), "The events that a Supervisor's clients get: upstream, openai, or auto for what each client is known to need."),
    tools: setting("THROUGHLINE_TOOLS", "auto", oneOf("auto", "calls", "hosted", "hidden"), "How clients see a Supervisor's own tool calls: calls, hosted, hidden or auto."),
    heartbeat: setting("THROUGHLINE_HEARTBEAT", "15s", duration(), "Silence after which a reader gets a heartbeat."),
    commitAfter: setting("THROUGHLINE_COMMIT_AFTER", "50s", duration(), "How long a client waits for a status before it gets an early 200. For a model's client with no proxy in between, the default is 270s."),
    redirects: setting("THROUGHLINE_REDIRECTS", "true", flag, "Whether OpenAI's SDKs get a 303 in place of that early 200, so that they can still retry."),
    abandonAfter: setting("THROUGHLINE_ABANDON_AFTER", "30s", duration(), "How long a client has to come back. A foreground run waits that long with no reader, and a run with store: false is kept that long after its delivery."),
    retryIgnores: optional("THROUGHLINE_RETRY_IGNORES", list, "Comma-separated names of further headers and cookies that may differ between a request and its retry."),
    drain: setting("THROUGHLINE_DRAIN", "25s", duration("0s"), "How long runs may go on after SIGTERM."),
    logLevel: setting("LOG_LEVEL", "info", logLevel, "One of trace, debug, info, warn, error, fatal, silent."),
  },
  Steering: {
    steering: setting("THROUGHLINE_STEERING", "off", oneOf("off", "steer", "queue", "reject"), "What a new turn does to a busy conversation: off, steer, queue or reject."),
    steerGrace: setting("THROUGHLINE_STEER_GRACE", "30s", duration("0s"), "How long a steered turn may take to reach a boundary."),
    maxPending: setting("THROUGHLINE_MAX_PENDING", "9", integer(0, 1000), "Turns that may wait in one conversation."),
  },
  Storage: {
    redisUrls: secret("REDIS_URL", redisUrls, "A redis:// or rediss:// URL; several, comma-separated, for Sentinel or Cluster. Without it runs live in the process."),
    redisCluster: setting("REDIS_CLUSTER", "false", flag, "Whether REDIS_URL names nodes of a Cluster."),
    sentinelMaster: optional("REDIS_SENTINEL_MASTER", text, "The master's name, when REDIS_URL names Sentinels."),
    sentinelUsername: optional("REDIS_SENTINEL_USERNAME", text, "The Sentinels' own user, if it is not the default one."),
    sentinelPassword: secret("REDIS_SENTINEL_PASSWORD", text, "The Sentinels' own password. The one in REDIS_URL is the master's."),
    redisCa: secret("REDIS_CA", certificates, "PEM certificates to trust for rediss://."),
    redisPrefix: setting("THROUGHLINE_REDIS_PREFIX", "throughline", keyPrefix, "The start of every key. Replicas with one prefix share their runs."),
    secrets: secret("THROUGHLINE_SECRET", secrets(32), "Seals stored data; required with Redis. A comma-separated list rotates it: the first seals."),
    retention: setting("THROUGHLINE_RETENTION", "24h", duration("1ms", "3650d"), "How long a finished run is kept."),
    lease: setting("THROUGHLINE_LEASE", "5s", duration("100ms"), "How long a replica may be silent before its runs are taken over."),
    storePatience: setting("THROUGHLINE_STORE_PATIENCE", "2m", duration(), "How long a run waits for a store that is away or full."),
    memoryBytes: setting("THROUGHLINE_MEMORY_STORE_SIZE", "512MiB", size("1024GiB"), "The size of the in-process store."),
  },
  Bounds: {
    maxRuns: setting("THROUGHLINE_MAX_RUNS", "10000", integer(1), "Concurrent runs on one replica."),
    maxLegs: setting("THROUGHLINE_MAX_LEGS", "100", integer(1), "Legs in one run."),
    maxPauses: setting("THROUGHLINE_MAX_PAUSES", "10", integer(0), "Claude's pauses that are continued in one run. The next is the client's."),
    maxStalledLegs: setting("THROUGHLINE_MAX_STALLED_LEGS", "3", integer(1), "Legs in a row that finish nothing."),
    maxInterruptions: setting("THROUGHLINE_MAX_INTERRUPTIONS", "10", integer(0), "Interrupted legs in one run."),
    runTimeout: setting("THROUGHLINE_RUN_TIMEOUT", "12h", duration(), "A run's whole life, from acceptance."),
    idleTimeout: setting("THROUGHLINE_IDLE_TIMEOUT", "10m", duration(), "How long an upstream's stream may be silent before it counts as broken. For a stream of Claude's that has begun, the default is 4m."),
    retryFor: setting("THROUGHLINE_RETRY_FOR", "5m", duration("0s"), "How long the gateway keeps trying an upstream that is busy or away in mid-run, and how long an edge waits for its pool. For mending a model's stream, the default is 60s."),
    maxHistoryBytes: optional("THROUGHLINE_MAX_HISTORY_SIZE", size(), "The largest follow-up that the upstream takes. Without it, 4MiB for a Supervisor and 32MiB for Messages."),
    maxBodyBytes: optional("THROUGHLINE_MAX_BODY_SIZE", size(), "The largest request body that can become a run, once unpacked. Without it, 16MiB for a Supervisor, 32MiB for Messages and 50MiB for Responses and Chat Completions."),
    maxJsonDepth: setting("THROUGHLINE_MAX_JSON_DEPTH", "200", integer(1), "The deepest nesting in such a body."),
    maxEventBytes: setting("THROUGHLINE_MAX_EVENT_SIZE", "32MiB", size(), "One upstream event, or one reply that is not a stream."),
    maxLogBytes: setting("THROUGHLINE_MAX_LOG_SIZE", "256MiB", size(), "All that is stored of one run's stream, before it is deflated."),
  },
  "Service credentials": {
    upstreamAuth: setting("UPSTREAM_AUTH", "caller", oneOf("caller", "service"), "Whose credentials go upstream: caller or service."),
    apiKeys: secret("THROUGHLINE_API_KEYS", secrets(16), "Comma-separated keys, one of which callers must present. Required with service."),
    databricksToken: secret("DATABRICKS_TOKEN", headerText, "The gateway's own token."),
    clientId: optional("DATABRICKS_CLIENT_ID", text, "A service principal, in place of a token."),
    clientSecret: secret("DATABRICKS_CLIENT_SECRET", text, "The service principal's OAuth secret."),
    scopes: setting("THROUGHLINE_OAUTH_SCOPES", "all-apis", words, "The scopes to ask for, if that secret is limited to some."),
  },
  Operations: {
    adminPort: optional("ADMIN_PORT", port, "Serves the metrics and the operator page. Without it both are off."),
    adminHost: setting("ADMIN_HOST", "127.0.0.1", hostName, "The address for ADMIN_PORT."),
    adminToken: secret("ADMIN_TOKEN", secrets(16), "Guards the operator page, which off loopback is closed without it."),
    otlpEndpoint: optional("OTEL_EXPORTER_OTLP_ENDPOINT", httpUrl, "An OTLP/HTTP collector for traces."),
    otlpTracesEndpoint: optional("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", httpUrl, "The same, as the whole URL."),
  },
};

type Intersection<U> = (U extends unknown ? (group: U) => void : never) extends (all: infer I) => void
  ? I
  : never;
type All = Intersection<(typeof GROUPS)[keyof typeof GROUPS]>;

export type Values = { [K in keyof All]: All[K] extends Setting<infer T> ? T : never };

export const SETTINGS: Record<string, Setting<unknown>> = Object.assign({}, ...Object.values(GROUPS));
