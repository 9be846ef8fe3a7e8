/** Reads one leg of a stateless response, as its events are released. */
import { elements, member, rawArray, splice, stringIn } from "../../../core/json/text.ts";
import { asObject, asString } from "../../../core/json/value.ts";
import type { DeltaPattern } from "../../../core/log/delta-pattern.ts";
import { noteResponseId, noteUsage } from "../../../core/log/leg-notes.ts";
import type { RunLog } from "../../../core/log/recorder.ts";
import type { Signal } from "../../../core/run/legs.ts";
import { DONE } from "../../../core/sse/frames.ts";
import type { Role } from "../../mending/hold.ts";
import type { ErrorEvent, WireReader } from "../../mending/relay-legs.ts";
import type { Seam } from "../../mending/seam.ts";
import {
  isEnding,
  isKeepAlive,
  isOpening,
  isTerminal,
  readEvent,
  type UpstreamEvent,
} from "../../responses-format/events.ts";
import { incompleteReasonOf } from "../failures.ts";
import type { Request } from "../request.ts";
import { type Changes, ClientStream } from "./client-stream.ts";
import { itemsOf } from "./follow-up.ts";
import { LegItems } from "./leg-items.ts";
import type { Notes } from "./notes.ts";
import { keyOf, Roles } from "./roles.ts";
import { SeamFilter } from "./seam-filter.ts";

export class LegReader implements WireReader {
  private readonly roles: Roles;
  private readonly stream: ClientStream;
  private readonly items: LegItems;
  private readonly seamFilter?: SeamFilter;
  private readonly followsItems: boolean;
  /** The ids of the items that the leg has streamed, if it follows those of another. */
  private readonly streamed = new Set<unknown>();

  constructor(
    private readonly log: RunLog,
    private readonly notes: Notes,
    request: Request,
    seam: Seam | undefined,
  ) {
    this.roles = new Roles(request);
    this.stream = new ClientStream(log, notes);
    this.items = new LegItems(log, notes, this.stream);
    this.seamFilter = seam && new SeamFilter(log, notes, this.items, seam);
    this.followsItems = log.state.output.count > 0;
  }

  get deltas(): DeltaPattern | undefined {
    return this.items.deltas;
  }

  get isRelaying(): boolean {
    return this.notes.leg.relayed === true;
  }

  roleOf(data: string, name: string | undefined): Role | ErrorEvent {
    const event = readEvent(data, name);
    // Noted here, since a leg that is discarded never gets to `read` with its last event.
    const response = asObject(event.value.response);
    noteResponseId(this.log, response?.id);
    if (isEnding(event.type)) noteUsage(this.log, response?.usage, this.isRelaying);
    return this.roles.of(event);
  }

  read(data: string, name?: string): Signal | undefined {
    const delta = this.deltas?.read(data, name);
    if (delta) {
      this.log.tell(delta);
      return undefined;
    }
    this.items.deltas = undefined;
    const event = readEvent(data, name);
    const { type, value } = event;
    if (isTerminal(type) || (data.trim() === DONE && !this.notes.leg.ending)) return this.readEnding(event);
    if (isOpening(type)) this.readOpening(event);
    else if (keyOf(event) !== undefined || value.item) return this.readItemEvent(event);
    else if (!this.hidesAside(event)) this.stream.show(event);
    return undefined;
  }

  /**
   * A later leg may yet be dropped, and the client then gets the first leg's held events with their own numbers.
   * So a later leg uses up no number until it adds to the answer. The gateway sends its own `keepalive` meanwhile.
   */
  private hidesAside(event: UpstreamEvent): boolean {
    if (!this.stream.isLaterLeg || this.isRelaying) return false;
    return isKeepAlive(event) || this.seamFilter?.isAccepted === false;
  }

  private readOpening(event: UpstreamEvent): void {
    const { openings = [] } = this.notes.run;
    const type = event.type as string;
    this.goOnAfterEnding();
    if (!openings.includes(type))
      this.notes.onRun({ openings: [...openings, type], named: event.name !== undefined });
    else if (this.stream.isLaterLeg && !this.isRelaying) return;
    this.stream.show(event);
  }

  private readItemEvent(event: UpstreamEvent): Signal | undefined {
    this.goOnAfterEnding();
    if (this.followsItems) this.streamed.add(asObject(event.value.item)?.id);
    const verdict = this.seamFilter?.take(event) ?? "not_mine";
    if (verdict === "not_mine") this.items.read(event);
    return verdict === "discard" ? "discarded" : undefined;
  }

  private readEnding(event: UpstreamEvent): Signal | undefined {
    const { seamFilter } = this;
    const isIncomplete = event.type === "response.incomplete";
    if (seamFilter && ((isIncomplete && !seamFilter.isAccepted) || !seamFilter.end(false, event)))
      return "discarded";
    const reason = asString(asObject(asObject(event.value.response)?.incomplete_details)?.reason);
    this.stream.show(event, this.followsItems ? this.withWholeOutput(event) : {});
    // A `[DONE]` in the middle of an item only comes here once the leg is relayed, and is no ending.
    if (event.type || this.log.state.output.open.size === 0)
      this.notes.onLeg({ ending: isIncomplete ? incompleteReasonOf(reason) : "completed" });
    return undefined;
  }

  /** A later leg's response lists only its own items, and the hidden ones among them. */
  private withWholeOutput({ data }: UpstreamEvent): Changes {
    const response = member(data, "response");
    if (!response?.startsWith("{")) return {};
    const unstreamed = elements(member(response, "output")).filter(
      (item) => !this.streamed.has(stringIn(member(item, "id"))),
    );
    const output = rawArray([...itemsOf(this.log.state.output, "incomplete"), ...unstreamed]);
    return { response: splice(response, { output: output.text }) };
  }

  /** An agent's server sends one whole response for each call of its model. The run has not ended, and cannot be mended. */
  private goOnAfterEnding(): void {
    if (this.notes.leg.ending) this.notes.onLeg({ ending: "", relayed: true });
  }
}
