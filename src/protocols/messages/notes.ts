/** What this kind keeps in a run's log, besides the blocks. */
import type { JsonObject } from "../../core/json/value.ts";
import type { Json } from "../../core/log/format.ts";
import { KindNotes } from "../../core/log/notes.ts";
import type { Flaw } from "./blocks.ts";
import type { Spent } from "./usage.ts";

/** How much of the answer there was at some moment. */
export interface Extent {
  blocks: number;
  deltas: number;
}

/** The failure that is being mended. It is over once the answer has grown. */
export interface Setback extends Extent {
  /** The upstream's error event, if it was one. */
  event?: Json;
  /** Whether the rest of a text is asked for, and how many replies to that were of no use. */
  seam: boolean;
  discards: number;
}

type RunNotes = {
  /** Whether the client has had its `message_start`. */
  started?: true;
  /** The last one that the upstream named. */
  container?: Json;
  /** Of the legs that have paused. */
  spent?: Spent;
  edits?: Json[];
  /** The last pause, with the `message_delta` that the run would have ended in there. */
  pause?: Extent & { closing: Json };
  setback?: Setback;
  /** By the block's place. Each is a note of its own, so that none is written twice. */
  [place: `flaw${number}`]: Flaw | undefined;
};

type LegNotes = {
  /** The place of its first block, and how many deltas came before it. */
  from?: number;
  deltas?: number;
  /** Set once it has had a `message_start`. */
  usage?: JsonObject;
  /** An empty one is none: `undefined` would not be stored, and so could not take one back. */
  stopReason?: string;
  /** Its `message_delta`s, as one. */
  closing?: Json;
  /** Whether the client has had a `message_delta` of it, and a `message_stop`. */
  closed?: true;
  stopped?: true;
  /** Its events make no sense to the gateway, and go to the client as they come. */
  relayed?: true;
};

export class Notes extends KindNotes<RunNotes, LegNotes> {}
