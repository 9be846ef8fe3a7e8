/** What an operator may know of a run. Fields are picked by name, so that none of its content can leak. */
import type { Leg, OtherTurn, Report, RunSpec, Summary } from "./format.ts";
import type { ClientEnding } from "./outcome.ts";
import { asCode, asModel, asRequestId } from "./shapes.ts";
import { type OpenDelay, spansOf } from "./spans.ts";
import type { RunState } from "./state.ts";

export type RunStatus = Omit<Summary, "bytes" | "epoch">;
export type Outline = Omit<Report, "legs" | "marks" | "spans" | "view" | "turns"> & ClientEnding;

export function outlineOf(spec: RunSpec, runStatus: RunStatus, replica: string): Outline {
  const { id, kind, upstream, model: endpoint, background, createdAt } = spec;
  const { status, reason, cause, awaits, endedAt, counts } = runStatus;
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
    awaits,
    endedAt,
    counts,
    figures: runStatus.figures,
  };
}

export function reportOf(spec: RunSpec, state: RunState, replica: string, openDelay?: OpenDelay): Report {
  const { legs, marks, timedFacts } = state.timeline;
  return {
    ...outlineOf(spec, state.summary(spec), replica),
    view: spec.view,
    turns: turnsOf(spec, state),
    legs: legs.map(reportOfLeg),
    marks: marks.map(({ at, kind, detail, ofReattach }) => ({
      at,
      kind,
      detail: asCode(detail),
      ofReattach,
    })),
    // If writes were lost, the spans would be wrong.
    spans: state.ending?.afterGap ? [] : spansOf(spec, timedFacts, state.ending?.at, openDelay),
  };
}

/** For a run that was not stored, and whose replica died or dropped it. `report` is the last that it wrote. */
export function lostReport(report: Report, at: number): Report {
  const spans = report.spans.map((span) =>
    span.to === undefined ? { ...span, is: "unknown" as const, to: at } : span,
  );
  return { ...report, status: "failed", reason: "run_log_lost", endedAt: at, spans };
}

export function outlineIn({ legs, marks, spans, view, turns, ...outline }: Report & ClientEnding): Outline {
  return outline;
}

function reportOfLeg(leg: Leg): Leg {
  const { number, startedAt, endedAt, end, replica, reattaches, sentAs, droppedHeld, tokens } = leg;
  return {
    ...{ number, startedAt, endedAt, end, replica, reattaches, sentAs, droppedHeld, tokens },
    requestId: asRequestId(leg.requestId),
    responseId: asRequestId(leg.responseId),
    model: asModel(leg.model),
  };
}

function turnsOf({ queuedBehind = [], isSteeredTurn }: RunSpec, state: RunState): OtherTurn[] | undefined {
  const { steeredAt, timeline, ending } = state;
  const steeredBy = steeredAt === undefined ? undefined : timeline.marks.findLast(({ by }) => by)?.by;
  const later = new Set([...(steeredBy ? [steeredBy] : []), ...(ending?.waitingTurns ?? [])]);
  const turns = [
    ...queuedBehind.map((id): OtherTurn => ({ id, is: isSteeredTurn ? "steered" : "waited_for" })),
    ...[...later].map((id): OtherTurn => ({ id, is: id === steeredBy ? "steered_by" : "followed_by" })),
  ];
  return turns.length > 0 ? turns : undefined;
}
