/** Finds the events that only come twice because of a re-attach or background mode. The client sees any other repeat. */
import type { UpstreamEvent } from "../responses-format/events.ts";
import { numberOf } from "./sequence-numbers.ts";

export class RepeatFilter {
  private lastDropped?: number;
  private firstEvent?: string;

  /** `replaying`: the connection is a re-attach, which may begin before the cursor that it was given. */
  constructor(private replaying: boolean) {}

  /** `unsure`: the dropped events did not lead up to the cursor, so they may have been new events with old numbers. */
  judge(event: UpstreamEvent, cursor: number): "new" | "repeat" | "unsure" {
    const number = numberOf(event);
    if (this.replaying && number !== undefined && number <= cursor) {
      this.lastDropped = number;
      return "repeat";
    }
    if (this.replaying && (this.lastDropped ?? cursor) !== cursor) return "unsure";
    this.replaying &&= number === undefined;
    // In background mode, an agent server repeats its first event until it has a second one to send.
    if (event.data === this.firstEvent) return "repeat";
    this.firstEvent = number === 0 && cursor < 0 && "response_id" in event.value ? event.data : undefined;
    return "new";
  }
}
