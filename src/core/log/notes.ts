import type { JsonObject } from "../json/value.ts";
import type { RunLog } from "./recorder.ts";

/** What a protocol has learnt and a successor must know. The names are stored, so none may change its meaning. */
export class ProtocolNotes<OfRun extends JsonObject, OfLeg extends JsonObject = JsonObject> {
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
    const isChanged = ([name, value]: [string, unknown]) => (known[name] ?? false) !== (value ?? false);
    if (Object.entries(notes).some(isChanged)) this.log.tell({ type: "noted", scope, notes });
  }
}
