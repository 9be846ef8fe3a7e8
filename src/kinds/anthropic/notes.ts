/** What this kind keeps in a run's log, besides the blocks. */
import type { JsonObject } from "../../json/value.ts";
import type { Json } from "../../log/format.ts";
import { KindNotes } from "../../log/notes.ts";
import type { Flaw } from "./blocks.ts";
import type { Spent } from "./usage.ts";

type RunNotes = {
  /** Whether the client has had its `message_start`. */
  started?: true;
  /** The last one that the upstream named. */
  container?: Json;
  /** Of the legs that have ended. */
  spent?: Spent;
  /** By the block's place. Each is a note of its own, so that none is written twice. */
  [place: `flaw${number}`]: Flaw | undefined;
};

type LegNotes = {
  /** The place of its first block. */
  from?: number;
  /** Set once it has had a `message_start`. */
  usage?: JsonObject;
  /** An empty one is none: `undefined` would not be stored, and so could not take one back. */
  stopReason?: string;
  /** Its `message_delta`s, as one. */
  closing?: Json;
};

export class Notes extends KindNotes<RunNotes, LegNotes> {}
