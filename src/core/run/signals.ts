/** All that passes between a run and its driver: what happened, and what is to be done. */
import type { Canceller, Failure } from "../errors.ts";
import type { Delay, TurnRecord } from "../log/format.ts";
import type { Place } from "./conversation.ts";
import type { IdleLimits, ResumeRequest, Stop, UpstreamReply } from "./legs.ts";

/** How a run came to its driver. A `withdrawn` run is only to be ended, since its client was served otherwise. */
export type Arrival = "created" | "withdrawn" | "takeover" | "handover";

export type Input =
  /** `driverlessSince` is when the previous driver was last known to have the run. */
  | { is: "arrived"; how: Arrival; place: Place; cancelled: boolean | Canceller; driverlessSince?: number }
  | { is: "placed"; place: Place }
  /** The answer to `prepare`. */
  | { is: "prepared"; replica: string; earlier?: TurnRecord[] }
  /** The next request cannot leave until the driver has this. It is said at each stage, however short. */
  | { is: "waiting"; for: Delay["why"] }
  /** The leg has a connection, and is being sent. */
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
  /** The replica has no memory left for the events that the run holds. */
  | { is: "short_of_memory" }
  | { is: "failed"; failure: Failure }
  /** The time set by the `wake` effect has come. */
  | { is: "woken" };

export type Effect =
  /** Find out whether the turn is now first in its conversation, and poke the turn ahead of it. */
  | { do: "ask_place" }
  /** A leg is due. Fetch the earlier turns if `withHistory`, or hand the run over while nothing is in flight. */
  | { do: "prepare"; withHistory: boolean }
  /** Store all facts so far, then send. `repeatable`: no harm is done if it arrives twice. */
  | { do: "send"; body: string | Buffer; repeatable: boolean; idleLimits?: IdleLimits }
  /** Send a second copy of the leg while the first is in flight. The first copy to succeed is the leg's reply. */
  | { do: "send_beside"; body: string | Buffer; idleLimits?: IdleLimits }
  /** Re-attach to work that the upstream keeps. A `peek` polls it while another request stays open. */
  | { do: "resume"; request: ResumeRequest }
  | { do: "peek"; request: ResumeRequest }
  /** A leg that was given up is aborted, so that the upstream does not work on two at once. */
  | { do: "close"; how: "abort" | "release" }
  /** Send `woken` at this time, in place of any time set before. */
  | { do: "wake"; at: number }
  | { do: "end" };
