/** Where a run's time went. */
import type { Leg, Mark, Span } from "../../../core/log/format.ts";
import type { RunDetail } from "../replies.ts";
import { element } from "./draw.ts";
import { duration, legNotes, markText, SPANS, spanText } from "./words.ts";

const TICKS = 4;

const lengthOf = ({ from, to }: Span, run: RunDetail) => (to ?? run.now) - from;

export const timeIn = (spans: Span[], run: RunDetail) =>
  spans.reduce((sum, span) => sum + lengthOf(span, run), 0);

const leftAt = ({ number, startedAt }: Leg, { spans }: RunDetail) =>
  spans.find(({ is, leg }) => is === "work" && leg === number)?.from ?? startedAt;

export function totalsOf(run: RunDetail) {
  const spansOf = (is: string) => run.spans.filter((span) => span.is === is);
  const total = (is: string) => timeIn(spansOf(is), run);
  const items = Object.entries(SPANS)
    .filter(([is]) => is !== "unknown" || total(is) > 0)
    .map(([is, name]) =>
      element("li", {}, element("span", `swatch ${is}`), `${name} `, element("b", {}, duration(total(is)))),
    );
  return element("ul", { id: "totals" }, ...items);
}

/** One lane for each replica that worked, one for the time in which none did, then what happened, then the axis. */
export function timelineOf(run: RunDetail) {
  const length = Math.max(1, (run.endedAt ?? run.now) - run.createdAt);
  const share = (ms: number) => `${Math.min(100, Math.max(0, (100 * ms) / length)).toFixed(2)}%`;
  const placed = (node: HTMLElement, from: number, width?: number) => {
    node.style.left = share(from - run.createdAt);
    if (width !== undefined) node.style.width = share(width);
    return node;
  };
  const lane = (className: string, label: string, nodes: HTMLElement[]) =>
    element("div", `lane ${className}`, element("code", {}, label), element("div", "track", ...nodes));
  const bar = (span: Span) => {
    const { is, leg, why = "", to } = span;
    const className = `bar ${is}${is === "work" && ["interrupted", "retry"].includes(why) ? " cut" : ""}${to ? "" : " open"}`;
    const title = `${spanText(span)}: ${duration(lengthOf(span, run))}`;
    const label = is === "work" && element("span", {}, `Leg ${leg}`);
    return placed(element("span", { className, title }, label), span.from, lengthOf(span, run));
  };
  const pin = (mark: Mark) =>
    placed(element("span", { className: `mark ${mark.kind}`, title: markText(mark, run) }), mark.at);
  const tick = (_: unknown, index: number) =>
    placed(
      element("span", {}, index ? duration((length * index) / TICKS) : "0"),
      run.createdAt + (length * index) / TICKS,
    );

  const laneOf = ({ is, replica }: Span) => (is === "work" || is === "unknown" ? replica : undefined);
  const barsOn = (replica?: string) => run.spans.filter((span) => laneOf(span) === replica).map(bar);
  const replicas = [...new Set(run.spans.flatMap((span) => laneOf(span) || []))];
  return element(
    "div",
    {
      id: "timeline",
      role: "img",
      ariaLabel: "The run's timeline. The totals above and the lists below say the same.",
    },
    ...replicas.map((replica) => lane("legs", replica, barsOn(replica))),
    lane("pauses", "waits, gaps", barsOn(undefined)),
    lane("marks", "", run.marks.map(pin)),
    lane("axis", "", Array.from({ length: TICKS + 1 }, tick)),
  );
}

/** The marks, the waits that are long enough to matter, and what was done to save the answer. */
export function storyOf(run: RunDetail) {
  const worthTelling = (span: Span) =>
    span.is !== "work" && (span.is !== "wait" || lengthOf(span, run) >= 500);
  const waits = run.spans.filter(worthTelling).map((span) => ({
    at: span.from,
    sign: `swatch ${span.is}`,
    text: `${spanText(span)}: ${duration(lengthOf(span, run))}${span.to ? "" : " so far"}`,
  }));
  const marks = run.marks.map((mark) => ({
    at: mark.at,
    sign: `mark ${mark.kind}`,
    text: markText(mark, run),
  }));
  const mends = run.legs
    .filter((leg) => run.legs[leg.number - 2]?.end === "interrupted")
    .map((leg) => ({
      at: leftAt(leg, run),
      sign: "swatch work",
      text: `Leg ${leg.number}. ${legNotes(leg, run)[0]}`,
    }));
  // Among lines with the same time, marks come first, but nothing comes after the ending.
  const isEnding = ({ sign }: { sign: string }) => Number(sign === "mark ending");
  const lines = [...marks, ...waits, ...mends]
    .sort((a, b) => a.at - b.at || isEnding(a) - isEnding(b))
    .map(({ at, sign, text }) =>
      element(
        "li",
        {},
        element("time", {}, duration(at - run.createdAt)),
        element("span", sign),
        element("span", {}, text),
      ),
    );
  return element("ol", { id: "story" }, ...lines);
}
