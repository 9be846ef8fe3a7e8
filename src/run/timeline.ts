/** What happened to a run and when, without any of its content. */
import type { Ledger, Table } from "../json/ledger.ts";
import { objectText, Raw, rawArray } from "../json/text.ts";

export type LegEnd = "checkpoint" | "interrupted" | "ended";

export interface Leg {
  number: number;
  startedAt: number;
  replica: string;
  requestId?: string;
  endedAt?: number;
  end?: LegEnd;
}

export interface Mark {
  at: number;
  kind: "checkpoint" | "retry" | "interruption" | "takeover" | "handover" | "steer" | "ending";
  /** A word of the gateway's own, or an HTTP status. */
  detail?: string;
}

export interface Counts {
  legs: number;
  checkpoints: number;
  interruptions: number;
  takeovers: number;
}

/** A trace can be megabytes, and the response object carries those of all legs. */
const HIDDEN_OUTPUT_LENGTH = 16 * 1024 * 1024;

export class Timeline {
  readonly counts: Counts;
  readonly legs: Table<number, Leg>;
  readonly marks: Table<number, Mark>;
  /** By leg: the `databricks_output` of an event that the client was not shown. */
  private readonly hiddenOutputs: Table<number, string>;
  private unreported: Mark[] = [];

  constructor(ledger: Ledger) {
    this.counts = ledger.record("counts", { legs: 0, checkpoints: 0, interruptions: 0, takeovers: 0 });
    this.legs = ledger.table("legs");
    this.marks = ledger.table("marks");
    this.hiddenOutputs = ledger.table("hidden");
  }

  /** A leg that was refused and is sent again is still the same leg. */
  get legIsOpen(): boolean {
    return this.lastLeg !== undefined && this.lastLeg.end === undefined;
  }

  get lastLeg(): Leg | undefined {
    return this.legs.get(this.counts.legs);
  }

  startLeg(now: number, replica: string): void {
    if (this.legIsOpen) {
      this.updateLeg({ replica });
    } else {
      const number = ++this.counts.legs;
      this.legs.set(number, { number, startedAt: now, replica });
    }
  }

  updateLeg(changes: Partial<Leg>): void {
    const leg = this.lastLeg;
    if (leg) this.legs.set(leg.number, { ...leg, ...changes });
  }

  endLeg(now: number, end: LegEnd): void {
    if (this.legIsOpen) this.updateLeg({ endedAt: now, end });
  }

  keepHiddenOutput(text: string): void {
    const others = [...this.hiddenOutputs].reduce(
      (sum, [leg, kept]) => sum + (leg === this.counts.legs ? 0 : kept.length),
      0,
    );
    const fits = others + text.length <= HIDDEN_OUTPUT_LENGTH;
    this.hiddenOutputs.set(this.counts.legs, fits ? text : '{"omitted":"too large"}');
  }

  mark(at: number, kind: Mark["kind"], detail?: string): void {
    const mark = { at, kind, detail };
    this.marks.set(this.marks.size, mark);
    this.unreported.push(mark);
    if (kind === "checkpoint") this.counts.checkpoints++;
    if (kind === "interruption") this.counts.interruptions++;
    if (kind === "takeover") this.counts.takeovers++;
  }

  /** The marks made since the last call, for logs and metrics. */
  takeMarks(): Mark[] {
    const marks = this.unreported;
    if (marks.length > 0) this.unreported = [];
    return marks;
  }

  /** The `throughline` field of the response object. */
  describe(isSteeredTurn: boolean, pendingInputCount: number): string {
    const legs = [...this.legs.values()].map(({ number, requestId, end }) => {
      const hidden = this.hiddenOutputs.get(number);
      return objectText({ request_id: requestId, end, databricks_output: hidden && new Raw(hidden) });
    });
    return objectText({
      legs: rawArray(legs),
      interruptions: this.counts.interruptions,
      is_steered_turn: isSteeredTurn,
      pending_input_count: pendingInputCount,
    });
  }
}
