/** What a run of Chat Completions keeps in its log, besides its text. */
import type { Json } from "../../core/log/format.ts";
import { ProtocolNotes } from "../../core/log/notes.ts";
import type { RelayNotes } from "../mending/relay-legs.ts";

type RunNotes = {
  /** The `id`, `created` and `model` of the first chunk that the client had, as a JSON object. */
  identity?: Json;
  /** Whether the client has had the message's role. */
  hasRole?: true;
  /** The client has had signed reasoning, or content that is no plain text. */
  signed?: true;
  unjoinable?: true;
  /** How many deltas came before the attempt that is being continued. They used none of its token limit. */
  deltasBefore?: number;
  /** The server would not continue a prefix, so the rest of a text is asked for in words. */
  refusesPrefix?: true;
  /** The run has turned to its other model. */
  fellBack?: true;
};

type LegNotes = RelayNotes & { saidDone?: true };

export class Notes extends ProtocolNotes<RunNotes, LegNotes> {}
