import type { Failure } from "../../core/errors.ts";
import type { Notes } from "./notes.ts";
import type { HistoryField } from "./request.ts";

/**
 * Which field carries a history that holds a checkpoint. The vendor's page shows `messages`, and
 * real endpoints have been seen to take `input`, so by default the run finds out for itself.
 */
export class FollowUpField {
  constructor(
    private readonly notes: Notes,
    private readonly clients: HistoryField,
    private readonly setting: HistoryField | "auto",
  ) {}

  get current(): HistoryField {
    return this.notes.run.field ?? (this.setting === "auto" ? this.clients : this.setting);
  }

  accepted(): void {
    this.notes.onRun({ field: this.current, fieldSettled: true });
  }

  /** Switches to the other field if that is still worth a try. Otherwise, returns the failure to report. */
  refused(failure: Failure): Failure | undefined {
    const { fieldSettled, fieldRefusal: first } = this.notes.run;
    if (fieldSettled || this.setting !== "auto") return failure;
    // One of the two refusals is only about the field, and there is no telling which.
    if (first) return { ...first, message: `${first.message} (With "${this.current}": ${failure.message})` };
    this.notes.onRun({ field: this.current === "input" ? "messages" : "input", fieldRefusal: failure });
    return undefined;
  }
}
