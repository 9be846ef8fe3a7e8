/** What a stateless run keeps in its log, besides its items. */
import type { Json } from "../../../core/log/format.ts";
import { ProtocolNotes } from "../../../core/log/notes.ts";
import type { RelayNotes } from "../../mending/relay-legs.ts";
import type { NumberNotes } from "../../mending/relay-view.ts";

type RunNotes = NumberNotes & {
  /** The members by which the client knows its response, as a JSON object. Later legs' responses are given them. */
  identity?: Json;
  /** The types of the opening events that the client has had. */
  openings?: string[];
  /** Whether the upstream writes `event:` lines. */
  named?: boolean;
  /** How many annotations the client has had of the last message. Each has its own note, so it is stored once. */
  annotationCount?: number;
  [annotation: `annotation${number}`]: Json;
  /** The index of the last message that had a refusal or a second part. */
  unjoinable?: number;
};

export class Notes extends ProtocolNotes<RunNotes, RelayNotes> {
  get annotations(): Json[] {
    const { run } = this;
    return Array.from({ length: run.annotationCount ?? 0 }, (_, at) => run[`annotation${at}`] as Json);
  }

  addAnnotation(annotation: Json): void {
    const { annotationCount = 0 } = this.run;
    const notes: RunNotes = { annotationCount: annotationCount + 1 };
    notes[`annotation${annotationCount}`] = annotation;
    this.onRun(notes);
  }
}
