/** Tells a run's log of the run's own steps, as opposed to what the upstream said. Each fact gets the time of the step. */
import type { Delay, Ending, FinalStatus, LegEnd, Mark, Retry, SentAs } from "../log/format.ts";
import type { RunLog } from "../log/recorder.ts";
import type { OpenDelay } from "../log/spans.ts";
import { type RunState, reasonOf } from "../log/state.ts";
import type { Legs } from "./legs.ts";
import type { Wait } from "./retries.ts";

/** A shorter delay is not recorded. Most legs have only such delays, and so cause no further write. */
const NOTABLE_DELAY = 100;

export class Progress {
  now = 0;
  /** How many turns are behind this one in its conversation. */
  waiting = 0;
  waitingTurns?: string[];
  /** What keeps the next request from leaving now, if anything. */
  delay?: OpenDelay;
  /** Set while a reply is read that is the whole answer, and may reach the client as it came. */
  wholeReply?: Ending["relay"];
  private readonly state: RunState;

  constructor(
    private readonly log: RunLog,
    private readonly legs: Pick<Legs, "unprotected">,
  ) {
    this.state = log.state;
  }

  /** From here on the client's stream has begun, so a failure can no longer be an HTTP status. */
  openStream(): void {
    if (!this.state.opened) this.log.tell({ type: "stream_opened", waiting: this.waiting });
  }

  /** From here on the upstream may have done something that a second request would do again. */
  noteWork(): void {
    if (!this.state.worked) this.log.tell({ type: "work_begun" });
  }

  beginDelay(why: Delay["why"]): void {
    this.endDelay();
    this.delay = { why, from: this.now };
  }

  /** If the request was given up, even a short delay is recorded, or that time would pass for the upstream's work. */
  endDelay(how: "went_on" | "given_up" = "went_on"): void {
    const { delay, now } = this;
    this.delay = undefined;
    if (delay && (how === "given_up" || now - delay.from >= NOTABLE_DELAY))
      this.log.tell({ type: "leg_noted", notes: {}, delay: { ...delay, to: now } });
  }

  markSteer(by: string | undefined): void {
    this.log.tell({ type: "marked", at: this.now, kind: "steer", by });
  }

  mark(kind: Mark["kind"], detail?: string): void {
    this.endDelay("given_up");
    this.log.tell({ type: "marked", at: this.now, kind, detail });
  }

  startLeg(replica: string, sentAs: SentAs | undefined, reattaches: boolean): void {
    this.endDelay();
    const { lastLeg, legIsOpen } = this.state.timeline;
    // A refused leg that goes again is the same leg. It only changes if it asks for a seam in place of a prefix.
    const isNews = lastLeg && (!legIsOpen || (lastLeg.sentAs === "prefix" && sentAs === "seam"));
    this.log.tell({ type: "leg_started", at: this.now, replica, reattaches: reattaches || undefined });
    if (sentAs && isNews) this.log.tell({ type: "leg_noted", notes: { sentAs } });
  }

  endLeg(end: LegEnd): void {
    this.endDelay("given_up");
    if (this.state.timeline.legIsOpen) this.log.tell({ type: "leg_ended", at: this.now, end });
  }

  /** No request is in flight, and the next may leave after `delay`. */
  rest(delay = 0, retry?: Retry, stalls = this.state.stalls): void {
    this.endDelay("given_up");
    this.log.tell({ type: "resting", until: this.now + delay, stalls, retry });
  }

  waitFor({ delay, retry, stalls, fallsBack }: Wait): void {
    if (fallsBack) this.mark("retry", "fallback");
    this.rest(delay, retry, stalls);
  }

  endRun(status: FinalStatus, how: Partial<Ending>): void {
    const { state } = this;
    const ending: Ending = {
      at: this.now,
      status,
      opened: state.opened || !how.failure,
      // A leg in flight may have started tools. A leg that was refused, or never left, has not.
      worked: state.worked || (state.phase === "leg" && !how.relay),
      waiting: this.waiting,
      waitingTurns: this.waitingTurns,
      relay: this.wholeReply,
      unprotected: this.legs.unprotected,
      ...how,
    };
    this.openStream();
    this.endLeg("ended");
    this.mark("ending", reasonOf(ending) ?? status);
    this.log.tell({ type: "run_ended", ending });
  }
}
