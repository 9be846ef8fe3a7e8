/** What this kind has learnt and a successor must know. The names are stored, so none may change its meaning. */
import type { Failure } from "../../errors.ts";
import type { JsonObject } from "../../json/value.ts";
import type { RunLog } from "../../log/recorder.ts";
import type { HistoryField } from "./request.ts";

export type RunNotes = {
  sendsDone?: boolean;
  speaksResponses?: boolean;
  namesFrames?: boolean;
  highestStep?: number;
  /** Whether a paragraph break must come before the next message. */
  breakDue?: boolean;
  /** The field that follow-ups use, whether one has been accepted, and why the other field was not. */
  field?: HistoryField;
  fieldSettled?: boolean;
  fieldRefusal?: Failure;
};

/** A successor must judge the leg from these and the state alone. */
export type LegNotes = {
  /** The last event that said anything about the work was this. */
  last?: "message" | "terminal" | "other" | null;
  /** Whether the upstream called the response incomplete. */
  incomplete?: boolean;
  /** Whether it has brought an answer in another format, and the run has had no Responses event. */
  foreign?: boolean;
};

export class Notes {
  constructor(private readonly log: RunLog) {}

  get run(): Readonly<RunNotes> {
    return this.log.state.notes;
  }

  get leg(): Readonly<LegNotes> {
    return this.log.state.leg.notes;
  }

  onRun(notes: RunNotes): void {
    this.note("run", notes);
  }

  onLeg(notes: LegNotes): void {
    this.note("leg", notes);
  }

  private note(scope: "run" | "leg", notes: JsonObject): void {
    const known: JsonObject = this[scope];
    const isNews = ([name, value]: [string, unknown]) => (known[name] ?? false) !== (value ?? false);
    if (Object.entries(notes).some(isNews)) this.log.tell({ type: "noted", scope, notes });
  }
}
