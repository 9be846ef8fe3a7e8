/** What the gateway did for a run that has ended, and what that cost. Metrics, tallies and lists all go by this. */
import type { Ending, Figure, Leg, Rescue, Tokens } from "./format.ts";
import type { Timeline } from "./timeline.ts";

/** A run that was rescued in several ways counts under the first of them in this list. */
export const RESCUES = [
  "fallback",
  "seam",
  "continuation",
  "new_attempt",
  "reattach",
  "pause",
  "checkpoint",
  "takeover",
] as const satisfies Rescue[];

export const FIGURES: Figure[] = [
  "protected",
  "failed",
  "refused",
  "rescued",
  ...RESCUES.map((how) => `rescued:${how}` as const),
  "unprotected:relayed",
  "unprotected:background_ignored",
];

export interface Account {
  /** The figures on the operator page that count the run. */
  figures: Figure[];
  /** Set if the run ended whole, and would not have with no gateway. */
  rescued?: Rescue;
  /** What all of its attempts reported. */
  tokens: Tokens;
  /** The part of `tokens` from attempts that broke or were discarded, and were followed by another. */
  extraTokens: Tokens;
  /** How many attempts reported no tokens, and how many of those would have counted as extra. */
  unreported: number;
  unreportedExtra: number;
}

const MENDED_BY = { again: "new_attempt", continued: "continuation", seam: "seam", prefix: "seam" } as const;

/** Whether the run failed before any work or any stream. Such a run counts as never having been accepted. */
export function wasRefused(ending: Ending): boolean {
  return ending.failure !== undefined && !ending.opened && !ending.worked;
}

export function accountOf(timeline: Timeline, ending: Ending): Account {
  const { legs, marks } = timeline;
  const { status, incompleteReason, relay } = ending;
  // A run that is incomplete for another reason, such as a token limit, has all that the upstream had to say.
  const isCutShort = incompleteReason === "steered" || ending.pausedBy !== undefined;
  const ways = ["completed", "incomplete"].includes(status) && !isCutShort ? rescuesIn(timeline) : [];
  const rescued = RESCUES.find((how) => ways.includes(how));

  const extra = legs.slice(0, -1).filter(({ end }) => end === "interrupted");
  // A request that the upstream refused has used no tokens.
  const lastWasRefused = !ending.worked || (relay?.status ?? ending.failure?.upstreamStatus ?? 200) >= 300;
  const attempts = lastWasRefused && !legs.at(-1)?.tokens ? legs.slice(0, -1) : legs;
  // Of an overdue request and the second one beside it, only one is ever read.
  const unread = marks.filter(({ kind, detail }) => kind === "retry" && detail === "overdue").length;
  return {
    figures: figuresOf(ending, rescued),
    rescued,
    tokens: sumOf(legs),
    extraTokens: sumOf(extra),
    unreported: attempts.filter(({ tokens }) => !tokens).length + unread,
    unreportedExtra: extra.filter(({ tokens }) => !tokens).length + unread,
  };
}

function figuresOf(ending: Ending, rescued: Rescue | undefined): Figure[] {
  const { status, unprotected } = ending;
  if (status === "failed" && wasRefused(ending)) return ["refused"];
  const figures: Figure[] = [unprotected ? `unprotected:${unprotected}` : "protected"];
  if (status === "failed") figures.push("failed");
  if (rescued) figures.push("rescued", `rescued:${rescued}`);
  return figures;
}

function rescuesIn({ legs, marks }: Timeline): (Rescue | undefined)[] {
  const causes = marks.filter(({ kind }) => kind === "interruption").map(({ detail }) => detail);
  const afterBreaks = legs.filter((_, at) => legs[at - 1]?.end === "interrupted");
  const reattached = legs.some((leg) => leg.lostStream);
  return [
    // A leg that the gateway's own replica cut short would not have broken with no gateway.
    ...afterBreaks
      .filter((_, at) => causes[at] !== "takeover" && causes[at] !== "handover")
      .map(({ sentAs = "again" }) => MENDED_BY[sentAs]),
    ...legs
      .filter(({ end }) => end === "checkpoint")
      .map(({ paused }): Rescue => (paused ? "pause" : "checkpoint")),
    reattached ? "reattach" : undefined,
    ...marks.map(({ kind, detail }): Rescue | undefined => {
      if (kind === "takeover") return "takeover";
      // `other_field` only rewords a follow-up, and a retry after a re-attach only repeats the re-attach.
      if (kind !== "retry" || detail === "other_field" || reattached) return undefined;
      return detail === "fallback" ? "fallback" : "new_attempt";
    }),
  ];
}

function sumOf(legs: Leg[]): Tokens {
  const sum = (side: keyof Tokens) => legs.reduce((total, { tokens }) => total + (tokens?.[side] ?? 0), 0);
  return { input: sum("input"), output: sum("output") };
}
