/** What this protocol keeps in a run's log besides the events. The names are stored, so they cannot change. */
import type { Json } from "../../core/log/format.ts";
import { ProtocolNotes } from "../../core/log/notes.ts";

/** What a terminal event or a final poll says of the response. */
export type Outcome = {
  status: string;
  /** Why it is incomplete. */
  reason?: string;
  /** The response's `error`. */
  error?: Json;
  /** Set if this may only be the outcome of one model call, after which an agent continues. */
  mayGoOn?: boolean;
};

type RunNotes = {
  /** The upstream's id of the response. */
  id?: string;
  /** Set if the id came as a top-level `response_id`, which an agent server adds to every event. See `isAgentServer`. */
  stamped?: true;
  /** The `store` field of the response object. It is a string, because a note that is `false` counts as unset. */
  stored?: "yes" | "no";
  /** Set once the upstream has shown that the work goes on without its connection. */
  keepsWork?: boolean;
  /** Set if the upstream has said that it keeps the work, or has streamed it again. A `response_id` only suggests it. */
  confirmed?: true;
  /** Whether the upstream last reported that the work has not started. */
  queued?: boolean;
  /** Set if the upstream's sequence numbers cannot serve as a cursor, or it has refused to stream again. */
  pollsOnly?: true;
  /** See `hadIrregularEvents`. */
  disorderly?: true;
  /** After an upstream restart, `offset` is added to its sequence numbers and `shift` to its output indexes. */
  offset?: number;
  shift?: number;
  /** The `output_index` that the client knows an item by, where that is not the item's place in the log. */
  [place: `index:${number}`]: number;
  /** The types of the opening events that the client has had. */
  openings?: string[];
  /** Whether the last lifecycle has had its terminal event. */
  closed?: boolean;
  /** The outcome in that terminal event, unless the work has continued since. */
  terminal?: Outcome | null;
  /** See `continuedAfterTerminal`. */
  wentOn?: true;
  /** Set if an agent server has restarted its handler. */
  resumed?: true;
  /** Whether the restarted handler's opening events are still being hidden. */
  reopening?: boolean;
  /** How many annotations the client has had of one part. Parts are streamed one at a time. */
  annotated?: [item: number, part: number, count: number];
  /** The last `error` event, or empty if the work has gone on since, and whether the client has had it. */
  error?: Json;
  errorShown?: boolean;
};

export class Notes extends ProtocolNotes<RunNotes> {
  get isAgentServer(): boolean {
    return this.run.stamped === true;
  }

  /** Whether the client has had events that may be duplicated, out of order or unreadable. */
  get hadIrregularEvents(): boolean {
    return this.run.disorderly === true;
  }

  /** Whether work has followed a terminal event. If so, no single event lists the whole output. */
  get continuedAfterTerminal(): boolean {
    return this.run.wentOn === true;
  }
}
