/** Reads one leg of a chat completion, as its chunks are released. */
import { asArray, asString, type JsonObject, parseObject } from "../../core/json/value.ts";
import type { DeltaPattern } from "../../core/log/delta-pattern.ts";
import { noteResponseId } from "../../core/log/leg-notes.ts";
import type { RunLog } from "../../core/log/recorder.ts";
import type { Signal } from "../../core/run/legs.ts";
import { DONE } from "../../core/sse/frames.ts";
import type { Role } from "../mending/hold.ts";
import type { ErrorEvent, WireReader } from "../mending/relay-legs.ts";
import { type Chunk, chunkOf, hasContent, REASONING, withDelta } from "./chunk.ts";
import { ClientStream } from "./client-stream.ts";
import type { Notes } from "./notes.ts";
import type { Roles } from "./roles.ts";
import type { SeamFilter } from "./seam-filter.ts";

const COMPLETE = ["stop", "tool_calls", "function_call"];
/** A reason goes into logs and metrics, so any that is not listed here is reported as "other". */
const INCOMPLETE = ["length", "content_filter", "repetition"];

export class LegReader implements WireReader {
  deltas?: DeltaPattern;
  private readonly stream: ClientStream;
  /** Whether the client has another attempt's reasoning, from which this one's must be set off. */
  private followsReasoning: boolean;

  constructor(
    private readonly log: RunLog,
    private readonly notes: Notes,
    readonly roles: Roles,
    private readonly seamFilter?: SeamFilter,
  ) {
    this.stream = new ClientStream(log, notes);
    this.followsReasoning = !seamFilter && log.state.output.count > 0;
  }

  get isRelaying(): boolean {
    return this.notes.leg.relayed === true;
  }

  roleOf(data: string, name: string | undefined): Role | ErrorEvent {
    return this.roles.of(data, name);
  }

  read(data: string, name?: string): Signal | undefined {
    const delta = this.deltas?.read(data, name);
    if (delta) {
      this.log.tell(delta);
      return undefined;
    }
    this.deltas = undefined;
    const value = parseObject(data);
    if (!value) return this.readOther(data, name);
    noteResponseId(this.log, value.id);
    if (asArray(value.choices).length > 1) this.notes.onLeg({ relayed: true });
    const own = chunkOf(value);
    const changes = this.seamFilter?.take(own) ?? this.settingOff(own);
    if (changes === "discard") return "discarded";
    const chunk =
      Object.keys(changes).length > 0 ? chunkOf(parseObject(withDelta(data, changes)) ?? {}) : own;
    if (this.addsNothing(chunk)) return undefined;

    const deltas = this.stream.show({ data, name }, chunk, changes);
    const { finish } = chunk;
    if (!finish) this.deltas = deltas;
    else if (COMPLETE.includes(finish)) this.notes.onLeg({ ending: "completed" });
    else this.notes.onLeg({ ending: INCOMPLETE.includes(finish) ? finish : "other" });
    return undefined;
  }

  /** `[DONE]` is the only ending that some servers have. */
  private readOther(data: string, name: string | undefined): Signal | undefined {
    const { ending } = this.notes.leg;
    if (data.trim() === DONE) {
      const last = chunkOf({ choices: [{ finish_reason: "stop" }] });
      if (!ending && this.seamFilter?.take(last) === "discard") return "discarded";
      this.notes.onLeg({ ending: ending || "completed", saidDone: true });
    }
    this.log.tell({ type: "opaque", data, name });
    return undefined;
  }

  private settingOff({ delta, hasReasoning }: Chunk): JsonObject {
    if (!this.followsReasoning || !hasReasoning) return {};
    this.followsReasoning = false;
    const texts = REASONING.filter((key) => asString(delta[key])).map((key) => [key, `\n\n${delta[key]}`]);
    return Object.fromEntries(texts);
  }

  /** Such as a later leg's opening, or the words that it repeats. */
  private addsNothing(chunk: Chunk): boolean {
    if (!this.stream.isLaterLeg || hasContent(chunk) || chunk.finish || this.notes.leg.ending) return false;
    return !chunk.delta.role || this.notes.run.hasRole === true;
  }
}
