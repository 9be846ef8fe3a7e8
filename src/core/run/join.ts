/**
 * Whether an identical POST is a retry of a run or a request for a new one, and how long a run waits for
 * its client. Stock SDKs send no idempotency key, so the only evidence is how the run lost its reader.
 */
import type { Canceller } from "../errors.ts";
import type { Header } from "../log/format.ts";
import { type Delivery, hasClientLeft } from "./delivery.ts";

/** An SDK that has timed out retries within this time. */
export const TIME_TO_RETRY = 3000;
/** How long a retry may take from finding a run to being its reader. */
const TIME_TO_JOIN = 250;
/** A client follows a 303 within this time, if it follows it at all. */
export const TIME_TO_HOP = 2000;

/** What a run's client expects when it closes its connection. */
export interface Stopping {
  /** With no gateway, a model stops at once. Only a client with a key means to come back. */
  stopsWithClient: boolean;
  streams: boolean;
}

export function stoppingOf({ spec, join }: Header, isModelApi: boolean): Stopping {
  return { stopsWithClient: isModelApi && !join.keyed, streams: spec.streams === true };
}

/** For how long a foreground run goes on with no reader. */
export function timeToComeBack(delivery: Delivery, stopping: Stopping, abandonAfter: number): number {
  if (!stopping.stopsWithClient || !hasClientLeft(delivery))
    return abandonAfter + (delivery.edge?.patience ?? 0);
  const isFinal = stopping.streams || (delivery.state === "lost" && delivery.closed === "for_good");
  return isFinal ? 0 : Math.min(TIME_TO_RETRY, abandonAfter);
}

/** Whether a model's run may be stopped for its client's leaving before a retry has joined it. */
export function isAboutToStop(delivery: Delivery, unreadFor: number): boolean {
  return hasClientLeft(delivery) && unreadFor > TIME_TO_RETRY - TIME_TO_JOIN;
}

/** A run that was made by a request with the same credentials, path and body. */
export interface Twin {
  delivery: Delivery;
  ended: boolean;
  cancelled: boolean | Canceller;
  /** Milliseconds since anyone was known to be reading it. */
  unreadFor: number;
}

/**
 * `if_dead`: only if the replica that holds the run's reader turns out to be dead.
 * `if_no_hop`: only if the run's own client or edge does not come back within `TIME_TO_HOP`.
 */
export function mayJoin(
  twin: Twin,
  isRetry: boolean,
  window: number,
): "yes" | "no" | "if_dead" | "if_no_hop" {
  const { delivery, ended, cancelled, unreadFor } = twin;
  if (cancelled || delivery.state === "delivered" || delivery.state === "withdrawn") return "no";
  // An edge is still waiting for this run, so only a request that says it is a retry may join.
  if (delivery.edge && !isRetry) return "no";
  // A driver does not report on its own reader, so for a live run `unreadFor` says nothing yet.
  if (delivery.state === "attached") return ended && unreadFor > window ? "no" : "if_dead";
  // A person who presses Stop and then Regenerate wants a fresh answer, and no SDK retries a stream that began.
  if (delivery.closed === "for_good" || unreadFor > window) return "no";
  if (delivery.by === "client" && !isRetry) return "no";
  // An edge may be about to come back, or to say that its client has pressed Stop.
  return delivery.hop || delivery.edge ? "if_no_hop" : "yes";
}
