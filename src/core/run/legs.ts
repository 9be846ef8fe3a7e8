/** What a run needs from its protocol: what to send the upstream, and what the answers mean. */
import type { Failure } from "../errors.ts";
import type { DeltaPattern } from "../log/delta-pattern.ts";
import type { Ending, HeaderMap, LostProtection, SentAs, TurnRecord } from "../log/format.ts";

/**
 * The legs of one run, as one driver sends and reads them. It tells the log all that it reads, since a
 * successor has nothing else. It keeps to itself only what dies with a leg's connection.
 */
export interface Legs {
  /** The body of the next leg. `earlier` is given when the gateway supplies the conversation's history. */
  nextLeg(earlier?: TurnRecord[]): string | Buffer;
  legStarted(): void;
  /** Each `read` method returns a signal if the leg is to be read no further. */
  readFrame(data: string, name: string | undefined): Signal | undefined;
  /** Says what a reply that is not a stream amounts to. Only one that is `whole` goes on to `readWhole`. */
  judgeReply(reply: UpstreamReply): ReplyVerdict;
  readWhole(reply: UpstreamReply): Signal | undefined;
  /** Set once the leg's outcome is known: for how many milliseconds its last events are worth waiting for. */
  readonly lingerFor: number | undefined;
  /** Decides how the leg has ended. After a good ending, it also closes the items that are still open. */
  endLeg(stop: Stop): LegVerdict;
  /** The run ends here with a failure. Closes what is open, and says in what form the client learns of it. */
  cutShort(failure: Failure): Conclusion;

  /** The upstream has answered the leg with a stream, or with a whole response. */
  legAccepted?(): void;
  /** For a line in the stream that is not SSE. Without this method such lines are skipped, as clients skip them. */
  readStrayLine?(line: string): Signal | undefined;
  /** Set while the last frame was a delta, and `readFrame` would only tell the log of another like it. */
  readonly deltas?: DeltaPattern;
  /** Set if the upstream has behaved in a way that leaves the gateway unable to mend a break. */
  readonly unprotected?: LostProtection;
  /** For the next leg, if the usual limit does not suit it. */
  readonly idleLimits?: IdleLimits;

  // A protocol has only the capabilities that its upstream allows.
  readonly continuation?: Continuation;
  readonly mender?: Mender;
  readonly hold?: Hold;
  readonly fallback?: Fallback;
  readonly remote?: Remote;
  readonly conversation?: ConversationTurn;
}

/** The run can go on after an interrupted leg, by sending the upstream the history so far. */
export interface Continuation {
  /** Whether the leg has brought any event but a keep-alive. */
  readonly anyEvent: boolean;
  /** False if no further leg could make the answer whole, given what the client has had. */
  readonly canContinue: boolean;
  /** What the next leg would be to the last one. */
  readonly nextLegIs: SentAs;
  /** Puts the history in order for the leg that follows an interrupted one. */
  prepareNextLeg?(): void;
}

/** What a model's API adds to a `Continuation`, so that its client is never worse off than with no gateway. */
export interface Mender {
  /** Whether the leg has added anything to the answer. */
  readonly showedMore: boolean;
  /** Whether the client sees the answer as it grows. */
  readonly streams: boolean;
  /** The upstream's own error, if that is what the run has been trying to mend. */
  readonly firstError: Failure | undefined;
  /** Whether the leg brings its answer in one piece, and may safely be sent a second time while it is still out. */
  readonly maySendBeside?: boolean;
  /** Whether all that the client has is reasoning, which another attempt would begin again. */
  readonly hasOnlyReasoning?: boolean;
  /** Whether the client, if the upstream falls silent now, is best served by its own time-out. */
  readonly leavesStallToClient?: boolean;
  /** Ends the answer with its last pause, if the client has seen nothing since. The client can then go on by itself. */
  endAtPause?(): Conclusion | undefined;
}

/** The protocol keeps back events that its client cannot use yet, so that they can be done again unseen. */
export interface Hold {
  /** About how much memory the held events take. They are in no log. */
  readonly heldBytes: number;
  /** Releases them, since the replica is short of memory. */
  holdLess(): Signal | undefined;
  /** For clients that do not count the view's heartbeat as life. Called twice in each heartbeat's time. */
  showLife?(): void;
}

/** Another model may stand in for the request's. The run then also retries what it would leave to its client. */
export interface Fallback {
  /** Whether the run has turned to the other model. It never turns back. */
  readonly isTaken: boolean;
  take(): void;
  /** Whether the other model may well accept a request that the first has refused with this. */
  helpsWith(failure: Failure): boolean;
}

/**
 * The upstream keeps the work whatever becomes of the connection, so the run can re-attach to it. The
 * run's only leg is its create, which is never repeated. Later requests count as part of that leg.
 */
export interface Remote {
  /** Whether the upstream has work under way, which must be cancelled if the run ends early. */
  readonly isWorking: boolean;
  /** The upstream's id of the work, and whether the upstream says that it stores the response. */
  readonly response?: { id: string; stored?: boolean };
  /** Whether the upstream has streamed events without showing that it keeps the work. */
  readonly ignoresBackground: boolean;
  /** Whether the upstream last said that the work has not started. */
  readonly isQueued: boolean;
  /** A re-attach or a poll, or a cancel if the run has a pending failure. Returns nothing while the create is due. */
  nextResumeRequest(): ResumeRequest | undefined;
  /** How many milliseconds pass between calls of `peekIfQuiet` while a request is open. */
  readonly peekEvery: number;
  /** A poll beside the open request, in case the work has ended and the stream does not show it. */
  peekIfQuiet(): ResumeRequest | undefined;
  readPeek(reply: UpstreamReply): Signal | undefined;
}

/** The gateway keeps conversations for this protocol, so a run is a turn that can wait, and be steered. */
export interface ConversationTurn {
  /** The turn has been accepted, and its log is still empty. */
  introduce(): void;
  /** The turn has reached the front of its conversation. */
  begin(): void;
  /** Whether a steer may end the leg now: nothing is half-streamed, no call is unsettled, and no ending is near. */
  readonly atBoundary: boolean;
  /** Closes what is open, since a later turn takes over. */
  closeForSteer(): void;
  /** What the turn adds to its conversation. */
  record(): LiveTurn;
}

/** For how many milliseconds an upstream may be silent before its status, and in its body. Zero is for ever. */
export interface IdleLimits {
  status: number;
  body: number;
}

/** A request about work that the upstream keeps. It has no body, and the client's own query goes with it. */
export interface ResumeRequest {
  method: "GET" | "POST";
  path: string;
  query: [string, string][];
}

/** A reply that is not a stream. */
export interface UpstreamReply {
  status: number;
  headers: HeaderMap;
  body: Buffer;
}

/** Why no more of a leg will be read. */
export type Stop =
  | "done"
  | "body_ended"
  | "reset"
  | "silence"
  | "unreadable"
  | "overloaded"
  | "error"
  /** The leg was asked for the rest of a text, and brought something else. */
  | "discarded"
  | `status_${number}`
  | "takeover"
  | "handover";

export type Signal =
  | "done"
  | "unreadable"
  | "discarded"
  /** The run is being steered, and this frame would have begun something new. */
  | "boundary"
  /** The upstream has given the leg up, for a reason that passes. */
  | { lost: Stop; failure: Failure }
  | Failure;

export type ReplyVerdict =
  /** A whole response. If it is `relayable`, the client may get these very bytes. */
  | { is: "whole"; relayable: boolean }
  /** Half of a response. */
  | { is: "torn" }
  /** The upstream did nothing, and is worth asking again. */
  | { is: "busy"; failure: Failure }
  /** The upstream, or a proxy on the way, lost the leg. It may have done some work. */
  | { is: "lost"; failure: Failure }
  | { is: "refused"; failure: Failure }
  /** The request was at fault. `rephrase` returns the failure to report, or nothing if the next leg has another form. */
  | { is: "invalid"; failure: Failure; rephrase(): Failure | undefined }
  /** A success that is no response. If it `wouldMislead`, the client must not get it. */
  | { is: "unusable"; failure: Failure; wouldMislead: boolean };

export type Conclusion = Pick<
  Ending,
  | "incompleteReason"
  | "pausedBy"
  | "awaits"
  | "asWritten"
  | "toldOtherwise"
  | "breaks"
  | "mayRepeat"
  | "relay"
>;

export type LegVerdict =
  | { is: "checkpoint" | "interrupted" }
  /** The work goes on upstream. The next request follows after `pause`; without one, this request showed no sign of life. */
  | { is: "detached"; pause?: number }
  | { is: "completed" | "incomplete"; conclusion: Conclusion }
  | { is: "failed"; failure: Failure };

/** A `TurnRecord` as its run holds it. `input` is the bytes of the request's own list. */
export type LiveTurn = Omit<TurnRecord, "input"> & { input?: Buffer };
