/** Where a run's time went: turns its timed facts into spans that follow each other without overlap. */
import type { Delay, RunSpec, Span } from "./format.ts";
import type { TimedFact } from "./timeline.ts";

type Opening = Omit<Span, "from" | "to">;

/** A delay that is not over yet. Only the run's driver knows of it. */
export type OpenDelay = Omit<Delay, "to">;

/** The last span of a live run has no end. */
export function spansOf(
  { createdAt, queued }: RunSpec,
  timedFacts: TimedFact[],
  endedAt?: number,
  openDelay?: OpenDelay,
): Span[] {
  let open: Span = { is: "wait", from: createdAt, why: queued ? "queue" : "start" };
  const spans = [open];
  /** Work that was due and then delayed. If it has no length in the end, its request never left. */
  const delayed = new Set<Span>();
  const startSpan = (at: number, next: Opening) => {
    // Replicas' clocks differ.
    open.to = Math.max(at, open.from);
    open = { ...next, from: open.to };
    spans.push(open);
  };
  const startDelay = ({ from, why }: OpenDelay) => {
    // A leg's span opens when the leg is due, so none of that span has been work yet.
    if (open.is === "work") Object.assign(open, { is: "wait", why, leg: undefined, replica: undefined });
    else startSpan(from, { is: "wait", why });
  };
  const insertDelay = (delay: Delay) => {
    const resumed = { ...open };
    startDelay(delay);
    startSpan(delay.to, resumed);
    delayed.add(open);
  };

  // Format 1 gives all legs before any mark.
  for (const fact of timedFacts.toSorted((a, b) => a.at - b.at)) {
    const { at, leg } = fact;
    if (fact.type === "leg_started") startSpan(at, { is: "work", leg, replica: fact.replica });
    else if (fact.type === "delayed") insertDelay(fact.delay);
    else if (fact.type === "leg_ended") {
      if (open.leg !== leg) continue;
      open.why = fact.end;
      if (fact.end !== "ended") startSpan(at, { is: "wait", why: "next_leg" });
    } else if (fact.kind === "retry" && fact.detail !== "overdue") {
      if (open.is === "work" && fact.detail === "unsent") Object.assign(open, { is: "wait", why: "unsent" });
      else if (open.is === "work") open.why = "retry";
      startSpan(at, { is: "wait", why: fact.detail });
    } else if (fact.kind === "takeover" || fact.kind === "handover") {
      const waitedFor = open.is === "wait" ? open.why : "next_leg";
      if (open.is === "work") open.why = "interrupted";
      if (fact.since !== undefined) startSpan(Math.min(fact.since, at), { is: "gap", why: fact.kind });
      else if (fact.kind === "takeover") open.is = "unknown";
      startSpan(at, { is: "wait", why: waitedFor });
    }
  }
  if (openDelay) startDelay(openDelay);
  if (endedAt !== undefined) open.to = Math.max(endedAt, open.from);
  return joined(spans.filter((span) => span.from !== span.to || (span.is === "work" && !delayed.has(span))));
}

/** Makes one span of a request and the re-attaches that followed it, and one of like waits in a row. */
function joined(spans: Span[]): Span[] {
  const result: Span[] = [];
  for (const span of spans) {
    const last = result.at(-1);
    if (last && continues(last, span)) Object.assign(last, { to: span.to, why: span.why });
    else result.push(span);
  }
  return result;
}

function continues(last: Span, next: Span): boolean {
  if (last.is !== next.is) return false;
  if (last.is === "wait") return last.why === next.why;
  return (
    last.is === "work" && last.why === undefined && last.leg === next.leg && last.replica === next.replica
  );
}

/** Adds a last gap, for a live run whose driver has been silent from `since` on and has no successor yet. */
export function withOpenGap(spans: Span[], since: number): Span[] {
  const last = spans.at(-1);
  if (!last) return spans;
  const from = Math.max(since, last.from);
  return [...spans.slice(0, -1), { ...last, to: from }, { is: "gap", from }];
}
