/** What happened to a run and when, without any of its content. */
import type { Delay, Fact, Leg, Mark, Summary } from "./format.ts";

/** A fact that has a time, with the number of the leg in which it happened. */
export type TimedFact = (Extract<Fact, { at: number }> | { type: "delayed"; at: number; delay: Delay }) & {
  leg: number;
};

export class Timeline {
  readonly counts: Summary["counts"] = { legs: 0, checkpoints: 0, interruptions: 0, takeovers: 0 };
  readonly legs: Leg[] = [];
  readonly marks: Mark[] = [];
  readonly timedFacts: TimedFact[] = [];
  private isReattaching = false;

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
      this.isReattaching = fact.reattaches === true;
      if (fact.reattaches) this.updateLeg({ reattaches: (this.lastLeg?.reattaches ?? 0) + 1 });
    } else if (fact.type === "leg_noted") {
      const { notes, delay } = fact;
      this.updateLeg(notes);
      if (delay) this.timedFacts.push({ type: "delayed", at: delay.to, delay, leg: this.counts.legs });
    } else if (fact.type === "leg_ended") this.updateLeg({ endedAt: fact.at, end: fact.end });
    else if (fact.type === "marked") {
      const { at, kind, detail, by } = fact;
      const ofReattach = (kind === "retry" && this.isReattaching) || undefined;
      this.marks.push({ at, kind, detail, by, ofReattach });
      if (kind === "checkpoint" || kind === "interruption" || kind === "takeover") this.counts[`${kind}s`]++;
    }
    if ("at" in fact) this.addTimedFact({ leg: this.counts.legs, ...fact });
  }

  /**
   * A run may re-attach or poll thousands of times in a row. That is one span, so only the first and the last
   * are kept. The last is needed in case its request turns out never to have left.
   */
  private addTimedFact(fact: TimedFact): void {
    const { timedFacts } = this;
    const isLikeStart = (other: TimedFact | undefined) =>
      other?.type === "leg_started" && fact.type === "leg_started" && other.replica === fact.replica;
    if (isLikeStart(timedFacts.at(-1)) && isLikeStart(timedFacts.at(-2))) timedFacts.pop();
    timedFacts.push(fact);
  }

  private updateLeg(changes: Partial<Leg>): void {
    Object.assign(this.lastLeg ?? {}, changes);
  }
}
