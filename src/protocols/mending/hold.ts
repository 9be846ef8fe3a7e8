/**
 * Which of a stream's events are kept back from its client, and until when. What a client has not seen can be
 * done again without its knowing, so the gateway keeps back whatever the client could not use yet.
 *
 * Events never change their order, so releasing one releases all that came before it.
 */
import { type Candidate, choiceIn } from "../../core/run/admission.ts";

export const HOLD_LEVELS = ["none", "calls", "thinking", "all"] as const;
export type HoldLevel = (typeof HOLD_LEVELS)[number];

export interface HoldSettings {
  hold: HoldLevel | "auto";
}

/** `wantsLiveCalls` says whether the request shows that its client watches a call's input as it is written. */
export function holdLevelFor(
  candidate: Candidate,
  settings: HoldSettings,
  wantsLiveCalls: boolean,
): HoldLevel {
  const chosen = choiceIn(candidate, "x-throughline-hold", ["auto", ...HOLD_LEVELS]) ?? settings.hold;
  if (chosen !== "auto") return chosen;
  return wantsLiveCalls ? "none" : "calls";
}

/** An event about one item of the answer, which some protocols call a block. */
export interface ItemEvent {
  /** Any value that is the same for all events of the item. */
  item: unknown;
  /** `call` is for the client to run. An item that holds both a server's call and its result is a `result`. */
  of: "text" | "thought" | "call" | "server_call" | "result" | "other";
  /** `words` brings something to read. `closing` is any of the events that close the item, but for the last. */
  is: "opening" | "words" | "detail" | "closing" | "closed";
  /** For the opening of a call. */
  tool?: string;
  /** The same event also says that the answer is over. */
  endsAnswer?: boolean;
}

/** What an event is, as far as holding goes. Each protocol says this of its own events. */
export type Role =
  | ItemEvent
  /** Says nothing of the answer, and never waits: the stream's opening, or an error. */
  | "envelope"
  /** Of no item. It keeps its place among the others. */
  | "aside"
  /** The upstream's word that the answer is over. */
  | "ending"
  /** Not JSON. If the stream ends here, it is half an event. */
  | "unparsed"
  /** Fits nowhere, so the gateway cannot follow the stream. */
  | "odd";

export type Until = "now" | "next_release" | "end";

/** `isShown`: the client has had an earlier event of the same item. */
export function heldUntil(level: HoldLevel, { of, is }: ItemEvent, isShown: boolean): Until {
  if (level === "all" || (of === "call" && level !== "none")) return "end";
  // A client must never be left with an item that is half closed.
  if (is === "closing") return "next_release";
  if (isShown || of === "call" || of === "other") return "now";
  if (of === "server_call" || of === "result")
    return level === "none" || is === "closed" ? "now" : "next_release";
  if (of === "thought" && level === "thinking") return "next_release";
  return is === "words" || (is === "closed" && level === "none") ? "now" : "next_release";
}
