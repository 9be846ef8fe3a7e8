/**
 * Stored format 2: every value that is sealed into a store. Each is JSON, and `store/keyring.ts` has
 * the envelope. Any change but a new optional field, which every reader can do without, or a fact that
 * only a new protocol records, is a new format. `format-1/` turns what the last format stored into these.
 *
 * A run's log holds facts: what the upstream said and what the gateway decided. What a client sees,
 * the history and the response are all derived from them. Fields of the type `Json` are the upstream's
 * own text, which is never parsed and written again.
 */
import type { Canceller, Failure } from "../errors.ts";
import type { JsonObject } from "../json/value.ts";

export const FORMAT = 2;

export type Json = string;
export type HeaderMap = Record<string, string | string[]>;

/** The values that are stored beside a run's log, by the name of their slot. */
export interface Slots {
  header: Header;
  /** This and the credentials are erased when the run ends. */
  request: StoredRequest;
  credential: Credential;
  /** Other credentials that the same user has shown since, the newest first. */
  spares: Credential[];
  summary: Summary;
  /** Stored with the conversation, which may outlive the run. */
  turn: TurnRecord;
  /** Stored apart, for a run that is erased before the retention is over. */
  report: Report;
}

/** What never changes about a run. */
export interface RunSpec {
  id: string;
  createdAt: number;
  /** The names of the run's protocol (`kind`) and view. A view's name fixes its exact frames for ever. */
  kind: string;
  view: string;
  /** What the protocol chose for its legs and its view when it admitted the request. */
  options: JsonObject;
  /** The name under which its upstream is served. The default upstream has none. */
  upstream?: string;
  model: string;
  background: boolean;
  previousId?: string;
  conversation?: string;
  /** Whether the gateway puts the conversation's earlier turns before the input. */
  suppliesHistory: boolean;
  /** With steering off: it follows `previousId` alone, and neither waits for other turns nor holds them up. */
  forks?: true;
  /** Whether another turn was under way when this one was accepted. */
  queued: boolean;
  isSteeredTurn: boolean;
  /** The ids of the turns that were running or waiting when this one was queued. */
  queuedBehind?: string[];
  traceparent?: string;
  /** Its request came through an edge. */
  viaEdge?: true;
  /** Its request asked for a stream. */
  streams?: true;
}

export interface Header {
  spec: RunSpec;
  /** Its upstream's kind and URL. Release 0.1.0 stored none, and did not count API keys as part of the caller. */
  upstream?: string;
  /** Keyed hashes: of the credentials that made the run, and of the user behind them if known. */
  caller: { credentials: string; user?: string };
  /** `store: false`. */
  ephemeral: boolean;
  /** Whether its conversation has a name under which the gateway keeps the history. */
  named: boolean;
  /** Never in a store: the run lives only in its replica. It has no caller, digest or join key, so nothing finds it. */
  unstored?: true;
  /** A hash of the path and the body. */
  digest: string;
  fingerprint?: Fingerprint;
  /** The key under which a retry finds the run. `keyed` means that it comes from an `Idempotency-Key`. */
  join: { key: string; keyed: boolean };
}

/** A whole HTTP reply. The body is base64. */
export interface Relay {
  status: number;
  headers: HeaderMap;
  body: string;
}

/** Each header's name, or `cookie:` and a cookie's, with a hash of its value. */
export type Fingerprint = [name: string, hash: string][];

/** The first leg, less its credential. */
export interface StoredRequest {
  path: string;
  headers: HeaderMap;
  body: string;
}

/** The headers that say who is asking. */
export type Credential = Record<string, string>;

/** What can be known of a run without reading its log. It has none of the run's content. */
export interface Summary {
  status: "queued" | "running" | FinalStatus;
  /** An error code, or why the run is incomplete. */
  reason?: string;
  cause?: Cause;
  awaits?: Awaited;
  endedAt?: number;
  counts: { legs: number; checkpoints: number; interruptions: number; takeovers: number };
  /** Set once the run has ended. Earlier releases stored none. */
  figures?: Figure[];
  /** About how much memory a driver needs for the run. */
  bytes: number;
  /** Set if some writes were lost. The log's last write then holds the whole response. */
  afterGap?: true;
  /** Only once the run has ended: the upstream's ids under which the operator's index has the run. */
  upstreamIds?: string[];
  /** The epoch of the driver that wrote this summary. */
  epoch: number;
}

/** A figure on the operator page that counts runs. `account.ts` decides which of them count a run. */
export type Figure =
  "protected" | "failed" | "refused" | "rescued" | `rescued:${Rescue}` | `unprotected:${LostProtection}`;

export type Rescue =
  "fallback" | "seam" | "continuation" | "new_attempt" | "reattach" | "pause" | "checkpoint" | "takeover";

/** Why a break could not have been mended, though the request became a run. */
export type LostProtection = "relayed" | "background_ignored";

/** What an operator may know of a failure, or of a pause that was left to the client. */
export interface Cause {
  upstreamStatus?: number;
  upstreamCode?: string;
  cancelledBy?: Canceller;
  /** The run was refused before any work was done. */
  refused?: true;
  mayRepeat?: true;
  breaks?: true;
  pausedBy?: PauseCause["code"];
}

/** Why a pause was left to the client: the limit on pauses, a leg that could not be sent back, or a failed follow-up. */
export interface PauseCause extends Pick<Failure, "upstreamStatus" | "upstreamCode"> {
  code: Failure["code"] | "max_pauses" | "not_continuable";
}

/** Another turn of a run's conversation. `is` says what that turn is to the run. */
export interface OtherTurn {
  id: string;
  is: "waited_for" | "steered" | "steered_by" | "followed_by";
}

/** All that an operator may know of a run. It has none of the run's content. */
export interface Report
  extends Pick<RunSpec, "id" | "createdAt" | "kind" | "upstream" | "background">,
    Pick<Summary, "status" | "reason" | "cause" | "awaits" | "endedAt" | "counts" | "figures"> {
  endpoint: string;
  replica: string;
  legs: Leg[];
  marks: Mark[];
  spans: Span[];
  /** The run's view, which names its protocol. */
  view?: string;
  turns?: OtherTurn[];
}

/**
 * A stretch of a run's time. `work`: a request was with the upstream. `wait`: none was. `gap`: the run
 * had no driver. `unknown`: its driver died at some point in it, and the log does not say when.
 */
export interface Span {
  is: "work" | "wait" | "gap" | "unknown";
  from: number;
  to?: number;
  leg?: number;
  replica?: string;
  /** How work ended, what a wait was for, or what ended a gap. */
  why?: string;
}

/** A time in which a run's next request was due, but could not leave until the run had this. */
export interface Delay {
  why: "store" | "client" | "credential" | "connection";
  from: number;
  to: number;
}

/** What one turn adds to its conversation. */
export interface TurnRecord {
  input: Json[];
  output: Json[];
  /** Calls left without an output. The next turn may bring it: the client may have run the tool. */
  unsettled: string[];
}

/**
 * An entry of the log: the facts of its own write, after those of any writes that it replaces.
 * Facts are stored as they stand, but for the two savings in `packing.ts`.
 */
export type Entry = StoredFact[][];

export type StoredFact = Exclude<Fact, Delta> | Deltas;

/** Deltas in a row that differ only in their values. Without `like`, they are like the delta before. */
export interface Deltas {
  type: "deltas";
  like?: Omit<Delta, "type" | "values">;
  /** All first values end to end, and then any second ones. */
  texts: string[];
  /** Those of the first delta's values, then of the next one's, and so on. */
  lengths: number[];
}

export type Fact = RunFact | OutputFact | ResponseFact;

// What the run did.

export type RunFact =
  /** The turn has reached the front of its conversation. */
  | { type: "run_began" }
  /** The client's stream has begun, so a failure is told in events. `waiting` turns are behind this one. */
  | { type: "stream_opened"; waiting: number }
  /** The upstream may have done something that a second request would do again. */
  | { type: "work_begun" }
  /** A request is about to leave. One that was refused and goes again is still the same leg. */
  | { type: "leg_started"; at: number; replica: string; reattaches?: true }
  | {
      type: "leg_noted";
      notes: Omit<Leg, "number" | "startedAt" | "replica" | "endedAt" | "end">;
      delay?: Delay;
    }
  | { type: "checkpoint_reached"; text: Json }
  | { type: "leg_ended"; at: number; end: LegEnd }
  /** No request is in flight, and none may leave before `until`. */
  | { type: "resting"; until: number; stalls: number; retry?: Retry }
  | ({ type: "marked" } & Mark)
  /** The turn that was steering this one is gone. */
  | { type: "steer_lifted" }
  /** What the protocol has learnt and a successor must know, for the whole run or for this leg. */
  | { type: "noted"; scope: "run" | "leg"; notes: JsonObject; urgent?: true }
  /** A pending failure: the run will end with it, once the upstream has been told to stop. */
  | { type: "run_doomed"; failure: Failure }
  | { type: "run_ended"; ending: Ending };

export type LegEnd = "checkpoint" | "interrupted" | "ended";

export interface Leg {
  number: number;
  startedAt: number;
  replica: string;
  requestId?: string;
  /** Whether it took a large part of its replica's memory. */
  heavy?: true;
  /** How often the run re-attached to the leg's work, or polled it. */
  reattaches?: number;
  /** The vendor's id of the leg's response or message. */
  responseId?: string;
  /** The model that was asked, if it is a fallback. */
  model?: string;
  /** What the leg reported, as far as it came. Missing if it reported nothing. */
  tokens?: Tokens;
  /** Missing for a run's first leg. */
  sentAs?: SentAs;
  /** The leg broke while it held events, and the next leg was sent without showing them to the client. */
  droppedHeld?: true;
  /** The leg ended in a model's pause. */
  paused?: true;
  /** The upstream's stream broke or stalled, and the run went back to the work that the upstream had kept. */
  lostStream?: true;
  endedAt?: number;
  end?: LegEnd;
}

/** `input` includes the tokens that were read from a cache or written to it. */
export interface Tokens {
  input: number;
  output: number;
}

/**
 * `again`: the same request as the leg before. `continued`: it goes on from a checkpoint, a pause or a result.
 * `seam`: it asks in words for the rest of a text. `prefix`: the server continues that text by itself.
 */
export type SentAs = "again" | "continued" | "seam" | "prefix";

/** What the client must bring in its next request: an approval, or the result of one of its own tools. */
export type Awaited = "approval" | "tool";

export interface Mark {
  at: number;
  kind: "checkpoint" | "retry" | "interruption" | "takeover" | "handover" | "steer" | "ending";
  /** A word of the gateway's own, or an HTTP status. */
  detail?: string;
  /** For a takeover or a handover: when the last driver was last known to have the run. */
  since?: number;
  /** For a steer: the id of the turn that steers. */
  by?: string;
  /** For a retry: the request that failed was a re-attach. */
  ofReattach?: true;
}

/** An outage that a leg is waiting out. */
export interface Retry {
  since: number;
  refusals: number;
}

export type FinalStatus = "completed" | "incomplete" | "failed" | "cancelled";

export interface Ending {
  at: number;
  status: FinalStatus;
  failure?: Failure;
  incompleteReason?: string;
  pausedBy?: PauseCause;
  /** Set if the answer ends in a request for approval, or in a call of the client's own tools. */
  awaits?: Awaited;
  unprotected?: LostProtection;
  /** False if the client's stream never began, so that a failure can still be an HTTP status. */
  opened: boolean;
  /** False if the upstream cannot have done anything, so that the client may safely try again. */
  worked: boolean;
  waiting: number;
  /** The ids of those turns. */
  waitingTurns?: string[];
  /** The last `response_closed` closed the run's only response, and is the upstream's own answer. */
  asWritten?: boolean;
  /** The client has had the ending already, in an event of the upstream's that was relayed. */
  toldOtherwise?: boolean;
  /** The client learns of the failure by a broken connection, as it would have with no gateway. */
  breaks?: true;
  /** The failure is transient and had no side effects, so even a retry with the same key makes a new run. */
  mayRepeat?: true;
  /** The upstream's own reply, for a client that has had nothing yet. */
  relay?: Relay;
  /** The whole response, where the facts before this one do not add up to it. */
  response?: Json;
  /** Facts before this one were lost, so the log cannot be streamed past them. */
  afterGap?: true;
}

// The answer. `item` is an item's place in the run, from 0, and its only identity.

export type OutputFact =
  | ItemOpened
  | ItemAnnounced
  | Delta
  | Detail
  | ItemFinished
  | ItemCut
  | ItemsRevised
  /** The items from this place on are void, finished or not. No client has seen them. */
  | { type: "items_withdrawn"; from: number }
  | Call
  /** Part of the history that no client sees, such as a checkpoint's answer. It follows the items so far. */
  | { type: "aside"; text: Json };

export interface ItemOpened {
  type: "item_opened";
  item: number;
  itemType: string;
  /** The upstream's id for the item, which may not be unique. */
  id?: string;
  /** Whether the upstream's events about the item carry its index. */
  indexed?: true;
  /** Fields that a view must add to any event that it makes up about the item. */
  fields?: JsonObject;
  /** The id that a client of format 1 already has for it. */
  knownAs?: string;
}

/** Here and below, `event` has the item's index in the run, and `0` as a placeholder for the item's JSON. */
export interface ItemAnnounced {
  type: "item_announced";
  item: number;
  text: Json;
  event: Json;
  /** What its first part starts with, escaped as in JSON. */
  start?: string;
}

export interface Delta {
  type: "delta";
  item: number;
  part: number;
  /** The text, and any other string that varies, escaped as in JSON. */
  values: string[];
  /** Its event, with blanks for the values. Without one, the text came in some other way. */
  form?: string;
  /** Set if the text is no part of the item's own, as with a summary of reasoning. */
  apart?: true;
}

/** Any other event of the protocol that may be about an item. */
export interface Detail {
  type: "detail";
  item?: number;
  part: number;
  event: Json;
  /** The stage that the part has reached with this event. */
  stage?: Stage;
}

export type Stage = "added" | "text_done" | "done";

export interface ItemFinished {
  type: "item_finished";
  item: number;
  text: Json;
  /**
   * How the gateway knows that the item is complete: from its own `event`, from a response object that lists
   * it (`recap`, or `answer` if that object is the run's whole answer), or because the leg ended well
   * (`leg_end`). `gateway` is for an item that the gateway made or closed.
   */
  by: "event" | "recap" | "answer" | "leg_end" | "gateway";
  event?: Json;
}

export interface ItemCut {
  type: "item_cut";
  item: number;
  /**
   * `keep`: it stays in the response. `discard`: other text will follow. `merge`: it was a piece of the
   * item that is finished next. `break`: it is empty, and only parts two messages.
   */
  fate: "keep" | "discard" | "merge" | "break";
}

/** The upstream's final version of finished items: each one's text, and the index to which it moves. */
export interface ItemsRevised {
  type: "items_revised";
  versions: { item: number; place: number; text: Json }[];
}

/** `settled`: the agent has moved on. `answered`: its output has come. */
export interface Call {
  type: "call";
  id: string;
  is: "made" | "asked" | "approved" | "settled" | "answered";
  /** The round in which the call was made, as the protocol counts rounds. */
  round?: number;
}

// The response as a whole.

export type ResponseFact =
  /** Those of the request's fields that its response repeats. The request itself is erased at the end. */
  | { type: "request_noted"; fields: Json }
  /** `first`: the event opens the run's first response, and would make a client drop no earlier output. */
  | { type: "response_opened"; event: Json; first: boolean }
  /**
   * `event` is stored with an empty output. If that output may be the run's answer, `output` has it, with an
   * index in place of each finished item.
   */
  | { type: "response_closed"; event: Json; output?: (number | Json)[] }
  | { type: "usage"; usage: JsonObject }
  /** A field that came on an event, and belongs at the top of the response, or to this leg's entry in it. */
  | { type: "field"; of: "response" | "leg"; name: string; text: Json }
  /** `count` of the upstream's sequence numbers have no event in the client's stream. */
  | { type: "numbers_skipped"; count: number }
  /** The upstream writes `event:` lines. */
  | { type: "frames_named" }
  /** A frame that the protocol passes on without reading it. `data` need not be JSON. */
  | { type: "opaque"; data: string; name?: string }
  /** What a client has had of a run that began in format 1. The facts before this one give it no frames. */
  | { type: "carried_over"; cursor: number; requests: number; ids: string[]; openings: string[] };
