import type { Ledger } from "../json/ledger.ts";

/** Clients take the highest `step` for the final answer, so it must not go back at a new leg. */
export class Steps {
  private readonly state: { highest?: number };
  private offset?: number;

  constructor(ledger: Ledger) {
    this.state = ledger.record("steps", {});
  }

  get highest(): number | undefined {
    return this.state.highest;
  }

  startLeg(): void {
    this.offset = undefined;
  }

  /** The step of an event as the client sees it. */
  place(upstreamStep: number): number {
    const { highest = upstreamStep } = this.state;
    this.offset ??= upstreamStep < highest ? highest : 0;
    const step = upstreamStep + this.offset;
    this.state.highest = Math.max(highest, step);
    return step;
  }
}
