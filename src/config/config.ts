import { readFileSync } from "node:fs";
import type { ServerTraits } from "../core/run/admission.ts";
import type { Sizes } from "../core/run/protocol.ts";
import { PROTOCOLS } from "../protocols/protocols.ts";
import { KINDS } from "./kinds.ts";
import { databaseOf } from "./redis.ts";
import { SETTINGS, type Setting, type Values } from "./settings.ts";
import { isTracingOff, type Tracing, tracingOf } from "./tracing.ts";
import {
  hostOf,
  isUpstreamVariable,
  namedUpstreams,
  POOL,
  type UpstreamSetting,
  upstreamAt,
} from "./upstreams.ts";
import { proxyUrl } from "./values.ts";

export type Environment = Record<string, string | undefined>;

export interface Config
  extends Omit<
    Values,
    "upstreamUrl" | "databricksHost" | "upstreamKind" | "otlpEndpoint" | "otlpTracesEndpoint"
  > {
  /** The default one first, if there is one. */
  upstreams: UpstreamSetting[];
  /** The pools that an edge forwards to. An edge has no `upstreams`. */
  pools: UpstreamSetting<typeof POOL>[];
  proxies: { httpProxy: string; httpsProxy: string };
  /** Replaces `retryFor` for the runs of a protocol that mends. Its default is shorter. */
  mendFor: number;
  /** Replaces `idleTimeout` for a stream that has begun and can be mended. Its default is shorter. */
  stallAfter: number;
  /** Replaces `commitAfter` for a model's client that is not behind a proxy. Its default is longer. */
  modelCommitAfter: number;
  tracing?: Tracing;
  /** Each names a variable that is set and not honoured. */
  warnings: string[];
}

/** The settings as they hold for one protocol at one upstream. */
export type ProtocolConfig = Config & Sizes & { kind: string; server: ServerTraits; upstreamHost: string };

export const LARGEST_BODY = Math.max(...Object.values(PROTOCOLS).map(({ sizes }) => sizes.maxBodyBytes));

export function configFor(config: Config, { kind, url }: UpstreamSetting, defaults: Sizes): ProtocolConfig {
  const { maxBodyBytes = defaults.maxBodyBytes, maxHistoryBytes = defaults.maxHistoryBytes } = config;
  return { ...config, maxBodyBytes, maxHistoryBytes, kind, server: KINDS[kind], upstreamHost: hostOf(url) };
}

export class ConfigError extends Error {
  constructor(readonly faults: string[]) {
    super(
      `The settings have ${faults.length === 1 ? "a fault" : `${faults.length} faults`}:\n${faults.map((fault) => `  - ${fault}`).join("\n")}`,
    );
  }
}

/** What Kubernetes puts in every pod's environment for a Service named `throughline…`. */
const SERVICE_LINK = /_SERVICE_(HOST|PORT)|_PORT_\d+_[A-Z]+/;

const MEND_FOR = 60_000;
/** SDKs give up after five minutes of silence, but the gateway's pings hide the upstream's silence from them. */
const STALL_AFTER = 240_000;
/** Node's `fetch` waits five minutes for a status. Until then, a late failure can still be one that SDKs retry. */
const MODEL_COMMIT_AFTER = 270_000;

/** Reads every setting, and reports all faults at once. */
export function loadConfig(env: Environment): Config {
  const faults = misspeltNames(env);
  const unreadable = new Set<string>();
  const read = <T>(setting: Setting<T>): T | undefined => {
    try {
      return readSetting(setting, env);
    } catch (error) {
      faults.push(`${setting.name} ${(error as Error).message}`);
      unreadable.add(setting.name);
      return undefined;
    }
  };
  const entries = Object.entries(SETTINGS).map(([key, setting]) => {
    return [key, isUnused(setting, env) ? undefined : read(setting)];
  });
  const values = Object.fromEntries(entries) as Values;
  const variables = Object.keys(env).filter((name) => isUpstreamVariable(name) && env[name]?.trim());
  const named = namedUpstreams(variables, (name, reader) => read({ name, read: reader, about: "" }), faults);
  // A value that could not be read has been reported, and must not be called missing as well.
  const has = (key: keyof Values) => values[key] !== undefined || unreadable.has(SETTINGS[key]?.name ?? "");
  faults.push(...conflicts(values, has, variables));
  const url = values.upstreamUrl ?? values.databricksHost;
  const all = url ? [upstreamAt(url, values.upstreamKind), ...named] : named;
  const upstreams = all.filter((one): one is UpstreamSetting => one.kind !== POOL);
  const pools = all.filter((one): one is UpstreamSetting<typeof POOL> => one.kind === POOL);
  if (pools.length > 0 && upstreams.length > 0) {
    faults.push(
      `UPSTREAM_KIND and every THROUGHLINE_UPSTREAM_<NAME>_KIND must be ${POOL} if one is; name the other upstreams at the pool`,
    );
  }
  const proxy = (lower: string) => {
    const name = env[lower] === undefined ? lower.toUpperCase() : lower;
    return (upstreams.length > 0 && read({ name, read: proxyUrl, about: "" })) || "";
  };
  const proxies = { httpProxy: proxy("http_proxy"), httpsProxy: proxy("https_proxy") };
  if (faults.length > 0) throw new ConfigError(faults);

  return {
    ...values,
    port: env.PORT?.trim() ? values.port : (values.appPort ?? values.port),
    mendFor: env.THROUGHLINE_RETRY_FOR?.trim() ? values.retryFor : MEND_FOR,
    modelCommitAfter: env.THROUGHLINE_COMMIT_AFTER?.trim() ? values.commitAfter : MODEL_COMMIT_AFTER,
    stallAfter: env.THROUGHLINE_IDLE_TIMEOUT?.trim() ? values.idleTimeout : STALL_AFTER,
    upstreams,
    pools,
    proxies,
    ...tracingOf(env, values.otlpEndpoint, values.otlpTracesEndpoint),
  };
}

/** Other tools read these variables too, so the gateway checks them only when it uses them. */
function isUnused({ name }: Setting<unknown>, env: Environment): boolean {
  if (name === "DATABRICKS_HOST") return Boolean(env.UPSTREAM_URL?.trim());
  return name.startsWith("OTEL_") && isTracingOff(env);
}

function readSetting<T>({ name, read, fallback, secret }: Setting<T>, env: Environment): T | undefined {
  const direct = env[name]?.trim();
  const file = secret ? env[`${name}_FILE`]?.trim() : undefined;
  if (direct && file) throw new Error(`and ${name}_FILE are both set; keep one`);
  const value = file ? readSecretFile(name, file) : direct || fallback;
  try {
    return value === undefined ? undefined : read(value);
  } catch (error) {
    const quotable = !secret && !value?.includes("@");
    throw quotable ? new Error(`${(error as Error).message} (it is ${JSON.stringify(value)})`) : error;
  }
}

function readSecretFile(name: string, path: string): string {
  let value: string;
  try {
    value = readFileSync(path, "utf8").trim();
  } catch (error) {
    throw new Error(`cannot be read from ${name}_FILE: ${(error as Error).message}`);
  }
  if (value === "") throw new Error(`is empty in the file that ${name}_FILE names`);
  return value;
}

function misspeltNames(env: Environment): string[] {
  const known = Object.values(SETTINGS).flatMap(({ name, secret }) =>
    secret ? [name, `${name}_FILE`] : name,
  );
  return Object.keys(env)
    .filter((name) => /^throughline_/i.test(name) && !known.includes(name) && !isUpstreamVariable(name))
    .filter((name) => !SERVICE_LINK.test(name) && !env[name]?.startsWith("tcp://"))
    .map((name) => `${name} is not a setting; see throughline --help`);
}

function conflicts(values: Values, has: (key: keyof Values) => boolean, named: string[]): string[] {
  const anyNamed = named.length > 0;
  const namedOpenai = named.find((variable) => /^THROUGHLINE_UPSTREAM_OPENAI_URL$/i.test(variable));
  const service = values.upstreamAuth === "service";
  const hasDefault = has("upstreamUrl") || has("databricksHost");
  const sentinel = has("sentinelMaster");
  const url = values.upstreamUrl ?? values.databricksHost;
  const kind = url && upstreamAt(url, values.upstreamKind).kind;
  const rules: [boolean | undefined, string][] = [
    [!hasDefault && !anyNamed, "UPSTREAM_URL or DATABRICKS_HOST is required"],
    [!hasDefault && anyNamed && has("upstreamKind"), "UPSTREAM_KIND needs UPSTREAM_URL"],
    [
      service && kind && kind !== "databricks",
      `UPSTREAM_AUTH=service cannot be used with the kind ${kind}, which UPSTREAM_KIND or UPSTREAM_URL gives`,
    ],
    [
      kind === "openai" && namedOpenai !== undefined,
      `${namedOpenai} needs another name, since /openai/ begins Azure's paths at the default upstream`,
    ],
    [service && anyNamed, `UPSTREAM_AUTH=service cannot be used with named upstreams, such as ${named[0]}`],
    [
      has("redisUrls") && !has("secrets"),
      "THROUGHLINE_SECRET is required with REDIS_URL; try: openssl rand -hex 32",
    ],
    [
      (sentinel || values.redisCluster) && !has("redisUrls"),
      "REDIS_URL is required with REDIS_SENTINEL_MASTER or REDIS_CLUSTER",
    ],
    [sentinel && values.redisCluster, "REDIS_SENTINEL_MASTER and REDIS_CLUSTER exclude each other"],
    [
      (values.redisUrls?.length ?? 0) > 1 && !sentinel && !values.redisCluster,
      "REDIS_URL lists several servers, which needs REDIS_SENTINEL_MASTER or REDIS_CLUSTER=true",
    ],
    [
      values.redisCluster && values.redisUrls?.some((node) => databaseOf(node) !== 0),
      "REDIS_URL must name no database but 0 with REDIS_CLUSTER; THROUGHLINE_REDIS_PREFIX keeps deployments apart",
    ],
    [has("sentinelUsername") && !sentinel, "REDIS_SENTINEL_USERNAME needs REDIS_SENTINEL_MASTER"],
    [has("redisCa") && values.redisUrls?.[0]?.protocol === "redis:", "REDIS_CA needs a rediss:// REDIS_URL"],
    [service && !has("apiKeys"), "THROUGHLINE_API_KEYS is required with UPSTREAM_AUTH=service"],
    [
      values.upstreamAuth === "caller" && has("apiKeys"),
      "THROUGHLINE_API_KEYS would guard nothing without UPSTREAM_AUTH=service",
    ],
    [
      service && has("databricksToken") === (has("clientId") && has("clientSecret")),
      "UPSTREAM_AUTH=service needs either DATABRICKS_TOKEN, or DATABRICKS_CLIENT_ID with DATABRICKS_CLIENT_SECRET",
    ],
  ];
  return rules.flatMap(([broken, fault]) => (broken ? fault : []));
}
