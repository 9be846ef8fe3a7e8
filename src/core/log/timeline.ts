/** What happened to a run and when, without any of its content. */
import type { Fact, Leg, Mark, Summary } from "./format.ts";

/** A fact that says when, with the number of the leg that it fell in. */
export type Moment = Extract<Fact, { at: number }> & { leg: number };

export class Timeline {
  readonly counts: Summary["counts"] = { legs: 0, checkpoints: 0, interruptions: 0, takeovers: 0 };
  readonly legs: Leg[] = [];
  readonly marks: Mark[] = [];
  readonly moments: Moment[] = [];

  get lastLeg(): Leg | undefined {
    return this.legs.at(-1);
  }

  /** A leg that was refused and is sent again is still the same leg. */
  get legIsOpen(): boolean {
    return this.lastLeg !== undefined && this.lastLeg.end === undefined;
  }

  apply(fact: Fact): void {
    if (fact.type === "leg_started") {
      const { at: startedAt, replica } = fact;
      if (this.legIsOpen) this.updateLeg({ replica });
      else this.legs.push({ number: ++this.counts.legs, startedAt, replica });
    } else if (fact.type === "leg_noted") this.updateLeg(fact.notes);
    else if (fact.type === "leg_ended") this.updateLeg({ endedAt: fact.at, end: fact.end });
    else if (fact.type === "marked") {
      const { at, kind, detail } = fact;
      this.marks.push({ at, kind, detail });
      if (kind === "checkpoint" || kind === "interruption" || kind === "takeover") this.counts[`${kind}s`]++;
    }
    if ("at" in fact) this.addMoment({ ...fact, leg: this.counts.legs });
  }

  /** Work that the upstream keeps may be visited thousands of times, and that is all one stretch. */
  private addMoment(moment: Moment): void {
    const last = this.moments.at(-1);
    const goesOn =
      last?.type === "leg_started" && moment.type === "leg_started" && last.replica === moment.replica;
    if (!goesOn) this.moments.push(moment);
  }

  private updateLeg(changes: Partial<Leg>): void {
    Object.assign(this.lastLeg ?? {}, changes);
  }
}
