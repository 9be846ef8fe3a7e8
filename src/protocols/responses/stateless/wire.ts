/** A response that the upstream does not store. Only a new leg, with the finished items as its input, can mend it. */
import { objectText } from "../../../core/json/text.ts";
import { asArray, type JsonObject } from "../../../core/json/value.ts";
import type { Awaited, SentAs } from "../../../core/log/format.ts";
import type { RunLog } from "../../../core/log/recorder.ts";
import type { Frame } from "../../mending/held-leg.ts";
import type { Wire, WireReader } from "../../mending/relay-legs.ts";
import type { Seam } from "../../mending/seam.ts";
import { readEvent, readItem, textOfMessage } from "../../responses-format/events.ts";
import { awaitedAfter } from "../awaited.ts";
import type { Request } from "../request.ts";
import { ClientStream } from "./client-stream.ts";
import { followUp, itemsOf } from "./follow-up.ts";
import { LegReader } from "./leg-reader.ts";
import { Notes } from "./notes.ts";
import { sortOf } from "./roles.ts";

const KEEP_ALIVE = "keepalive";

export class StatelessWire implements Wire {
  private readonly notes: Notes;

  constructor(
    readonly request: Request,
    private readonly log: RunLog,
  ) {
    this.notes = new Notes(log);
  }

  get acts(): boolean {
    return this.request.hasToolsThatAct;
  }

  plan(): "again" | "seam" | undefined {
    const { open, count } = this.log.state.output;
    if (this.acts && this.hasApprovedCallInDoubt) return undefined;
    if (count === 0) return "again";
    const sorts = this.items().map(sortOf);
    // Only the client can answer a call of its own tools. A new leg would also lack a hosted shell's files.
    if (sorts.includes("call") || open.size > Number(open.has(count - 1))) return undefined;
    if (sorts.at(-1) === "result") return open.size === 0 ? "again" : undefined;
    const canJoin = this.trailingText().trim() !== "" && this.notes.run.unjoinable !== count - 1;
    return canJoin && this.request.allowsSeam ? "seam" : undefined;
  }

  /** Two messages are two things said, so only the last counts. */
  trailingText(): string {
    const last = this.items().at(-1);
    return last && sortOf(last) === "text" ? textOfMessage(last) : "";
  }

  nextLeg(seam: Seam | undefined): Buffer {
    return followUp(this.request, this.log.state, seam);
  }

  nextLegIs(seam: Seam | undefined, showedMore: boolean): SentAs {
    if (seam) return "seam";
    return showedMore ? "continued" : "again";
  }

  awaits(whole: JsonObject | undefined): Awaited | undefined {
    const listed = whole && asArray(whole.output).map((item) => JSON.stringify(item));
    return awaitedAfter(listed ?? this.log.state.output.items());
  }

  newReader(seam: Seam | undefined): WireReader {
    return new LegReader(this.log, this.notes, this.request, seam);
  }

  /** Codex counts only events as life. OpenAI's stream helper throws on any event before `response.created`. */
  showLife(): void {
    const { openings, named } = this.notes.run;
    const data = objectText({ type: KEEP_ALIVE });
    if (openings) this.log.tell({ type: "opaque", data, name: named ? KEEP_ALIVE : undefined });
  }

  showError({ data, name }: Frame): void {
    new ClientStream(this.log, this.notes).show(readEvent(data, name));
  }

  /** An approved call may be running before any event tells of it. */
  private get hasApprovedCallInDoubt(): boolean {
    const results = this.log.state.output.items().filter((item) => readItem(item).value.type === "mcp_call");
    return results.length < this.request.approvedCalls;
  }

  private items() {
    return itemsOf(this.log.state.output, "incomplete").map((item) => readItem(item).value);
  }
}
