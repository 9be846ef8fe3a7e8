/**
 * Whether and how spans are exported, from OpenTelemetry's standard variables. The SDK reads the rest of them
 * itself. A platform sets these for every program that it runs, so a value that cannot be honoured gives only
 * a warning.
 */
import { existsSync } from "node:fs";

export interface Tracing {
  protocol: "http/json" | "http/protobuf";
  /** Without it, the SDK's default. */
  url?: string;
}

type Variables = Record<string, string | undefined>;

const PROTOCOLS = ["OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "OTEL_EXPORTER_OTLP_PROTOCOL"];

/** For each variable that lists choices, those that can be honoured. */
const CHOICES: [name: string, honoured: string[], why: string][] = [
  ["OTEL_TRACES_EXPORTER", ["otlp", "none"], "spans are only exported over OTLP"],
  [
    "OTEL_PROPAGATORS",
    ["tracecontext", "baggage"],
    "only traceparent is read, and other headers go upstream as they came",
  ],
  ["OTEL_METRICS_EXPORTER", ["none"], "metrics are served at /metrics on ADMIN_PORT"],
  ["OTEL_LOGS_EXPORTER", ["none"], "logs go to standard output"],
  ["OTEL_CONFIG_FILE", [], "only variables are read"],
  ["OTEL_EXPERIMENTAL_CONFIG_FILE", [], "only variables are read"],
  ["OTEL_SDK_DISABLED", ["true", "false"], "it is only true or false"],
];

/** Faults that the SDK does not report, or reports without naming the variable. */
const UNCHECKED: [names: RegExp, isSound: (value: string) => boolean, why: string][] = [
  [/^OTEL_EXPORTER_OTLP_(TRACES_)?(CLIENT_KEY|(CLIENT_)?CERTIFICATE)$/, existsSync, "it names no file"],
  [
    /^OTEL_EXPORTER_OTLP_(TRACES_)?HEADERS$/,
    (value) => choicesIn(value).every((pair) => /^[\w.-]+\s*=(%[\da-f]{2}|[^%])+$/.test(pair)),
    "it must list name=value, with each value URL-encoded",
  ],
  [/^OTEL_BSP_MAX_/, (value) => !(Number(value) < 1), "it must be 1 or more"],
];

export function isTracingOff(env: Variables): boolean {
  return (
    choicesIn(env.OTEL_SDK_DISABLED).includes("true") || choicesIn(env.OTEL_TRACES_EXPORTER).includes("none")
  );
}

/** `collector` is for all signals, and `endpoint` for traces alone. */
export function tracingOf(
  env: Variables,
  collector?: URL,
  endpoint?: URL,
): { tracing?: Tracing; warnings: string[] } {
  if (isTracingOff(env)) return { warnings: [] };
  const warnings = CHOICES.flatMap(([name, honoured, why]) =>
    choicesIn(env[name]).every((choice) => honoured.includes(choice))
      ? []
      : `${name} is not honoured: ${why}`,
  );
  const exporters = choicesIn(env.OTEL_TRACES_EXPORTER);
  const url =
    endpoint?.href ?? (collector && `${collector.origin}${collector.pathname.replace(/\/+$/, "")}/v1/traces`);
  if (exporters.length > 0 ? !exporters.includes("otlp") : !url) return { warnings };

  for (const [name, value = ""] of Object.entries(env)) {
    const why =
      value.trim() && UNCHECKED.find(([names, isSound]) => names.test(name) && !isSound(value))?.[2];
    if (why) warnings.push(`${name} is not honoured: ${why}`);
  }
  const variable = PROTOCOLS.find((name) => env[name]?.trim());
  const protocol = variable ? env[variable]?.trim().toLowerCase() : "http/json";
  if (protocol === "http/json" || protocol === "http/protobuf")
    return { tracing: { protocol, url }, warnings };
  const why =
    "it must be http/protobuf or http/json, which collectors take on port 4318. No spans are exported";
  return { warnings: [...warnings, `${variable} is not honoured: ${why}`] };
}

function choicesIn(value = ""): string[] {
  return value.split(",").flatMap((choice) => choice.trim().toLowerCase() || []);
}
