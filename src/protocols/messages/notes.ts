/** What this protocol keeps in a run's log, besides the blocks. */
import type { JsonObject } from "../../core/json/value.ts";
import type { Json } from "../../core/log/format.ts";
import { ProtocolNotes } from "../../core/log/notes.ts";
import type { AnswerSize, LegNotes as MendingNotes } from "../mending/mending.ts";
import type { Flaw } from "./blocks.ts";
import type { UsageTotal } from "./usage.ts";

type RunNotes = {
  /** Whether the client has had its `message_start`. */
  started?: true;
  /** The last container that the upstream named. */
  container?: Json;
  /** The usage and the context edits of the legs that have paused. */
  spent?: UsageTotal;
  edits?: Json[];
  /** The last pause, with the `message_delta` that the run would have ended in there. */
  pause?: AnswerSize & { closing: Json };
  /**
   * Why the block at this index could not be rebuilt. Each flaw is a note of its own, so that none is written
   * twice.
   */
  [place: `flaw${number}`]: Flaw | undefined;
};

type LegNotes = MendingNotes & {
  /** Set once the leg has had a `message_start`. */
  usage?: JsonObject;
  /** An empty string clears an earlier stop reason. `undefined` could not, since it is not stored. */
  stopReason?: string;
  /** The leg's `message_delta` events, merged into one. */
  closing?: Json;
  /** Whether the client has had this leg's `message_delta` (`closed`) and `message_stop` (`stopped`). */
  closed?: true;
  stopped?: true;
  /** The gateway could not follow the leg's events, and passes them to the client as they come. */
  relayed?: true;
};

export class Notes extends ProtocolNotes<RunNotes, LegNotes> {}
