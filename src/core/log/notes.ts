import type { JsonObject } from "../json/value.ts";
import type { RunLog } from "./recorder.ts";

/** What a kind has learnt and a successor must know. The names are stored, so none may change its meaning. */
export class KindNotes<OfRun extends JsonObject, OfLeg extends JsonObject = JsonObject> {
  constructor(private readonly log: RunLog) {}

  get run(): Readonly<OfRun> {
    return this.log.state.notes as OfRun;
  }

  get leg(): Readonly<OfLeg> {
    return this.log.state.leg.notes as OfLeg;
  }

  onRun(notes: OfRun): void {
    this.note("run", notes);
  }

  onLeg(notes: OfLeg): void {
    this.note("leg", notes);
  }

  private note(scope: "run" | "leg", notes: JsonObject): void {
    const known: JsonObject = this[scope];
    const isNews = ([name, value]: [string, unknown]) => (known[name] ?? false) !== (value ?? false);
    if (Object.entries(notes).some(isNews)) this.log.tell({ type: "noted", scope, notes });
  }
}
