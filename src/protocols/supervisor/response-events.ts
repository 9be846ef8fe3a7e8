/** Turns what an event says of the response as a whole into facts. */

import { member } from "../../core/json/text.ts";
import { asObject, asString, type JsonObject } from "../../core/json/value.ts";
import { noteResponseId, noteUsage } from "../../core/log/leg-notes.ts";
import type { RunLog } from "../../core/log/recorder.ts";
import type { UpstreamEvent } from "../responses-format/events.ts";
import { closedFact } from "../responses-format/terminal-output.ts";
import type { Notes } from "./notes.ts";

/** Fields that a stream attaches to its events, and that a reply without a stream has at its top level. */
const TOP_LEVEL_FIELDS = ["custom_outputs", "databricks_output"];

/** A trace can be megabytes, and the response object carries those of all legs. */
const HIDDEN_OUTPUT_LENGTH = 16 * 1024 * 1024;

export class ResponseEvents {
  constructor(
    private readonly log: RunLog,
    private readonly notes: Notes,
  ) {}

  noteEnvelope({ value, name }: UpstreamEvent): void {
    const { log, notes } = this;
    const requestId = asString(asObject(value.databricks_output)?.databricks_request_id);
    if (requestId) log.tell({ type: "leg_noted", notes: { requestId } });
    noteResponseId(log, asObject(value.response)?.id ?? value.id);
    if (name === undefined || notes.run.namesFrames) return;
    notes.onRun({ namesFrames: true });
    log.tell({ type: "frames_named" });
  }

  keepTopLevelFields({ data, value }: UpstreamEvent): void {
    for (const name of TOP_LEVEL_FIELDS) {
      const text = value[name] == null ? undefined : member(data, name);
      if (text && text !== this.log.state.fields.get(name))
        this.log.tell({ type: "field", of: "response", name, text });
    }
  }

  /** For the `databricks_output` of an event that the client is not shown. */
  keepHiddenOutput({ data, value }: UpstreamEvent): void {
    if (value.databricks_output == null) return;
    const { legFields, timeline } = this.log.state;
    const name = "databricks_output";
    const text = member(data, name) as string;
    const others = [...legFields].flatMap(([leg, fields]) =>
      leg === timeline.counts.legs ? [] : [...fields.values()],
    );
    const fits = others.reduce((sum, { length }) => sum + length, text.length) <= HIDDEN_OUTPUT_LENGTH;
    this.log.tell({ type: "field", of: "leg", name, text: fits ? text : '{"omitted":"too large"}' });
  }

  countUsage(response: JsonObject | undefined): void {
    const usage = asObject(response?.usage);
    if (usage) this.log.tell({ type: "usage", usage });
    noteUsage(this.log, usage, true);
  }

  /** Records a terminal event. Its output is only shown, and so only kept, if it closes the run's `sole` lifecycle. */
  close({ data, value }: UpstreamEvent, sole: boolean): void {
    this.countUsage(asObject(value.response));
    if (Array.isArray(asObject(value.response)?.output)) {
      const fact = closedFact(data, member(data, "response") as string, this.log.state.output);
      this.log.tell(sole ? fact : { ...fact, output: undefined });
    } else this.log.tell({ type: "response_closed", event: data });
  }
}
