import { asNumber, asObject } from "../../core/json/value.ts";
import type { UpstreamEvent } from "../responses-format/events.ts";
import type { Calls } from "./calls.ts";
import { isContinuation } from "./checkpoint.ts";
import type { Notes } from "./notes.ts";

/** One leg's steps. Clients take the highest `step` for the final answer, so it must not go back at a new leg. */
export class Steps {
  private offset?: number;

  constructor(
    private readonly notes: Notes,
    private readonly calls: Calls,
  ) {}

  /** The step of an event as the client sees it. A higher one settles the calls before it. */
  place({ value }: UpstreamEvent): number | undefined {
    const upstreamStep = asNumber(value.step);
    if (upstreamStep === undefined || isContinuation(asObject(value.item))) return undefined;
    const { highestStep = upstreamStep } = this.notes.run;
    this.offset ??= upstreamStep < highestStep ? highestStep : 0;
    const step = upstreamStep + this.offset;
    if (step > highestStep) this.calls.settleBefore(step);
    this.notes.onRun({ highestStep: Math.max(highestStep, step) });
    return step;
  }
}
