/** What an operator may know of a run. Fields are picked by name, so that none of its content can leak. */
import type { Report, RunSpec, Summary } from "./format.ts";
import { asCode, asRequestId } from "./shapes.ts";
import { spansOf } from "./spans.ts";
import type { RunState } from "./state.ts";

export type RunStatus = Omit<Summary, "bytes" | "epoch">;
export type Outline = Omit<Report, "legs" | "marks" | "spans">;

export function outlineOf(spec: RunSpec, runStatus: RunStatus, replica: string): Outline {
  const { id, kind, upstream, model: endpoint, background, createdAt } = spec;
  const { status, reason, cause, endedAt, counts } = runStatus;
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
    figures: runStatus.figures,
  };
}

export function reportOf(spec: RunSpec, state: RunState, replica: string): Report {
  const { legs, marks, timedFacts } = state.timeline;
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
    // If writes were lost, the spans would be wrong.
    spans: state.ending?.afterGap ? [] : spansOf(spec, timedFacts, state.ending?.at),
  };
}

export function outlineIn({ legs, marks, spans, ...outline }: Report): Outline {
  return outline;
}
