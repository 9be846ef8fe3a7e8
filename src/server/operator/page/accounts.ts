/** The panel at the top of the page: what the fleet protected, rescued and left unprotected, and at what cost. */
import type { Figure, Rescue } from "../../../core/log/format.ts";
import type { AccountsReply, Period } from "../replies.ts";
import { Feed } from "./api.ts";
import { byId, type Child, element, update } from "./draw.ts";
import { RESCUE_WORDS } from "./figures.ts";
import { counted, number } from "./words.ts";

/** Replicas report no more often than this. */
const POLL_EVERY = 5000;
const WINDOWS = ["hour", "day"] as const;

const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const tokens = (count: number) => (count < 100_000 ? number(count) : compact.format(count));

const feed: Feed<AccountsReply> = new Feed(() => "accounts", draw, POLL_EVERY);

function draw(): void {
  const { data, error } = feed;
  byId("accounts").classList.toggle("old", error !== undefined);
  update(byId("headline"), [totalsOf(data)]);
  update(byId("rescues"), [data && rescuesOf(data)]);
  update(byId("reasons"), [data && reasonsOf(data)]);
  byId("caveat").textContent = data ? caveatOf(data) : "";
}

/** A count that leads to its runs. */
function runs(count: number, figure: Figure, { since }: Period, text = number(count)): Child {
  if (count === 0) return text;
  return element("a", { href: `?${new URLSearchParams({ figure, since: String(since) })}` }, text);
}

function table(title: string, rows: HTMLElement[]) {
  const heads = [title, "Last hour", "Last day"].map((text) => element("th", { scope: "col" }, text));
  return element(
    "table",
    {},
    element("thead", {}, element("tr", {}, ...heads)),
    element("tbody", {}, ...rows),
  );
}

function row(
  name: string,
  label: Child[],
  data: AccountsReply | undefined,
  cell: (period: Period) => Child[],
) {
  const cells = WINDOWS.map((window) => element("td", window, ...(data ? cell(data[window]) : ["?"])));
  const line = element("tr", {}, element("th", { scope: "row" }, ...label), ...cells);
  line.dataset.figure = name;
  return line;
}

function totalsOf(data: AccountsReply | undefined) {
  const ofRuns = (figure: "protected" | "rescued" | "failed" | "refused", label: string) =>
    row(figure, [label], data, (period) => [runs(period[figure], figure, period)]);
  return table("Requests", [
    ofRuns("protected", "Protected"),
    ofRuns("rescued", "Rescued"),
    ofRuns("failed", "Failed"),
    ofRuns("refused", "Refused at once"),
    row("unprotected", ["Unprotected"], data, (period) => [number(period.unprotected)]),
    row("tokens", ["Extra tokens"], data, tokensOf),
  ]);
}

function tokensOf({ tokens: { total, extra }, unreported }: Period): Child[] {
  if (total === 0 && unreported.total > 0) return ["not reported"];
  // A plus sign marks a sum that lacks the attempts which reported nothing.
  const atLeast = (count: number, missing: number) => tokens(count) + (missing > 0 ? "+" : "");
  return [atLeast(extra, unreported.extra), element("small", {}, ` of ${atLeast(total, unreported.total)}`)];
}

function rescuesOf(data: AccountsReply) {
  const rows = (Object.keys(data.day.rescues) as Rescue[]).map((how) =>
    row(`rescued:${how}`, [RESCUE_WORDS[how]], data, (period) => [
      runs(period.rescues[how] ?? 0, `rescued:${how}`, period),
    ]),
  );
  return rows.length > 0
    ? table("Rescued by", rows)
    : element("p", "blank", "No run was rescued in the last day.");
}

function reasonsOf(data: AccountsReply) {
  const requests = (window: "hour" | "day", reason: string) => data[window].reasons[reason]?.requests ?? 0;
  const rows = Object.keys(data.day.reasons)
    .sort((a, b) => requests("hour", b) - requests("hour", a) || requests("day", b) - requests("day", a))
    .map((reason) => {
      const label = [element("code", {}, reason), element("small", {}, data.remedies[reason])];
      return row(`unprotected:${reason}`, label, data, (period) => reasonCell(reason, period));
    });
  if (rows.length > 0) return table("Unprotected because", rows);
  return element("p", "blank", "No request was unprotected in the last day.");
}

/** A request that was passed through made no run, so there is nothing for its count to lead to. */
function reasonCell(reason: string, period: Period): Child[] {
  const { requests = 0, runs: count = 0 } = period.reasons[reason] ?? {};
  const figure = `unprotected:${reason}` as Figure;
  if (count === requests) return [runs(count, figure, period)];
  return [
    number(requests),
    count > 0 && element("small", {}, runs(count, figure, period, counted(count, "run"))),
  ];
}

function caveatOf({ onlyHere, keptSince, hour, day }: AccountsReply): string {
  const attempts = ({ unreported }: Period) =>
    `${number(unreported.total)} (${number(unreported.extra)} extra)`;
  return [
    onlyHere && "Redis is away, so these figures are only this replica's.",
    day.unreported.total > 0 &&
      `Attempts that reported no tokens: ${attempts(hour)} in the last hour, ${attempts(day)} in the last day.`,
    keptSince > day.since && "Runs are kept for less than a day, so a figure may count more than it lists.",
  ]
    .filter(Boolean)
    .join(" ");
}

document.addEventListener("visibilitychange", () => feed.refresh());
feed.restart();
// A figure's link loads the page anew. On a phone, its runs would be out of sight below this panel.
if (new URLSearchParams(location.search).has("figure")) byId("list").scrollIntoView({ block: "nearest" });
