/** Where a run's time went: turns its timed facts into spans that follow each other without overlap. */
import type { RunSpec, Span } from "./format.ts";
import type { TimedFact } from "./timeline.ts";

type Opening = Omit<Span, "from" | "to">;

/** The last span of a live run has no end. */
export function spansOf({ createdAt, queued }: RunSpec, timedFacts: TimedFact[], endedAt?: number): Span[] {
  let open: Span = { is: "wait", from: createdAt, why: queued ? "queue" : "start" };
  const spans = [open];
  const startSpan = (at: number, next: Opening) => {
    // Replicas' clocks differ.
    open.to = Math.max(at, open.from);
    open = { ...next, from: open.to };
    spans.push(open);
  };

  // Format 1 gives all legs before any mark.
  for (const fact of timedFacts.toSorted((a, b) => a.at - b.at)) {
    const { at, leg } = fact;
    if (fact.type === "leg_started") startSpan(at, { is: "work", leg, replica: fact.replica });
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
  if (endedAt !== undefined) open.to = Math.max(endedAt, open.from);
  return spans.filter(({ is, from, to }) => is === "work" || from !== to);
}

/** Adds a last gap, for a live run whose driver has been silent from `since` on and has no successor yet. */
export function withOpenGap(spans: Span[], since: number): Span[] {
  const last = spans.at(-1);
  if (!last) return spans;
  const from = Math.max(since, last.from);
  return [...spans.slice(0, -1), { ...last, to: from }, { is: "gap", from }];
}
