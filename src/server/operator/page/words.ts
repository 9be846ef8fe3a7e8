/** The page's wording for the API's values. */
import type { Canceller } from "../../../core/errors.ts";
import type { Mark, Span } from "../../../core/log/format.ts";
import type { RunRow } from "../replies.ts";

const CANCELLED: Record<Canceller, string> = {
  caller: "Cancelled by its caller",
  operator: "Cancelled by an operator",
  no_reader: "Cancelled because nobody was reading",
  upstream: "Cancelled at the upstream",
};

const WAITS: Record<string, string> = {
  start: "Starting",
  queue: "Queued behind an earlier turn",
  next_leg: "Between legs",
  unsent: "Upstream not reached",
};

const MARKS: Record<Mark["kind"], (detail?: string) => string> = {
  checkpoint: () => "Checkpoint answered",
  retry: (detail) => `Leg to be sent again (${detail})`,
  interruption: (detail) => `Leg interrupted (${detail})`,
  takeover: () => "Taken over from a dead replica",
  handover: () => "Handed over by a replica that shut down",
  steer: () => "Steered by a newer turn",
  ending: (detail) => `Ended: ${detail}`,
};

export const SPANS = { work: "Work", wait: "Waiting", gap: "No driver", unknown: "Work or no driver" };

export const markText = ({ kind, detail }: Mark) => MARKS[kind]?.(detail) ?? kind;

export function spanText({ is, leg, replica, why = "" }: Span): string {
  if (is === "work") return `Leg ${leg} on ${replica}`;
  if (is === "wait") return WAITS[why] ?? `Waiting to send again (${why})`;
  return is === "gap" ? SPANS.gap : "Its driver died at some point in this time";
}

export const targetOf = ({ upstream, endpoint }: RunRow) =>
  [upstream, endpoint || "(no name)"].filter(Boolean).join(" / ");

export function whyEnded({ status, reason, cause = {} }: RunRow): string {
  const { cancelledBy, upstreamStatus, upstreamCode } = cause;
  if (status === "cancelled")
    return cancelledBy ? CANCELLED[cancelledBy] : "Cancelled; by whom was not recorded";
  const answer = upstreamStatus && upstreamStatus < 300 ? "Error in the answer" : upstreamStatus;
  const own = reason === "upstream_error" && answer ? undefined : reason;
  return [own, answer, upstreamCode].filter(Boolean).join(" · ");
}

export const number = (count: number) => count.toLocaleString("en");
export const counted = (count: number, noun: string) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

export function duration(ms: number): string {
  const seconds = Math.max(0, ms) / 1000;
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 60) return `${seconds.toFixed(seconds < 10 ? 1 : 0)} s`;
  const [large, small] = seconds < 3600 ? ["min", "s"] : ["h", "min"];
  const whole = Math.floor(seconds < 3600 ? seconds : seconds / 60);
  return `${Math.floor(whole / 60)} ${large} ${whole % 60} ${small}`;
}

export function clock(at: number, more: Intl.DateTimeFormatOptions = {}): string {
  const time = { hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23" } as const;
  return new Date(at).toLocaleString(undefined, { month: "short", day: "numeric", ...time, ...more });
}
