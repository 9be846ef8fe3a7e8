/** What an operator may know of a run. Each field is picked by name, so that no content can come along. */
import type { Report, RunSpec, Summary } from "./format.ts";
import { asCode, asRequestId } from "./shapes.ts";
import { spansOf } from "./spans.ts";
import type { RunState } from "./state.ts";

export type RunStatus = Omit<Summary, "bytes" | "epoch">;
export type Outline = Omit<Report, "legs" | "marks" | "spans">;

export function outlineOf(spec: RunSpec, standing: RunStatus, replica: string): Outline {
  const { id, kind, upstream, model: endpoint, background, createdAt } = spec;
  const { status, reason, cause, endedAt, counts } = standing;
  return {
    id,
    kind,
    upstream,
    endpoint,
    background,
    createdAt,
    replica,
    status,
    reason: asCode(reason),
    cause,
    endedAt,
    counts,
  };
}

export function reportOf(spec: RunSpec, state: RunState, replica: string): Report {
  const { legs, marks, moments } = state.timeline;
  return {
    ...outlineOf(spec, state.summary(spec), replica),
    legs: legs.map(({ number, startedAt, endedAt, end, replica, requestId }) => ({
      number,
      startedAt,
      endedAt,
      end,
      replica,
      requestId: asRequestId(requestId),
    })),
    marks: marks.map(({ at, kind, detail }) => ({ at, kind, detail: asCode(detail) })),
    // A log with a gap does not lead up to its ending.
    spans: state.ending?.afterGap ? [] : spansOf(spec, moments, state.ending?.at),
  };
}

export function outlineIn({ legs, marks, spans, ...outline }: Report): Outline {
  return outline;
}
