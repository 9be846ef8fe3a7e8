/** What happened to a run and when, without any of its content. */
import type { Fact, Leg, Mark, Summary } from "./format.ts";

/** A fact that has a time, with the number of the leg in which it happened. */
export type TimedFact = Extract<Fact, { at: number }> & { leg: number };

export class Timeline {
  readonly counts: Summary["counts"] = { legs: 0, checkpoints: 0, interruptions: 0, takeovers: 0 };
  readonly legs: Leg[] = [];
  readonly marks: Mark[] = [];
  readonly timedFacts: TimedFact[] = [];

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
    if ("at" in fact) this.addTimedFact({ ...fact, leg: this.counts.legs });
  }

  /** A run may re-attach or poll thousands of times in a row. That is one span, so only the first is kept. */
  private addTimedFact(fact: TimedFact): void {
    const last = this.timedFacts.at(-1);
    const isSameSpan =
      last?.type === "leg_started" && fact.type === "leg_started" && last.replica === fact.replica;
    if (!isSameSpan) this.timedFacts.push(fact);
  }

  private updateLeg(changes: Partial<Leg>): void {
    Object.assign(this.lastLeg ?? {}, changes);
  }
}
