/** The page's wording for the API's values. */
import type { Canceller } from "../../../core/errors.ts";
import type { Leg, Mark, SentAs, Span } from "../../../core/log/format.ts";
import type { Outcome } from "../../../core/log/outcome.ts";
import type { RunDetail, RunRow } from "../replies.ts";

const CANCELLED: Record<Canceller, string> = {
  caller: "Cancelled by its caller",
  operator: "Cancelled by an operator",
  no_reader: "Cancelled because nobody was reading",
  upstream: "Cancelled at the upstream",
};

/** A word for the badge, and a sentence for the detail. */
const OUTCOMES: Record<Outcome, [string, string]> = {
  answered: ["completed", "Answered in full"],
  awaits_approval: ["awaits approval", "Waiting for its client's approval"],
  awaits_tool: ["awaits tool", "Waiting for its client to run a tool"],
  paused: ["paused", "Paused: its client must go on by itself"],
  cut_short: ["incomplete", "Answered in part"],
  undelivered: ["undelivered", "Never delivered: no client got the end of the answer"],
  unconfirmed: ["unconfirmed", "Answered, but its delivery is not confirmed"],
  steered: ["steered", "Steered by a newer turn"],
  cancelled: ["cancelled", "Cancelled"],
  refused: ["failed", "Refused before any work"],
  broken: ["failed", "Handed to its client as a broken connection"],
  error: ["failed", "Ended with an error"],
};

const WAITS: Record<string, string> = {
  start: "Starting",
  queue: "Queued behind an earlier turn",
  next_leg: "Between legs",
  unsent: "Upstream not reached",
  store: "Waiting for the store",
  lease: "Waiting for the store to renew the replica's lease",
  client: "Waiting for its client to come back",
  credential: "Getting a credential",
  connection: "Connecting to the upstream",
};

/** The retries that have a cause other than a status or a broken connection. */
const RETRIES: Record<string, string> = {
  fallback: "Turned to the fallback model",
  unfit: "The model could not take the request",
  overdue: "No reply yet, so a second copy was sent beside it",
  other_field: "Refused, and to be sent in another form",
  credential: "Credential refused; to be sent with another",
  lease: "Taken back, since the replica's lease was in doubt",
};

const MENDS: Record<SentAs, string> = {
  again: "Mend: the same request again",
  continued: "Mend: continued from the history so far",
  seam: "Seam: asked for the rest of the text",
  prefix: "Seam: the server continued the text as a prefix",
};

/** A model pauses where an agent reaches a checkpoint. The log has one word for both. */
type Wording = Pick<RunDetail, "isModelApi">;

const MARKS: Record<Mark["kind"], (mark: Mark, run: Wording) => string> = {
  checkpoint: (_, run) => (run.isModelApi ? "Paused by the upstream" : "Checkpoint answered"),
  retry: ({ detail = "", ofReattach }) =>
    ofReattach ? `Re-attach failed (${detail})` : (RETRIES[detail] ?? `Leg to be sent again (${detail})`),
  interruption: ({ detail }) =>
    detail === "discarded" ? "Reply discarded: it did not continue the text" : `Leg interrupted (${detail})`,
  takeover: () => "Taken over from a dead replica",
  handover: () => "Handed over by a replica that shut down",
  steer: () => "Steered by a newer turn",
  ending: ({ detail }) => `Ended: ${detail}`,
};

export const SPANS = { work: "Work", wait: "Waiting", gap: "No driver", unknown: "Work or no driver" };

export const markText = (mark: Mark, run: Wording) => MARKS[mark.kind]?.(mark, run) ?? mark.kind;

export function spanText({ is, leg, replica, why = "" }: Span): string {
  if (is === "work") return `Leg ${leg} on ${replica}`;
  if (is === "wait") return WAITS[why] ?? `Waiting to send again (${why})`;
  return is === "gap" ? SPANS.gap : "Its driver died at some point in this time";
}

export function legEndText({ end }: Leg, run: Wording): string {
  return end === "checkpoint" && run.isModelApi ? "paused" : (end ?? "open");
}

/** What the gateway did with a leg, beyond sending it once and passing it on. */
export function legNotes(leg: Leg, run: RunDetail): string[] {
  const { sentAs, model, reattaches, droppedHeld } = leg;
  const before = run.legs[leg.number - 2];
  const followUp = `Follow-up to a ${run.isModelApi ? "pause" : "checkpoint"}`;
  return [
    before && (before.end === "checkpoint" ? followUp : sentAs ? MENDS[sentAs] : "Mend"),
    model && `Fallback: asked ${model}`,
    reattaches && `Re-attached or polled ${counted(reattaches, "time")}`,
    droppedHeld && "Hold: its unseen events were dropped",
  ].filter((note) => typeof note === "string");
}

/** The word for a run's badge. It differs from the status if that would hide how the run ended for its client. */
export function statusWord({ status, reason, outcome }: Badged): string {
  if (outcome) return OUTCOMES[outcome][0];
  return reason === "steered" ? reason : status;
}

export type Badged = Pick<RunRow, "reason" | "outcome"> & { status: RunRow["status"] | "unknown" };

/** The headline of a run that has ended. */
export function outcomeText(run: RunRow): string {
  const { outcome, status } = run;
  if (!outcome || outcome === "cancelled") return whyEnded(run);
  const addsReason = status === "failed" || outcome === "cut_short";
  return [OUTCOMES[outcome][1], addsReason && whyEnded(run)].filter(Boolean).join(": ");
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
