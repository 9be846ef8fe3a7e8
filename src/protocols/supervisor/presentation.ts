/** How a client of the Responses API is shown a run, besides its dialect. A kind stores it in the run's options. */

export const TOOLS = ["calls", "hosted", "hidden"] as const;
export type Tools = (typeof TOOLS)[number];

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
