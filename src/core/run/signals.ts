/** All that passes between a run and its driver: what happened, and what is to be done. */
import type { Canceller, Failure } from "../errors.ts";
import type { TurnRecord } from "../log/format.ts";
import type { Place } from "./conversation.ts";
import type { IdleLimits, ResumeRequest, Stop, UpstreamReply } from "./legs.ts";

/** `withdrawn`: the run is only here to be ended, since its client has been answered another way. */
export type Arrival = "created" | "withdrawn" | "takeover" | "handover";

export type Input =
  /** `driverlessSince`: when its last driver was last known to have it. */
  | { is: "arrived"; how: Arrival; place: Place; cancelled: boolean | Canceller; driverlessSince?: number }
  | { is: "placed"; place: Place }
  /** The answer to `prepare`. */
  | { is: "prepared"; replica: string; earlier?: TurnRecord[] }
  /** The leg has its connection, and leaves. */
  | { is: "left" }
  /** The leg never reached the upstream. */
  | { is: "unsent"; failure: Failure }
  /** The upstream did nothing with the leg, and the driver wants to send it again at once. */
  | { is: "taken_back"; why: "lease" | "credential" }
  | { is: "stream"; requestId?: string }
  | { is: "frame"; data: string; name?: string }
  | { is: "stray_line"; line: string }
  | { is: "reply"; reply: UpstreamReply; requestId?: string }
  /** The answer to `peek`. */
  | { is: "peeked"; reply: UpstreamReply }
  /** The leg's connection or body has ended. */
  | { is: "stopped"; how: Stop }
  /** The client has given up waiting, and its retry has joined the run. */
  | { is: "retried" }
  /** The leg takes a large part of the replica's memory. */
  | { is: "heavy" }
  | { is: "failed"; failure: Failure }
  /** The time that `wake` named has come. */
  | { is: "woken" };

export type Effect =
  /** Find out whether the turn has reached the front of its conversation, and remind the one ahead. */
  | { do: "ask_place" }
  /** A leg is due. Fetch the earlier turns if `withHistory`, or hand the run over while nothing is in flight. */
  | { do: "prepare"; withHistory: boolean }
  /** Store all facts so far, then send. `repeatable`: no harm is done if it arrives twice. */
  | { do: "send"; body: string; repeatable: boolean; idleLimits?: IdleLimits }
  /** Send the leg again beside the one that is out. The first to bring a success is the leg's reply. */
  | { do: "send_beside"; body: string; idleLimits?: IdleLimits }
  /** As `send`, for work that the upstream keeps. A `peek` goes beside the request that is open. */
  | { do: "resume"; request: ResumeRequest }
  | { do: "peek"; request: ResumeRequest }
  /** A leg that was given up is aborted, so that it does not work on beside the next. */
  | { do: "close"; how: "abort" | "release" }
  /** Replaces any earlier time. */
  | { do: "wake"; at: number }
  | { do: "end" };
