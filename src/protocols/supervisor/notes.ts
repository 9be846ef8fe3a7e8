/** What this protocol keeps in a run's log besides the items. The names are stored, so they cannot change. */
import type { Failure } from "../../core/errors.ts";
import { ProtocolNotes } from "../../core/log/notes.ts";
import type { HistoryField } from "./options.ts";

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
  /** What the leg did last: finished a message, sent a terminal event, or other work. */
  last?: "message" | "terminal" | "other" | null;
  /** Whether the upstream called the response incomplete. */
  incomplete?: boolean;
  /** Whether the leg has brought an answer in another format, while the run has had no Responses event. */
  foreign?: boolean;
};

export class Notes extends ProtocolNotes<RunNotes, LegNotes> {}
