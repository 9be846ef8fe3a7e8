/** Where a run's time went: its moments as spans that follow each other without overlap. */
import type { RunSpec, Span } from "./format.ts";
import type { Moment } from "./timeline.ts";

type Opening = Omit<Span, "from" | "to">;

/** The last span of a live run has no end. */
export function spansOf({ createdAt, queued }: RunSpec, moments: Moment[], endedAt?: number): Span[] {
  let open: Span = { is: "wait", from: createdAt, why: queued ? "queue" : "start" };
  const spans = [open];
  const turn = (at: number, next: Opening) => {
    // Replicas' clocks differ.
    open.to = Math.max(at, open.from);
    open = { ...next, from: open.to };
    spans.push(open);
  };

  // Format 1 gives all legs before any mark.
  for (const moment of moments.toSorted((a, b) => a.at - b.at)) {
    const { at, leg } = moment;
    if (moment.type === "leg_started") turn(at, { is: "work", leg, replica: moment.replica });
    else if (moment.type === "leg_ended") {
      if (open.leg !== leg) continue;
      open.why = moment.end;
      if (moment.end !== "ended") turn(at, { is: "wait", why: "next_leg" });
    } else if (moment.kind === "retry" && moment.detail !== "overdue") {
      if (open.is === "work" && moment.detail === "unsent")
        Object.assign(open, { is: "wait", why: "unsent" });
      else if (open.is === "work") open.why = "retry";
      turn(at, { is: "wait", why: moment.detail });
    } else if (moment.kind === "takeover" || moment.kind === "handover") {
      const waitedFor = open.is === "wait" ? open.why : "next_leg";
      if (open.is === "work") open.why = "interrupted";
      if (moment.since !== undefined) turn(Math.min(moment.since, at), { is: "gap", why: moment.kind });
      else if (moment.kind === "takeover") open.is = "unknown";
      turn(at, { is: "wait", why: waitedFor });
    }
  }
  if (endedAt !== undefined) open.to = Math.max(endedAt, open.from);
  return spans.filter(({ is, from, to }) => is === "work" || from !== to);
}

/** For a live run whose driver has been silent `since`, and that nobody has taken over yet. */
export function withOpenGap(spans: Span[], since: number): Span[] {
  const last = spans.at(-1);
  if (!last) return spans;
  const from = Math.max(since, last.from);
  return [...spans.slice(0, -1), { ...last, to: from }, { is: "gap", from }];
}
