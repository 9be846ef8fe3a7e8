/** Sets OpenTelemetry's SDK up from its own variables, and gives what it has to say to the gateway's log. */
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
  const said = new LRUCache<string, true>({ max: 100, ttl: REPEAT_AFTER });
  const say = (message: string, reason: string) => {
    if (said.has(reason)) return;
    said.set(reason, true);
    log.warn({ reason }, message);
  };
  const warn = (reason: string) => say("OpenTelemetry warns", reason);
  const ignore = () => {};
  // That it has dropped all of this variable is only a remark for debugging.
  const debug = (remark: string) => remark.includes("OTEL_RESOURCE_ATTRIBUTES") && warn(remark);
  const options = { logLevel: DiagLogLevel.DEBUG, suppressOverrideMessage: true };
  diag.setLogger({ error: warn, warn, debug, info: ignore, verbose: ignore }, options);
  setGlobalErrorHandler((error) => {
    const { message = String(error), code = "" } = error as { message?: string; code?: string | number };
    say("spans could not be exported", `${code} ${message}`.trim());
  });
}
