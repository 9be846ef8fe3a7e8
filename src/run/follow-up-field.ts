import type { Failure } from "../errors.ts";
import type { Ledger } from "../json/ledger.ts";
import type { HistoryField } from "../supervisor/request.ts";

/**
 * Which field carries a history that holds a checkpoint. The vendor's page shows `messages`, and
 * real endpoints have been seen to take `input`, so by default the run finds out for itself.
 */
export class FollowUpField {
  private readonly state: { field: HistoryField; settled: boolean; firstRefusal?: Failure };

  constructor(
    ledger: Ledger,
    private readonly clients: HistoryField,
    setting: HistoryField | "auto",
  ) {
    const auto = setting === "auto";
    this.state = ledger.record("field", { field: auto ? clients : setting, settled: !auto });
  }

  for(isFollowUp: boolean): HistoryField {
    return isFollowUp ? this.state.field : this.clients;
  }

  accepted(isFollowUp: boolean): void {
    if (isFollowUp) Object.assign(this.state, { settled: true, firstRefusal: undefined });
  }

  /** Switches to the other field if that is still worth a try. Otherwise, returns the failure to report. */
  refused(isFollowUp: boolean, failure: Failure): Failure | undefined {
    const { field, settled, firstRefusal } = this.state;
    if (!isFollowUp || settled) return failure;
    // One of the two refusals is only about the field, and there is no telling which.
    if (firstRefusal) {
      return { ...firstRefusal, message: `${firstRefusal.message} (With "${field}": ${failure.message})` };
    }
    Object.assign(this.state, { field: field === "input" ? "messages" : "input", firstRefusal: failure });
    return undefined;
  }
}
