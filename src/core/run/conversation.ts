/**
 * A conversation is a line of turns with one head. Turns that have not ended wait in
 * its queue in order of acceptance, and the first of them is the one that runs. A turn leaves the
 * queue in the write that ends it, so ending one turn and promoting the next are the same act.
 *
 * With steering off, a turn forks: it follows the turn that it names, wherever that stands, and runs
 * at once. It is in the queue only so that the conversation does not expire under it.
 *
 * This is all of its policy. Each change is a `Revision`, which a store makes only if the conversation
 * is still as it was seen.
 */
import type { Failure } from "../errors.ts";
import { wasRefused } from "../log/account.ts";
import type { Ending, RunSpec } from "../log/format.ts";

export const POLICIES = ["steer", "queue", "reject"] as const;
export type Policy = (typeof POLICIES)[number];

export interface QueuedTurn {
  id: string;
  /** Whether the turns ahead of it must make way. */
  steers: boolean;
  forks?: true;
}

export interface Conversation {
  /** The turn accepted last. */
  head: string;
  queue: QueuedTurn[];
  /** Each turn takes the next slot, from 1. A store keeps the slots from `first` to `last`, and no others. */
  first: number;
  last: number;
}

/** A turn's id, and once it has ended its sealed record. An empty record adds nothing to the history. */
export interface Slot {
  id: string;
  record?: Buffer;
  /** The slot of the turn that it follows, if that is not simply the one before. */
  parent?: number;
}

/** Where a turn was put when it was accepted. */
export interface QueuePosition {
  slot: number;
  previousHead?: string;
}

export interface Revision {
  from: Conversation | undefined;
  /** `undefined` erases the conversation. */
  to: Conversation | undefined;
  write?: Slot & { slot: number };
  /** Milliseconds. Without it, the expiry stays as it is. */
  expiry?: "never" | { after: number } | { atMost: number };
}

/** What an ending turn leaves. */
export interface TurnResult {
  /**
   * `replace`: the turn holds the whole history, so earlier ones can go. `withdraw`: if it is still
   * the head, the conversation becomes what it was before; otherwise as `append`.
   */
  history: "append" | "replace" | "withdraw";
  /** Without one, the turn counts as missing. */
  record?: Buffer;
  /** How long the conversation is kept, if this leaves it idle. */
  keepFor: number;
}

export interface TurnRequest {
  policy: Policy | "fork";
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
  /** For operators: the ids of the turns that wait after this one, and of the first of them that steers. */
  waitingTurns?: string[];
  steeredBy?: string;
}

export const PREVIOUS_NOT_FOUND: Failure = {
  code: "previous_response_not_found",
  message: "The previous response is unknown or has expired.",
  param: "previous_response_id",
};

const PREVIOUS_RUNS: Failure = {
  code: "conversation_locked",
  message: "The previous response has not ended. Wait for it, cancel it, or send x-throughline-steering.",
  param: "previous_response_id",
};

/** Why a turn cannot join, if it cannot. */
export function refuseTurn(
  conversation: Conversation | undefined,
  turn: TurnRequest,
  maxPending: number,
): Failure | undefined {
  const { head, queue = [] } = conversation ?? {};
  if (turn.previousId !== undefined && head === undefined) return PREVIOUS_NOT_FOUND;
  if (turn.policy === "fork")
    return queue.some(({ id }) => id === turn.previousId) ? PREVIOUS_RUNS : undefined;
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

export function placeOf(id: string, conversation: Conversation | undefined): Place {
  const queue = conversation?.queue.filter((turn) => !turn.forks || turn.id === id) ?? [];
  const position = queue.findIndex((turn) => turn.id === id);
  // For a turn that has ended, those waiting are all but the one that runs now.
  if (position < 0) return { waiting: Math.max(0, queue.length - 1), steered: false };
  const later = queue.slice(position + 1);
  return {
    behind: position > 0 && !queue[position]?.forks ? queue[0]?.id : undefined,
    waiting: later.length,
    steered: position === 0 && later.some((turn) => turn.steers),
    waitingTurns: later.length > 0 && !queue[position]?.forks ? later.map((turn) => turn.id) : undefined,
    steeredBy: later.find((turn) => turn.steers)?.id,
  };
}

/** The ids of the turns that a new turn must wait for, if any. */
export function turnsAheadOf(turn: QueuedTurn, conversation: Conversation | undefined): string[] | undefined {
  const ahead = turn.forks ? [] : (conversation?.queue.filter(({ forks }) => !forks) ?? []);
  return ahead.length > 0 ? ahead.map(({ id }) => id) : undefined;
}

export function accepting(
  from: Conversation | undefined,
  turn: QueuedTurn,
  parent?: number,
): Revision & { to: Conversation } {
  const { queue = [], first = 1, last = 0 } = from ?? {};
  const to = { head: turn.id, queue: [...queue, turn], first, last: last + 1 };
  return { from, to, write: { slot: to.last, id: turn.id, parent }, expiry: "never" };
}

/** What becomes of a turn's input and output. `nothing` is an `append` of an empty record. */
export function fateOf(
  { suppliesHistory }: RunSpec,
  ending: Ending,
  run: { began: boolean; unacceptable: boolean },
): TurnResult["history"] | "nothing" {
  // The client of a refused turn will send it again, and must find the conversation as it was.
  if (wasRefused(ending)) return "withdraw";
  // An input that the upstream cannot take would make every later turn fail as well.
  if (run.unacceptable || (!run.began && (ending.status === "cancelled" || !suppliesHistory)))
    return "nothing";
  // A turn that brought its whole history makes earlier records redundant. Keeping them would be quadratic.
  return suppliesHistory ? "append" : "replace";
}

/** Takes an ending turn out of the queue. Returns nothing if it is not there, as when the store lost it. */
export function leaving(
  from: Conversation | undefined,
  id: string,
  { slot, previousHead }: QueuePosition,
  { history, record, keepFor }: TurnResult,
): Revision | undefined {
  if (!from?.queue.some((turn) => turn.id === id)) return undefined;
  const queue = from.queue.filter((turn) => turn.id !== id);
  const expiry = queue.length === 0 ? { after: keepFor } : undefined;
  if (history === "withdraw" && from.head === id) {
    return {
      from,
      to: previousHead ? { ...from, queue, head: previousHead, last: slot - 1 } : undefined,
      expiry,
    };
  }
  const first = history === "replace" ? slot : from.first;
  return { from, to: { ...from, queue, first }, write: { slot, id, record }, expiry };
}

/** Deleting the newest turn of an idle conversation erases it all. Any other turn with content leaves a gap. */
export function deleting(
  from: Conversation | undefined,
  id: string,
  slot: number,
  stored: Slot | undefined,
): Revision | undefined {
  if (isIdleAfter(from, id) && stored?.parent === undefined) return { from, to: undefined };
  return stored?.id === id && stored.record?.length ? { from, to: from, write: { slot, id } } : undefined;
}

/** A conversation that has no name is kept no longer than its newest turn. */
export function expiringWith(
  from: Conversation | undefined,
  id: string,
  atMost: number,
): Revision | undefined {
  return isIdleAfter(from, id) ? { from, to: from, expiry: { atMost } } : undefined;
}

/** The turns that make a turn's history. If one is missing this returns nothing, never a shorter history. */
export function historyIn(slots: Slot[], id: string): Required<Slot>[] | undefined {
  const earlier = slots.slice(0, -1);
  const isWhole =
    slots.at(-1)?.id === id &&
    slots[0]?.parent === undefined &&
    earlier.every(({ record }) => record !== undefined);
  return isWhole ? (earlier as Required<Slot>[]).filter(({ record }) => record.length > 0) : undefined;
}

function isIdleAfter(conversation: Conversation | undefined, id: string): boolean {
  return conversation?.head === id && conversation.queue.length === 0;
}
