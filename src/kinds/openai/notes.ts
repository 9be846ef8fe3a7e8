/** What this kind keeps in a run's log, besides the events. */
import type { Json } from "../../log/format.ts";
import { KindNotes } from "../../log/notes.ts";

type RunNotes = {
  /** The upstream's id of the response. */
  id?: string;
  /** The `store` of its response object, if that has one. A note that is false counts as no note. */
  stored?: "yes" | "no";
  /** Set if its events have no numbers, or it has refused to stream them again. */
  pollsOnly?: true;
  /** What is added to the upstream's sequence numbers, and to its output indexes. */
  offset?: number;
  shift?: number;
  /** The types of the opening events that the client has had. */
  openings?: string[];
  /** How many annotations the client has had of one part. Parts are streamed one at a time. */
  annotated?: [item: number, part: number, count: number];
  /** The last `error` event, or empty if the work has gone on since. It is only shown if the response proves to have failed. */
  error?: Json;
};

export class Notes extends KindNotes<RunNotes> {}
