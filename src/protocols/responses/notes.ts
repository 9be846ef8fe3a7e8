/** What this kind keeps in a run's log, besides the events. */
import type { Json } from "../../core/log/format.ts";
import { ProtocolNotes } from "../../core/log/notes.ts";

/** What a terminal event or a final poll says of the response. */
export type Outcome = {
  status: string;
  /** Why it is incomplete. */
  reason?: string;
  /** The response's `error`. */
  error?: Json;
  /** Set if it may be the outcome of one model call, after which an agent goes on. */
  mayGoOn?: boolean;
};

type RunNotes = {
  /** The upstream's id of the response. */
  id?: string;
  /** Set if the id came as a top-level `response_id`, with which an agent server stamps all that it relays. */
  stamped?: true;
  /** The `store` of its response object, if that has one. A note that is false counts as no note. */
  stored?: "yes" | "no";
  /** Set once the upstream has shown that the work goes on without its connection. */
  keepsWork?: boolean;
  /** Set if it has said so, or has streamed the response again. An id on its events only suggests it. */
  confirmed?: true;
  /** Whether the upstream's last word is that the work has not started. */
  queued?: boolean;
  /** Set if its numbers are no use as a cursor, or it has refused to stream again. */
  pollsOnly?: true;
  /** Set if the client has had events that may be doubled, out of order or unreadable. */
  disorderly?: true;
  /** What is added to the upstream's sequence numbers, and to its output indexes. */
  offset?: number;
  shift?: number;
  /** The `output_index` that the client knows an item by, where that is not the item's place in the log. */
  [place: `index:${number}`]: number;
  /** The types of the opening events that the client has had. */
  openings?: string[];
  /** Whether the last lifecycle has had its terminal event. */
  closed?: boolean;
  /** What that event said, unless the work has gone on since. */
  terminal?: Outcome | null;
  /** Set if the work has gone on after a terminal event, so that no one event lists the whole output. */
  wentOn?: true;
  /** Set if an agent server has run its handler again. `reopening` lasts until that has opened its lifecycle. */
  resumed?: true;
  reopening?: boolean;
  /** How many annotations the client has had of one part. Parts are streamed one at a time. */
  annotated?: [item: number, part: number, count: number];
  /** The last `error` event, or empty if the work has gone on since, and whether the client has had it. */
  error?: Json;
  errorShown?: boolean;
};

export class Notes extends ProtocolNotes<RunNotes> {}
