/** What a run is given at its start, and what it leaves at its end. */
import type { Failure } from "../errors.ts";
import type { FinalStatus, Identity } from "../responses/lifecycle.ts";
import type { HistoryField } from "../supervisor/request.ts";

export type HeaderMap = Record<string, string | string[]>;

export interface RunSpec extends Identity {
  /** Whether the request asked for a stream. */
  streams: boolean;
  /** The field in which the client sent its history. */
  field: HistoryField;
  /** Whether the gateway puts the conversation's earlier turns before the input. */
  suppliesHistory: boolean;
  /** Whether another turn was under way when this one was accepted. */
  queued: boolean;
  isSteeredTurn: boolean;
  traceparent?: string;
}

export interface Limits {
  maxLegs: number;
  maxStalledLegs: number;
  maxInterruptions: number;
  maxHistoryBytes: number;
  retryFor: number;
  followUpField: HistoryField | "auto";
  onInterrupt: "continue" | "fail";
}

/** An upstream reply that is not a stream. */
export interface Reply {
  status: number;
  headers: HeaderMap;
  body: Buffer;
}

export interface Ending {
  status: FinalStatus;
  /** The response object, as JSON text. */
  response: string;
  failure?: Failure;
  /** False if the client's stream never began, so that a failure can still be an HTTP status. */
  opened: boolean;
  /** False if the upstream cannot have done anything, so that the client may safely try again. */
  worked: boolean;
  /** The upstream's own reply, for a client that has had nothing yet. The body is base64. */
  relay?: { status: number; headers: HeaderMap; body: string };
  /** What the upstream called its last response. */
  upstreamId?: string;
}

/** A run that was turned away at the door: it counts as never having been accepted. */
export function wasRefused(ending: Ending): boolean {
  return ending.failure !== undefined && !ending.opened && !ending.worked;
}

/** Whether the client gets every event of the upstream's, and not only what the gateway makes of them. */
export function relaysAll({ streams, dialect }: RunSpec): boolean {
  return streams && dialect === "upstream";
}
