/**
 * A span for each run and each leg. This module, and the SDK with it, is only loaded when spans are
 * exported. Span ids are derived from the run's id and spans are written when they end, so after a
 * takeover the new driver can complete the trace with no state from the old one.
 */
import { createHash } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import {
  type Attributes,
  ROOT_CONTEXT,
  type SpanContext,
  SpanKind,
  type SpanOptions,
  SpanStatusCode,
  type Tracer,
  trace,
} from "@opentelemetry/api";
import type { BasicTracerProvider } from "@opentelemetry/sdk-trace-base";
import type { Tracing } from "../config/tracing.ts";
import type { Leg, RunSpec } from "../core/log/format.ts";
import { asRequestId } from "../core/log/shapes.ts";
import type { Run } from "../core/run/run.ts";
import { providerFor } from "./exporting.ts";
import type { Logger } from "./log.ts";

interface FinishedSpan {
  name: string;
  kind: SpanKind;
  id: string;
  parent: SpanContext | undefined;
  from: number;
  to: number;
  attributes: Attributes;
  failed: boolean;
}

const TRACEPARENT = /^00-(?!0{32})([0-9a-f]{32})-(?!0{16})([0-9a-f]{16})-([0-9a-f]{2})$/;
/** A collector that is away must not hold a shutdown up. */
const LAST_EXPORT_TIMEOUT = 2000;

export class Traces {
  private readonly provider: BasicTracerProvider;
  private readonly tracer: Tracer;
  /** The SDK asks for ids as it starts a span, which is how it can be given derived ones. */
  private next = { traceId: "", spanId: "" };

  constructor(tracing: Tracing, log: Logger) {
    const ids = { generateTraceId: () => this.next.traceId, generateSpanId: () => this.next.spanId };
    this.provider = providerFor(tracing, ids, log);
    this.tracer = this.provider.getTracer("throughline");
  }

  /** Makes the upstream's spans children of the leg's. */
  traceparentFor(spec: RunSpec, leg: number): string {
    const { traceId, traceFlags } = this.runContext(spec);
    return `00-${traceId}-${derive(spec, `leg ${leg}`, 16)}-0${traceFlags & 1}`;
  }

  legEnded(spec: RunSpec, leg: Leg): void {
    this.write(spec, {
      name: "leg",
      kind: SpanKind.CLIENT,
      id: derive(spec, `leg ${leg.number}`, 16),
      parent: this.runContext(spec),
      from: leg.startedAt,
      to: leg.endedAt ?? leg.startedAt,
      attributes: {
        "throughline.leg": leg.number,
        "throughline.leg.end": leg.end,
        "throughline.replica": leg.replica,
        "throughline.upstream_request_id": asRequestId(leg.requestId),
      },
      failed: leg.end === "interrupted",
    });
  }

  runEnded({ spec, state: { ending, timeline } }: Run, at: number): void {
    this.write(spec, {
      name: "run",
      kind: SpanKind.SERVER,
      id: derive(spec, "run", 16),
      parent: callersContext(spec),
      from: spec.createdAt,
      to: at,
      attributes: {
        "throughline.run": spec.id,
        "throughline.upstream": spec.upstream,
        "throughline.endpoint": spec.model,
        "throughline.status": ending?.status,
        "throughline.takeovers": timeline.counts.takeovers,
        "error.type": ending?.failure?.code,
      },
      failed: ending?.status === "failed",
    });
  }

  async close(): Promise<void> {
    await Promise.race([
      this.provider.shutdown().catch(() => {}),
      sleep(LAST_EXPORT_TIMEOUT, 0, { ref: false }),
    ]);
  }

  /** Starting the run's span, and never ending it, is how to ask the sampler about it. */
  private runContext(spec: RunSpec): SpanContext {
    return this.start(spec, "run", derive(spec, "run", 16), callersContext(spec), {}).spanContext();
  }

  private write(spec: RunSpec, { name, kind, id, parent, from, to, attributes, failed }: FinishedSpan): void {
    const span = this.start(spec, name, id, parent, { kind, attributes, startTime: new Date(from) });
    if (failed) span.setStatus({ code: SpanStatusCode.ERROR });
    span.end(new Date(to));
  }

  private start(
    spec: RunSpec,
    name: string,
    spanId: string,
    parent: SpanContext | undefined,
    options: SpanOptions,
  ) {
    this.next = { traceId: derive(spec, "trace", 32), spanId };
    return this.tracer.startSpan(
      name,
      options,
      parent ? trace.setSpanContext(ROOT_CONTEXT, parent) : ROOT_CONTEXT,
    );
  }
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
