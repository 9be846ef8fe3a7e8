/** Sets OpenTelemetry's SDK up from its own variables, and sends its warnings to the gateway's log. */
import { DiagLogLevel, diag } from "@opentelemetry/api";
import { setGlobalErrorHandler } from "@opentelemetry/core";
import { OTLPTraceExporter as JsonExporter } from "@opentelemetry/exporter-trace-otlp-http";
import { OTLPTraceExporter as ProtobufExporter } from "@opentelemetry/exporter-trace-otlp-proto";
import {
  defaultResource,
  detectResources,
  envDetector,
  resourceFromAttributes,
} from "@opentelemetry/resources";
import { BasicTracerProvider, BatchSpanProcessor, type IdGenerator } from "@opentelemetry/sdk-trace-base";
import { LRUCache } from "lru-cache";
import type { Tracing } from "../config/tracing.ts";
import type { Logger } from "./log.ts";

const REPEAT_AFTER = 60_000;

export function providerFor(
  { protocol, url }: Tracing,
  idGenerator: IdGenerator,
  log: Logger,
): BasicTracerProvider {
  listenToSdk(log);
  const Exporter = protocol === "http/json" ? JsonExporter : ProtobufExporter;
  const resource = defaultResource()
    .merge(resourceFromAttributes({ "service.name": "throughline" }))
    .merge(detectResources({ detectors: [envDetector] }));
  const spanProcessors = [new BatchSpanProcessor(new Exporter({ url }))];
  return new BasicTracerProvider({ resource, idGenerator, spanProcessors });
}

function listenToSdk(log: Logger): void {
  const logged = new LRUCache<string, true>({ max: 100, ttl: REPEAT_AFTER });
  const logOnce = (message: string, reason: string) => {
    if (logged.has(reason)) return;
    logged.set(reason, true);
    log.warn({ reason }, message);
  };
  const warn = (reason: string) => logOnce("OpenTelemetry warns", reason);
  const ignore = () => {};
  // The SDK reports only at debug level that it has ignored a malformed OTEL_RESOURCE_ATTRIBUTES.
  const debug = (remark: string) => remark.includes("OTEL_RESOURCE_ATTRIBUTES") && warn(remark);
  const options = { logLevel: DiagLogLevel.DEBUG, suppressOverrideMessage: true };
  diag.setLogger({ error: warn, warn, debug, info: ignore, verbose: ignore }, options);
  setGlobalErrorHandler((error) => {
    const { message = String(error), code = "" } = error as { message?: string; code?: string | number };
    logOnce("spans could not be exported", `${code} ${message}`.trim());
  });
}
