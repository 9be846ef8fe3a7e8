/**
 * A span for each run and each leg. This module, and the SDK with it, is only loaded when spans are
 * exported. Span ids are derived from the run's id and spans are written when they end, so after a
 * takeover the new driver can complete the trace with no state from the old one.
 */
import { createHash } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import {
  DiagLogLevel,
  diag,
  ROOT_CONTEXT,
  type Span,
  type SpanContext,
  SpanKind,
  type SpanOptions,
  SpanStatusCode,
  trace,
} from "@opentelemetry/api";
import { setGlobalErrorHandler } from "@opentelemetry/core";
import { OTLPTraceExporter as JsonExporter } from "@opentelemetry/exporter-trace-otlp-http";
import { OTLPTraceExporter as ProtobufExporter } from "@opentelemetry/exporter-trace-otlp-proto";
import {
  defaultResource,
  detectResources,
  envDetector,
  resourceFromAttributes,
} from "@opentelemetry/resources";
import { BasicTracerProvider, BatchSpanProcessor } from "@opentelemetry/sdk-trace-base";
import { LRUCache } from "lru-cache";
import type { Tracing } from "../config/tracing.ts";
import { accountOf } from "../core/log/account.ts";
import type { Leg, RunSpec } from "../core/log/format.ts";
import { asRequestId } from "../core/log/shapes.ts";
import type { Run } from "../core/run/run.ts";
import { operationOf } from "../protocols/protocols.ts";
import type { Logger } from "./log.ts";

const TRACEPARENT = /^00-(?!0{32})([0-9a-f]{32})-(?!0{16})([0-9a-f]{16})-([0-9a-f]{2})$/;
/** A collector that is away must not hold a shutdown up. */
const LAST_EXPORT_TIMEOUT = 2000;
const REPEAT_WARNING_AFTER = 60_000;

export class Traces {
  private readonly provider: BasicTracerProvider;
  /** The SDK asks for ids as it starts a span, which is how it can be given derived ones. */
  private next = { traceId: "", spanId: "" };

  /** The SDK reads the rest of its settings from its own variables. */
  constructor({ protocol, url }: Tracing, log: Logger) {
    listenToSdk(log);
    const Exporter = protocol === "http/json" ? JsonExporter : ProtobufExporter;
    this.provider = new BasicTracerProvider({
      resource: defaultResource()
        .merge(resourceFromAttributes({ "service.name": "throughline" }))
        .merge(detectResources({ detectors: [envDetector] })),
      idGenerator: { generateTraceId: () => this.next.traceId, generateSpanId: () => this.next.spanId },
      spanProcessors: [new BatchSpanProcessor(new Exporter({ url }))],
    });
  }

  /** Makes the upstream's spans children of the leg's. */
  traceparentFor(spec: RunSpec, leg: number): string {
    const { traceId, traceFlags } = this.runContext(spec);
    return `00-${traceId}-${derive(spec, `leg ${leg}`, 16)}-0${traceFlags & 1}`;
  }

  legEnded(spec: RunSpec, leg: Leg): void {
    const attributes = {
      "throughline.leg": leg.number,
      "throughline.leg.end": leg.end,
      "throughline.replica": leg.replica,
      "throughline.upstream_request_id": asRequestId(leg.requestId),
      "throughline.leg.sent_as": leg.sentAs,
      ...genAiAttributes(spec, leg),
      // Only legs have the usage, so that a sum over all spans counts each token once.
      "gen_ai.usage.input_tokens": leg.tokens?.input,
      "gen_ai.usage.output_tokens": leg.tokens?.output,
    };
    const span = this.start(
      spec,
      { kind: SpanKind.CLIENT, attributes, startTime: new Date(leg.startedAt) },
      leg,
    );
    if (leg.end === "interrupted") span.setStatus({ code: SpanStatusCode.ERROR });
    span.end(new Date(leg.endedAt ?? leg.startedAt));
  }

  runEnded({ spec, state: { ending, timeline } }: Run, at: number): void {
    const attributes = {
      "throughline.run": spec.id,
      "throughline.upstream": spec.upstream,
      "throughline.endpoint": spec.model,
      "throughline.status": ending?.status,
      "throughline.takeovers": timeline.counts.takeovers,
      "throughline.rescued": ending && accountOf(timeline, ending).rescued,
      ...genAiAttributes(spec, { responseId: timeline.legs.find((leg) => leg.responseId)?.responseId }),
      "error.type": ending?.failure?.code,
    };
    const span = this.start(spec, { kind: SpanKind.SERVER, attributes, startTime: new Date(spec.createdAt) });
    if (ending?.status === "failed") span.setStatus({ code: SpanStatusCode.ERROR });
    span.end(new Date(at));
  }

  async close(): Promise<void> {
    const exported = this.provider.shutdown().catch(() => {});
    await Promise.race([exported, sleep(LAST_EXPORT_TIMEOUT, 0, { ref: false })]);
  }

  /** Starting the run's span, and never ending it, is how to ask the sampler about it. */
  private runContext(spec: RunSpec): SpanContext {
    return this.start(spec, {}).spanContext();
  }

  /** Starts the leg's span, or the run's if no leg is given. */
  private start(spec: RunSpec, options: SpanOptions, leg?: Leg): Span {
    const parent = leg ? this.runContext(spec) : callersContext(spec);
    const context = parent ? trace.setSpanContext(ROOT_CONTEXT, parent) : ROOT_CONTEXT;
    const spanId = derive(spec, leg ? `leg ${leg.number}` : "run", 16);
    this.next = { traceId: derive(spec, "trace", 32), spanId };
    return this.provider.getTracer("throughline").startSpan(leg ? "leg" : "run", options, context);
  }
}

/** OpenTelemetry's conventions for generative AI, less the attributes that hold content. */
function genAiAttributes(spec: RunSpec, { model, responseId }: Pick<Leg, "model" | "responseId">) {
  return {
    "gen_ai.operation.name": operationOf(spec),
    "gen_ai.provider.name": spec.kind,
    "gen_ai.request.model": model ?? (spec.model || undefined),
    "gen_ai.response.id": responseId,
  };
}

/** Sends the SDK's warnings to the gateway's log. */
function listenToSdk(log: Logger): void {
  const logged = new LRUCache<string, true>({ max: 100, ttl: REPEAT_WARNING_AFTER });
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

function callersContext(spec: RunSpec): SpanContext | undefined {
  const [, traceId, spanId, flags = ""] = TRACEPARENT.exec(spec.traceparent ?? "") ?? [];
  return traceId && spanId
    ? { traceId, spanId, traceFlags: Number.parseInt(flags, 16), isRemote: true }
    : undefined;
}

function derive({ id }: RunSpec, part: string, length: number): string {
  return createHash("sha256").update(`${id} ${part}`).digest("hex").slice(0, length);
}
