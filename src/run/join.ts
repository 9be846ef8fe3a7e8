/**
 * Whether an identical POST is a retry of a run or a request for a new one. Stock SDKs send no
 * idempotency key, so the only evidence is how the run lost its reader.
 */
import type { Canceller } from "../errors.ts";

export type Delivery =
  /** `nonce` makes each attachment distinct, so that two retries cannot both win the same run. */
  (
    | { state: "attached"; replica: string; nonce: string }
    | { state: "lost"; by: "client" | "gateway" }
    /** Its client has had the ending, or of a background run the id. */
    | { state: "delivered" }
    /** Its client was told that it had not been accepted, and nobody had joined it. */
    | { state: "withdrawn" }
  ) & {
    /** Set by the request that made the run, and by no other. Joining and withdrawing race to replace it. */
    original?: true;
    /** Its reader is an edge, which comes back within its patience unless it has said that it will not. */
    edge?: { key: string; patience: number };
  };

export const DELIVERED = JSON.stringify({ state: "delivered" } satisfies Delivery);
export const WITHDRAWN = JSON.stringify({ state: "withdrawn" } satisfies Delivery);

/** The store keeps it as text, to compare and swap without understanding it. */
export function deliveryOf(stored: { delivery: string }): Delivery {
  return JSON.parse(stored.delivery) as Delivery;
}

/** For how long a foreground run goes on with no reader. */
export function timeToComeBack({ edge }: Delivery, abandonAfter: number): number {
  return abandonAfter + (edge?.patience ?? 0);
}

export interface Twin {
  delivery: Delivery;
  ended: boolean;
  cancelled: boolean | Canceller;
  /** Milliseconds since anyone was known to be reading it. */
  unreadFor: number;
}

/** `if_dead` means: join if the replica that has its reader turns out to be dead. */
export function mayJoin(twin: Twin, isRetry: boolean, window: number): "yes" | "no" | "if_dead" {
  const { delivery, ended, cancelled, unreadFor } = twin;
  if (cancelled || delivery.state === "delivered" || delivery.state === "withdrawn") return "no";
  // An edge is still waiting for it, so only its own client can mean this run.
  if (delivery.edge && !isRetry) return "no";
  // A driver does not report on its own reader, so for a live run `unreadFor` says nothing yet.
  if (delivery.state === "attached") return ended && unreadFor > window ? "no" : "if_dead";
  // A person who presses Stop and then Regenerate wants a fresh answer.
  return unreadFor <= window && (delivery.by === "gateway" || isRetry) ? "yes" : "no";
}
