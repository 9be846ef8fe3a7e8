/**
 * Tells the log the frames that the client is to get. Those of the first leg are the upstream's own. Those
 * of a later leg are given the first response's identity, and sequence numbers that go on from the client's.
 */
import { BLANKS, NUMBER } from "../../../core/json/template.ts";
import { member, membersOf, splice, textOfMembers } from "../../../core/json/text.ts";
import type { DeltaPattern } from "../../../core/log/delta-pattern.ts";
import type { Delta, Json } from "../../../core/log/format.ts";
import type { RunLog } from "../../../core/log/recorder.ts";
import { relayedDeltas } from "../../mending/relay-deltas.ts";
import type { UpstreamEvent } from "../../responses-format/events.ts";
import type { Notes } from "./notes.ts";

/** A seam lowers the token limit, and the client must not see that either. */
const IDENTITY = ["id", "created_at", "max_output_tokens"];

/** Changes to an event's members, as JSON text. */
export type Changes = Record<string, Json>;

export class ClientStream {
  /** Whether the client has had events of an earlier leg. */
  readonly isLaterLeg: boolean;
  private lastNumber = -1;

  constructor(
    private readonly log: RunLog,
    private readonly notes: Notes,
  ) {
    this.isLaterLeg = notes.run.identity !== undefined || log.state.output.count > 0;
  }

  show(event: UpstreamEvent, changes: Changes = {}): void {
    const { data, name, value } = event;
    const all = { ...changes };
    const response = value.response ? (changes.response ?? member(data, "response")) : undefined;
    if (response?.startsWith("{")) Object.assign(all, this.identify(response));
    const own = numberOf(event);
    if (own !== undefined && this.isLaterLeg) all.sequence_number = String(this.nextNumber);
    else if (own !== undefined && own > this.nextNumber) this.numberNextAs(own);
    this.lastNumber = own ?? this.lastNumber;
    this.log.tell({ type: "opaque", data: Object.keys(all).length > 0 ? splice(data, all) : data, name });
  }

  /** Returns the pattern of the deltas like this one, if they have one. */
  showDelta(
    event: UpstreamEvent,
    changes: Changes,
    place: Pick<Delta, "item" | "part" | "apart">,
  ): DeltaPattern | undefined {
    const own = numberOf(event);
    // A server that repeats a number is not corrected.
    const counts = own !== undefined && (this.isLaterLeg || own > this.lastNumber);
    const blanks = {
      delta: `"${BLANKS[0]}"`,
      ...(typeof event.value.obfuscation === "string" && { obfuscation: `"${BLANKS[1]}"` }),
      ...(counts && { sequence_number: NUMBER }),
    };
    const template = splice(event.data, blanks);
    const shown = splice(event.data, { ...blanks, ...changes });
    const keepsOwnNumbers = counts && !this.isLaterLeg;
    const nextNumber = keepsOwnNumbers ? () => this.nextNumber : undefined;
    const deltas = relayedDeltas(event, { template, shown }, place, nextNumber);
    if (!deltas) {
      this.notes.onLeg({ relayed: true });
      this.show(event, changes);
      return undefined;
    }
    if (keepsOwnNumbers) this.numberNextAs(own);
    this.lastNumber = own ?? this.lastNumber;
    this.log.tell(deltas.first);
    return deltas;
  }

  private get nextNumber(): number {
    return this.log.cursor + 1 + (this.notes.run.numberShift ?? 0);
  }

  private numberNextAs(number: number): void {
    if (number !== this.nextNumber) this.notes.onRun({ numberShift: number - this.log.cursor - 1 });
  }

  private identify(response: Json): Changes {
    const { identity } = this.notes.run;
    if (identity === undefined) {
      const own = [...membersOf(response)].filter(([key]) => IDENTITY.includes(key));
      this.notes.onRun({ identity: textOfMembers(new Map(own)) });
    }
    return this.isLaterLeg
      ? { response: splice(response, Object.fromEntries(membersOf(identity ?? "{}"))) }
      : {};
  }
}

function numberOf({ value }: UpstreamEvent): number | undefined {
  return Number.isInteger(value.sequence_number) ? (value.sequence_number as number) : undefined;
}
