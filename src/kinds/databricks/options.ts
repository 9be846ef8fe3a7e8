import type { HistoryField } from "./request.ts";

/** The settings that this kind reads. */
export interface Settings {
  endpoints: string[];
  dialect: "upstream" | "openai";
  followUpField: HistoryField | "auto";
}

/** What it stores in a run's spec. */
export type Options = {
  /** The field in which the client sent its history. */
  field: HistoryField;
  /** Whether the client gets every event of the upstream's, and not only what the gateway makes of them. */
  relaysAll: boolean;
};
