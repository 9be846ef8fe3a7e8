/** How a run ended for its client. The status alone does not say: a `completed` run may have reached nobody. */

export type Outcome =
  | "answered"
  | "awaits_approval"
  | "awaits_tool"
  /** The client got the upstream's pause, and must go on by itself. */
  | "paused"
  /** The upstream stopped early, as at a token limit. */
  | "cut_short"
  /** There is an answer, but no client was sent its ending. */
  | "undelivered"
  /** There is an answer, and the store does not say whether a client was sent its ending. */
  | "unconfirmed"
  | "steered"
  | "cancelled"
  /** The run failed before any work. */
  | "refused"
  /** The run failed, and the client's connection was broken on purpose. */
  | "broken"
  | "error";

/** Neither field is stored. They are worked out when a run is read, since delivery comes after its ending. */
export interface ClientEnding {
  /** Missing while the run is live. */
  outcome?: Outcome;
  /** Who ended the connection, if the run lost its client and no other came for it. */
  lostBy?: "client" | "gateway";
}
