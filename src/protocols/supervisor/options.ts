import type { Presentation, Tools } from "./presentation.ts";
import type { HistoryField } from "./request.ts";

export type Dialect = "upstream" | "openai";

/** The settings that this kind reads. */
export interface Settings {
  dialect: Dialect | "auto";
  tools: Tools | "auto";
  followUpField: HistoryField | "auto";
  maxHistoryBytes: number;
}

/** What it stores in a run's spec. */
export type Options = Presentation & {
  /** The field in which the client sent its history. */
  field: HistoryField;
  /** Whether the client gets every event of the upstream's, and not only what the gateway makes of them. */
  relaysAll: boolean;
};
