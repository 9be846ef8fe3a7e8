/** Turns one leg's events into facts. */
import type { Failure } from "../../errors.ts";
import { elements, member, objectText, patch } from "../../json/text.ts";
import { asObject, asString, type JsonObject, overlay, parseObject } from "../../json/value.ts";
import type { DeltaPattern } from "../../log/delta-pattern.ts";
import type { ItemFinished, Json } from "../../log/format.ts";
import type { OpenItem } from "../../log/output.ts";
import type { RunLog } from "../../log/recorder.ts";
import {
  BLOCK_DELTA,
  BLOCK_START,
  BLOCK_STOP,
  MESSAGE_DELTA,
  MESSAGE_START,
  MESSAGE_STOP,
} from "../../messages/events.ts";
import type { Signal } from "../../run/kind.ts";
import { APPENDING, Block, type Flaw, gistOf } from "./blocks.ts";
import { merged } from "./closing.ts";
import { deltasLike } from "./deltas.ts";
import { errorIn, outOfPlace } from "./failures.ts";
import type { Notes } from "./notes.ts";
import { eventsOfBlock } from "./whole.ts";

export class Reading {
  /** Set if the upstream gave the leg up for want of capacity. */
  overload?: Failure;
  stopEvent?: Json;
  /** The last frame, if it was a delta. */
  deltas?: DeltaPattern;
  /** By the upstream's index, which starts again in each leg. */
  private readonly open = new Map<unknown, Block>();

  constructor(
    private readonly log: RunLog,
    private readonly notes: Notes,
    private readonly streams: boolean,
  ) {}

  get hasFlawedBlock(): boolean {
    return [...this.open.values()].some(({ flaw }) => flaw);
  }

  read(data: string, name?: string): Signal | undefined {
    const delta = this.deltas?.read(data, name);
    if (delta) {
      this.log.tell(delta);
      return undefined;
    }
    this.deltas = undefined;
    const event = parseObject(data);
    if (name === "error" || event?.type === "error") return this.readError(data);
    if (!event) return "unreadable";
    const type = asString(event.type) ?? name;
    const started = this.notes.leg.usage !== undefined;
    if (type === MESSAGE_START) return started ? outOfPlace(type) : this.readStart(data, event);
    if (type === BLOCK_START) return started ? this.readBlockStart(data, event) : outOfPlace(type);
    if (type === BLOCK_DELTA || type === BLOCK_STOP) return this.readOfBlock(type, data, event, name);
    if (type === MESSAGE_DELTA) return started ? this.readClosing(data, event) : outOfPlace(type);
    if (type === MESSAGE_STOP) this.stopEvent = data;
    else if (type !== "ping") this.relay(data, event, name);
    return this.stopEvent ? "done" : undefined;
  }

  /** Finishes the blocks that the leg left open. With `by: "gateway"` the client is told so. */
  finishOpen(by: "leg_end" | "gateway", flaw?: Flaw): void {
    for (const item of this.log.state.output.open.values()) {
      const block = [...this.open.values()].find(({ index }) => index === item.index) ?? new Block(item);
      this.finish(
        block,
        by,
        by === "gateway" ? objectText({ type: BLOCK_STOP, index: item.index }) : undefined,
        flaw,
      );
    }
  }

  private readError(data: string): Signal {
    const failure = errorIn(data, "The upstream reported an error.");
    if (failure.upstreamCode !== "overloaded_error") return failure;
    this.overload = failure;
    return { lost: "overloaded", failure };
  }

  private readStart(data: string, event: JsonObject): Signal | undefined {
    const message = asObject(event.message);
    if (!message) return outOfPlace(MESSAGE_START);
    const text = member(data, "message");
    const first = !this.notes.run.started;
    this.notes.onLeg({ usage: asObject(message.usage) ?? {} });
    this.noteContainer(text);
    if (first) {
      this.notes.onRun({ started: true });
      this.log.tell({ type: "response_opened", event: data, first });
    }
    // A call from within code comes whole in the start. The client gets only the first start as it came.
    for (const [index, block] of elements(member(text, "content")).entries()) {
      if (first)
        this.log.tell({ type: "item_finished", item: this.openItem(block).index, text: block, by: "recap" });
      else for (const made of eventsOfBlock(block, index)) this.read(made);
    }
    this.notes.onLeg({ stopReason: asString(message.stop_reason) });
    return undefined;
  }

  private readBlockStart(data: string, event: JsonObject): Signal | undefined {
    if (!asObject(event.content_block) || this.open.has(event.index)) return outOfPlace(BLOCK_START);
    // A stop reason that a block follows was not the end, and must not make a leg that is cut look whole.
    if (this.notes.leg.stopReason) this.notes.onLeg({ stopReason: "" });
    const text = member(data, "content_block") as Json;
    const item = this.openItem(text);
    const placed = patch(data, { index: item.index, content_block: 0 });
    this.log.tell({ type: "item_announced", item: item.index, text, event: placed });
    this.open.set(event.index, new Block(item));
    return undefined;
  }

  private readOfBlock(type: string, data: string, event: JsonObject, name?: string): Signal | undefined {
    const block = this.open.get(event.index);
    if (!block) return outOfPlace(type);
    const item = block.index;
    const deltaType = asObject(event.delta)?.type;
    if (type === BLOCK_STOP) {
      this.open.delete(event.index);
      this.finish(block, "event", patch(data, { index: item }));
    } else if (block.take(deltaType, member(data, "delta"))) {
      const field = APPENDING.get(deltaType as string) as string;
      this.deltas = deltasLike(data, name, { item, field, shown: this.streams });
      this.log.tell(this.deltas.first);
    } else if (this.streams)
      this.log.tell({ type: "detail", item, part: 0, event: patch(data, { index: item }) });
    return undefined;
  }

  private readClosing(data: string, event: JsonObject): undefined {
    const { usage = {}, stopReason, closing } = this.notes.leg;
    this.noteContainer(member(data, "delta"));
    this.notes.onLeg({
      closing: closing ? merged(closing, data) : data,
      stopReason: asString(asObject(event.delta)?.stop_reason) || stopReason,
      usage: overlay(usage, asObject(event.usage) ?? {}),
    });
  }

  /** An event that nobody has described may change the block that it names. */
  private relay(data: string, event: JsonObject, name: string | undefined): void {
    const block = this.open.get(event.index);
    block?.take(undefined, undefined);
    if (this.streams)
      this.log.tell({ type: "opaque", data: block ? patch(data, { index: block.index }) : data, name });
  }

  private noteContainer(holder: Json | undefined): void {
    const container = member(holder, "container");
    if (container?.startsWith("{")) this.notes.onRun({ container });
  }

  private openItem(block: Json): OpenItem {
    const { output } = this.log.state;
    const item = output.count;
    this.log.tell({ type: "item_opened", item, itemType: gistOf(block).type });
    return output.open.get(item) as OpenItem;
  }

  private finish(block: Block, by: ItemFinished["by"], event?: Json, flawAtLeast?: Flaw): void {
    const { text, flaw = flawAtLeast } = block.build();
    if (flaw) this.notes.onRun({ [`flaw${block.index}`]: flaw });
    this.log.tell({ type: "item_finished", item: block.index, text, by, event });
  }
}
