/**
 * Tracks the upstream's sequence numbers. While they rise, they are also the log's numbers and the cursor for
 * a re-attach. An event whose number does not rise is still shown, with that number.
 */
import { member, Raw } from "../../core/json/text.ts";
import type { RunLog } from "../../core/log/recorder.ts";
import type { UpstreamEvent } from "../responses-format/events.ts";
import { UNNUMBERED } from "./foreground.ts";
import type { Notes } from "./notes.ts";

/** The `sequence_number` that an event is stored with. If it has none, the view gives it the next number. */
export type StoredNumber = { sequence_number: Raw | undefined };

export const NEXT_NUMBER: StoredNumber = { sequence_number: undefined };

const NUMBER = /"sequence_number":\s*(\d+)/;
/** A cursor has at most 15 digits. */
const TOO_HIGH = 1e14;

function numberOf({ value: { sequence_number: number } }: UpstreamEvent): number | undefined {
  const isWhole = typeof number === "number" && Number.isInteger(number);
  return isWhole && number >= 0 && number < TOO_HIGH ? number : undefined;
}

export class SequenceNumbers {
  /** A successor reads the hidden events after the last shown one again, which does no harm. */
  private lastRead = -1;
  /** The last event's number if that did not rise, or empty if it had none. */
  private staleNumber?: string;

  constructor(
    private readonly log: RunLog,
    private readonly notes: Notes,
  ) {}

  /** The upstream's number of the last event that need not be read again. */
  get cursor(): number {
    return Math.max(this.shown, this.lastRead);
  }

  private get shown(): number {
    return this.log.cursor - (this.notes.run.offset ?? 0);
  }

  /** Whether this frame has the next number, or else the same stale number as the last frame that was shown. */
  follows(data: string): boolean {
    const number = NUMBER.exec(data)?.[1];
    return this.staleNumber === undefined
      ? Number(number) === this.shown + 1
      : this.staleNumber === (number ?? "");
  }

  /** Returns whether the event's number rises. */
  read(event: UpstreamEvent): boolean {
    const number = numberOf(event);
    if (number === undefined) return false;
    const rises = number > this.cursor;
    if (rises) this.lastRead = number;
    else this.notes.onRun({ pollsOnly: true });
    return rises;
  }

  /** Returns the number to store for the event that is shown next. Gaps in the upstream's numbers are kept. */
  take(event: UpstreamEvent): StoredNumber {
    const skipped = (numberOf(event) ?? -Infinity) - this.shown - 1;
    if (skipped > 0) this.log.tell({ type: "numbers_skipped", count: skipped });
    this.staleNumber = undefined;
    if (skipped >= 0) return NEXT_NUMBER;
    const own = member(event.data, "sequence_number");
    this.staleNumber = own ?? "";
    this.notes.onRun({ pollsOnly: true, disorderly: true });
    return { sequence_number: new Raw(own ?? UNNUMBERED) };
  }

  /** Events of the gateway's own have used up numbers, so those after this event must be raised. */
  raiseNumbersAfter(event: UpstreamEvent): void {
    const needed = this.log.cursor - (numberOf(event) ?? Infinity);
    this.notes.onRun({ offset: Math.max(this.notes.run.offset ?? 0, needed) });
  }
}

/** Finds the events that only come twice because of a re-attach or background mode. The client sees any other repeat. */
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
