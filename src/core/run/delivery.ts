/**
 * A run's delivery state says what became of the client that waits for the answer. The state is stored
 * with the run. A retry reads it to learn whether it may join the run (`join.ts`), and the driver reads
 * it to learn whether anyone still wants the run.
 *
 * - `attached`: a connection is reading the run, on the replica that the state names.
 * - `lost`: that connection ended before the answer was sent. The state says who ended it, and how.
 * - `delivered`: the client has had the ending, or has shown that it knows a background run's id.
 * - `withdrawn`: the run was taken back before it began. See `runtime/cluster/creation-race.ts`.
 *
 * `nextDelivery` holds every transition. Any replica may apply one, so each is stored by a
 * compare-and-set against the state that it was worked out from (`store/delivery.ts`). When two events
 * race, one is stored, and the other's caller reads the state again. `delivered` alone overwrites any
 * state, because an answer that has been sent stays sent.
 */

interface Marks {
  /** Only on the state that the run was created with. Without this mark, a run cannot be withdrawn. */
  original?: true;
  /** The reader is an edge. It may reconnect for `patience` milliseconds, unless it says that it will not. */
  edge?: { key: string; patience: number };
  /** Names the last request that joined with no idempotency key. No earlier request may have the answer. */
  joiner?: string;
}

export interface Attachment extends Marks {
  state: "attached";
  replica: string;
  /** Makes each attachment distinct, so that two retries cannot both win the same run. */
  nonce: string;
}

/** How a run lost its reader. */
export interface Loss extends Pick<Marks, "edge"> {
  by: "client" | "gateway";
  /** Set if the client itself is known to have closed. No retry joins a run that was closed for good. */
  closed?: "for_good" | "for_now";
  /** Set if the client was redirected with a 303. The value differs from one redirect to the next. */
  hop?: string;
  /** For operators: the client had been sent a model's last event. Some clients close as soon as they have it. */
  hadAll?: true;
}

export type Delivery =
  | Attachment
  /** `polled`: the client closed its connection, but has asked for the run since. */
  | (Marks & Loss & { state: "lost"; polled?: true })
  /** `assumed`: the run ended while its store was away, so nothing is known of its client. */
  | (Marks & { state: "delivered"; assumed?: true })
  | (Marks & { state: "withdrawn" });

export type DeliveryEvent =
  /** A request found the run by its id, its idempotency key or its edge's key. */
  | { type: "reader_attached"; reader: Attachment }
  /** An identical request with no key joined. Without `reader`, it is a background POST. */
  | { type: "retry_joined"; reader?: Attachment; joiner: string }
  | { type: "reader_lost"; loss: Loss }
  /** The edge with this key says that it will not reconnect. */
  | { type: "edge_left"; key: string; loss: Loss }
  | { type: "polled" }
  | { type: "delivered"; joiner?: string }
  /** The run's creator, or a successor, takes the run back. */
  | { type: "withdrawn" }
  /** A successor has decided to begin the run, so its creator may no longer withdraw it. */
  | { type: "kept" };

/** A background POST is answered at once, and nobody can tell whether that answer arrived. */
const UNREAD = lostDelivery({ by: "client" });

export const ASSUMED_DELIVERED = JSON.stringify({ state: "delivered", assumed: true } satisfies Delivery);
export const WITHDRAWN = JSON.stringify({ state: "withdrawn" } satisfies Delivery);

/** The state that a run is created with. A background POST that does not stream has no `reader`. */
export function firstDelivery(reader: Attachment | undefined): Delivery {
  return { ...(reader ?? UNREAD), original: true };
}

/** Returns nothing if the event does not apply in this state. Only `delivered` applies to an unknown state. */
export function nextDelivery(current: Delivery | undefined, event: DeliveryEvent): Delivery | undefined {
  if (event.type === "delivered") return { state: "delivered", joiner: event.joiner };
  if (!current) return undefined;
  const { joiner } = current;
  switch (event.type) {
    case "reader_attached":
      return { ...event.reader, joiner };
    case "retry_joined":
      if (current.state === "delivered" || current.state === "withdrawn") return undefined;
      return event.reader ? { ...event.reader, joiner: event.joiner } : { ...UNREAD, joiner };
    case "reader_lost":
      return current.state === "attached" ? { ...lostDelivery(event.loss), joiner } : undefined;
    case "edge_left": {
      const hadAll = current.state === "lost" ? current.hadAll : undefined;
      return current.edge?.key === event.key
        ? { ...lostDelivery({ ...event.loss, hadAll }), joiner }
        : undefined;
    }
    case "polled":
      return current.state === "lost" && current.closed ? { ...current, polled: true } : undefined;
    case "withdrawn":
      return current.original ? { state: "withdrawn" } : undefined;
    case "kept":
      return current.original ? { ...current, original: undefined } : undefined;
  }
}

export function lostDelivery(loss: Loss): Delivery {
  return { state: "lost", ...loss };
}

/** The store keeps the state as text, which it can compare and swap without understanding it. */
export function deliveryOf(stored: { delivery: string }): Delivery {
  return JSON.parse(stored.delivery) as Delivery;
}

export function isWithdrawn(stored: { delivery: string } | undefined): boolean {
  return stored?.delivery === WITHDRAWN;
}

export function hasClientLeft(delivery: Delivery): boolean {
  return delivery.state === "lost" && delivery.closed !== undefined && !delivery.polled;
}
