/** The settings that this protocol reads, and the options that it stores with each run. */

export type HistoryField = "input" | "messages";
export type Dialect = "upstream" | "openai";

export const TOOLS = ["calls", "hosted", "hidden"] as const;
export type Tools = (typeof TOOLS)[number];

/** How a run is shown to its client, besides the dialect. */
export type Presentation = {
  /** The agent's own calls: as it sent them, as `mcp_call` items, or not at all. */
  tools?: Tools;
  /** The functions that the request declares. A call to one of them is the client's to run. */
  clientTools?: string[];
  /** Whether each item has an id of the gateway's, by which the client can send it back. */
  ownIds?: boolean;
  /** Whether an unknown `usage` is left out, where the schema has `null`. */
  omitsUsage?: boolean;
  /** The approval requests that the request answers, each with the id that the client knows it by. */
  approvals?: { callId: string; id: string; name?: string; arguments?: string; serverLabel?: string }[];
};

export interface Settings {
  dialect: Dialect | "auto";
  tools: Tools | "auto";
  followUpField: HistoryField | "auto";
  maxHistoryBytes: number;
}

/** What this protocol stores in a run's spec. */
export type Options = Presentation & {
  /** The field in which the client sent its history. */
  field: HistoryField;
  /** Whether the client gets every event of the upstream's, and not only what the gateway makes of them. */
  relaysAll: boolean;
};
