/** What a kind of upstream is: all that a run needs to know of a protocol. */
import type { Failure } from "../errors.ts";
import type { DeltaPattern } from "../log/delta-pattern.ts";
import type { Ending, HeaderMap, Json, RunSpec, TurnRecord } from "../log/format.ts";
import type { RunLog } from "../log/recorder.ts";
import type { Admission, AdmissionSettings, Candidate } from "./admission.ts";

/** The largest request that can become a run, and the largest follow-up. */
export interface Sizes {
  maxBodyBytes: number;
  maxHistoryBytes: number;
}

export interface Kind<Settings> {
  /** The vendor's own hosts, which need no setting to name their kind. */
  hosts?: RegExp;
  /** Those of them that an earlier release took for the default kind's. */
  laterHosts?: RegExp;
  /** Whether it is a model's API. Its clients are served well enough with no gateway, so they must never get less. */
  isModelApi: boolean;
  /** Unless the settings give others. */
  sizes: Sizes;
  /** Whether a POST's body must be read to tell. All others are passed through as they arrive. */
  mayBecomeRun(path: string, settings: Settings): boolean;
  /** Nothing means that the request is passed through. */
  admit(candidate: Candidate, settings: Settings & AdmissionSettings): Admission | undefined;
  /** `firstLeg` is the body that `admit` gave. The log may already hold what an earlier driver read. */
  start(spec: RunSpec, firstLeg: string, log: RunLog, settings: Settings): Protocol;
  /** The items that a run was given, from its first leg or from its turn, if its protocol has such. */
  inputOf?(spec: RunSpec, own: string | TurnRecord, earlier: TurnRecord[]): Json[];
  /** The response that a path names, if the upstream stores responses under ids of its own. */
  responseIdIn?(path: string): string | undefined;
  requestIdIn(headers: HeaderMap): string | undefined;
  refusesCredential(reply: UpstreamReply): boolean;
  /** The gateway's own errors, in the shape that the kind's clients read. */
  errorBody(failure: Failure): object;
}

/**
 * One driver's talk with the upstream about one run. It tells the log what it reads, and keeps to
 * itself only what dies with the leg's connection.
 */
export interface Protocol {
  /** The run's log is still empty. */
  introduce(): void;
  /** The turn has reached the front of its conversation. */
  begin(): void;
  /** The next leg's body. `earlier` is given when the gateway supplies the conversation's history. */
  nextLeg(earlier: TurnRecord[] | undefined): string;
  legStarted(): void;
  /** The upstream has answered with a stream, or with a whole response. */
  legAccepted(): void;

  /** Each returns why the leg can be read no further, if it cannot. */
  readFrame(data: string, name: string | undefined): Signal | undefined;
  readStrayLine(line: string): Signal | undefined;
  readWhole(reply: UpstreamReply): Signal | undefined;
  /** Set while the last frame was a delta, and `readFrame` would do nothing with another like it but tell it. */
  readonly deltas?: DeltaPattern;
  judgeReply(reply: UpstreamReply): ReplyVerdict;
  /** The upstream called the leg invalid. Returns the failure to report, unless another form is worth a try. */
  rephrase(failure: Failure): Failure | undefined;

  readonly leg: LegStanding;
  /** Decides how the leg has ended, and closes what a good end closes. */
  endLeg(stop: Stop): LegVerdict;
  /** Readies the run to go on after an interrupted leg. */
  mend(): void;
  /** Closes all that is open, since the run ends here, and says in what form the client learns why. */
  cutShort(why: "steered" | Failure): Conclusion;
  /** What the run leaves to its conversation. */
  turn(): TurnRecord;
  readonly remote?: Remote;
  readonly mender?: Mender;
  /** For the next leg, if the usual limit does not suit it. */
  readonly idleLimits?: IdleLimits;
}

/** For how many milliseconds an upstream may be silent before its status, and in its body. Zero is for ever. */
export interface IdleLimits {
  status: number;
  body: number;
}

/** A model API that keeps nothing, so that only a new attempt can make up for a broken leg. */
export interface Mender {
  /** Whether the leg has added anything to the answer. */
  readonly showedMore: boolean;
  /** Whether its client sees the answer as it grows. */
  readonly streams: boolean;
  /** The upstream's own error, if that is what the run has been trying to mend. */
  readonly firstError: Failure | undefined;
  /** Whether the leg brings its answer in one piece, and may safely be sent a second time while it is still out. */
  readonly maySendBeside: boolean;
  /** Ends the answer with its last pause, if the client has seen nothing since. It can then go on by itself. */
  endAtPause(): Conclusion | undefined;
}

/**
 * An upstream that keeps the work whatever becomes of the connection. The run's one leg is its create,
 * which is never repeated. Every later request is a visit, and part of the same leg.
 */
export interface Remote {
  /** Whether it has work that can be visited, and that must be cancelled if the run fails. */
  readonly isWorking: boolean;
  /** The upstream's id of the work, and whether the upstream says that it stores the response. */
  readonly response?: { id: string; stored?: boolean };
  /** Whether it has streamed, and has not shown that it keeps the work. */
  readonly ignoresBackground: boolean;
  /** Whether the upstream's last word is that the work has not started. */
  readonly isQueued?: boolean;
  /** For a doomed run, its cancellation. Nothing means that the create is due. */
  nextResumeRequest(): ResumeRequest | undefined;
  /** How often `peekIfQuiet` is asked while a request is open. */
  readonly patience: number;
  /** A request beside that one, in case the work has ended and the stream does not show it. */
  peekIfQuiet(): ResumeRequest | undefined;
  readPeek(reply: UpstreamReply): Signal | undefined;
}

/** A request with no body. The client's own query goes with it. */
export interface ResumeRequest {
  method: "GET" | "POST";
  path: string;
  query: [string, string][];
}

/** An upstream reply that is not a stream. */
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
  /** It was asked for the rest of a text, and brought something else. */
  | "discarded"
  | `status_${number}`
  | "takeover"
  | "handover";

/**
 * `boundary`: the run is being steered, and this frame would have begun something new.
 * `lost`: the upstream has given the leg up, for a reason that passes.
 */
export type Signal =
  "done" | "unreadable" | "discarded" | "boundary" | { lost: Stop; failure: Failure } | Failure;

/**
 * `busy`: nothing was done, and it is worth asking again. `lost`: a proxy on the way lost the leg.
 * `invalid`: the request was at fault. `unusable`: a success that is no response. `torn`: half of one.
 */
export type ReplyVerdict =
  | { is: "whole"; relayable: boolean }
  | { is: "torn" }
  | { is: "busy" | "lost" | "invalid" | "refused"; failure: Failure }
  | { is: "unusable"; failure: Failure; wouldMislead: boolean };

export type Conclusion = Pick<
  Ending,
  "incompleteReason" | "asWritten" | "toldOtherwise" | "breaks" | "mayRepeat" | "relay"
>;

export type LegVerdict =
  | { is: "checkpoint" | "interrupted" }
  /** The work goes on upstream. Without a `pause` before the next visit, this one showed no sign of life. */
  | { is: "detached"; pause?: number }
  | { is: "completed" | "incomplete"; conclusion: Conclusion }
  | { is: "failed"; failure: Failure };

export interface LegStanding {
  /** Whether it has brought any event but a keep-alive. */
  readonly anyEvent: boolean;
  /** Set once its outcome is known: for how long it is worth reading on for its last words. */
  readonly lingerFor: number | undefined;
  /** Nothing is half-streamed, no call is unsettled, and it is not about to end by itself. */
  readonly atBoundary: boolean;
  /** Whether the client has had part of an answer in a format in which the gateway cannot call it void. */
  readonly unmendable: boolean;
}
