/**
 * A conversation is a line of turns with one head, never a tree. Turns that have not ended wait in
 * its queue in order of acceptance, and the first of them is the one that runs. A turn leaves the
 * queue in the write that ends it, so ending one turn and promoting the next are the same act.
 */
import type { Failure } from "../errors.ts";

export const POLICIES = ["steer", "queue", "reject"] as const;
export type Policy = (typeof POLICIES)[number];

export interface QueuedTurn {
  id: string;
  /** Whether the turns ahead of it must make way. */
  steers: boolean;
}

export interface Conversation {
  /** The turn accepted last. */
  head: string;
  queue: QueuedTurn[];
}

export interface TurnRequest {
  policy: Policy;
  previousId?: string;
  ifLastId?: string;
}

/** Where a turn stands in its conversation. */
export interface Place {
  /** The running turn, if it is another. */
  behind?: string;
  /** How many turns wait after this one. */
  waiting: number;
  steered: boolean;
}

export const PREVIOUS_NOT_FOUND: Failure = {
  code: "previous_response_not_found",
  message: "The previous response is unknown or has expired.",
  param: "previous_response_id",
};

/** Why a turn cannot join, if it cannot. The store accepts it only while the head stays the same. */
export function refuseTurn(
  conversation: Conversation | undefined,
  turn: TurnRequest,
  maxPending: number,
): Failure | undefined {
  const { head, queue = [] } = conversation ?? {};
  if (turn.previousId !== undefined && head === undefined) return PREVIOUS_NOT_FOUND;
  if (turn.ifLastId !== undefined && turn.ifLastId !== head) {
    const message = "Another turn has been accepted since the one that if_last_input_id names.";
    return { code: "last_input_id_precondition_failed", message, param: "if_last_input_id" };
  }
  if (turn.previousId !== undefined && turn.previousId !== head) {
    const message = `A conversation cannot fork. Its newest turn is ${head}.`;
    return { code: "conversation_fork_not_supported", message, param: "previous_response_id" };
  }
  if (queue.length > 0 && turn.policy === "reject") {
    return { code: "conversation_locked", message: "The conversation has a turn in progress." };
  }
  if (queue.length > maxPending) {
    return {
      code: "steering_queue_full",
      message: `${queue.length - 1} turns are already waiting. Try again shortly.`,
    };
  }
  return undefined;
}

export function placeOf(id: string, queue: QueuedTurn[]): Place {
  const position = queue.findIndex((turn) => turn.id === id);
  // For a turn that has ended, those waiting are all but the one that runs now.
  if (position < 0) return { waiting: Math.max(0, queue.length - 1), steered: false };
  const later = queue.slice(position + 1);
  return {
    behind: position > 0 ? queue[0]?.id : undefined,
    waiting: later.length,
    steered: position === 0 && later.some((turn) => turn.steers),
  };
}
