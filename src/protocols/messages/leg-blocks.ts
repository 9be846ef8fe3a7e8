/** Turns one leg's events about blocks into facts. The upstream's indexes start again in each leg, and the client's do not. */
import { BLANKS, PADDING } from "../../core/json/template.ts";
import { member, objectText, patch, Raw, splice } from "../../core/json/text.ts";
import { asObject, type JsonObject } from "../../core/json/value.ts";
import { DeltaPattern } from "../../core/log/delta-pattern.ts";
import type { ItemFinished, Json } from "../../core/log/format.ts";
import type { OpenItem } from "../../core/log/output.ts";
import type { RunLog } from "../../core/log/recorder.ts";
import { APPENDING, Block, blockInfoOf, type Flaw } from "./blocks.ts";
import { BLOCK_STOP } from "./events.ts";
import type { Notes } from "./notes.ts";

export class LegBlocks {
  /** The pattern of the last frame, if that frame was a delta. */
  deltas?: DeltaPattern;
  private lastShift?: number;
  /** By the upstream's index. */
  private readonly open = new Map<unknown, Block>();

  /** `built` has the open blocks of earlier legs too, so that a text keeps its citations over a seam. */
  constructor(
    private readonly log: RunLog,
    private readonly notes: Notes,
    private readonly streams: boolean,
    private readonly built: WeakMap<OpenItem, Block>,
  ) {}

  get anyFlawed(): boolean {
    return [...this.open.values()].some(({ flaw }) => flaw);
  }

  /** Add this to the upstream's index to get the client's. */
  get shift(): number {
    return this.lastShift ?? this.notes.leg.from ?? 0;
  }

  at(index: unknown): Block | undefined {
    return this.open.get(index);
  }

  start(data: Json, index: unknown): OpenItem {
    const text = member(data, "content_block") as Json;
    const item = this.openItem(text);
    const placed = patch(data, { index: item.index, content_block: 0 });
    this.log.tell({ type: "item_announced", item: item.index, text, event: placed });
    this.blockOf(item).hasEveryDelta = true;
    return this.resume(item, index);
  }

  /** Applies this leg's later events with `index` to the block `item`. */
  resume(item: OpenItem, index: unknown): OpenItem {
    this.open.set(index, this.blockOf(item));
    if (typeof index === "number") this.lastShift = item.index - index;
    return item;
  }

  /** Records a block without events: the client had it in `message_start`, or does not stream. */
  addWhole(text: Json): void {
    this.log.tell({ type: "item_finished", item: this.openItem(text).index, text, by: "recap" });
  }

  /** A delta or a stop, of a block that is open. */
  read(type: string, data: Json, event: JsonObject, name?: string): void {
    const block = this.open.get(event.index) as Block;
    const item = block.index;
    const deltaType = asObject(event.delta)?.type;
    if (type === BLOCK_STOP) {
      this.open.delete(event.index);
      this.finish(block, "event", patch(data, { index: item }));
    } else if (block.take(deltaType, member(data, "delta"))) {
      const field = APPENDING.get(deltaType as string) as string;
      this.deltas = this.patternOf(data, name, item, field);
      this.log.tell(this.deltas.first);
    } else if (this.streams)
      this.log.tell({ type: "detail", item, part: 0, event: patch(data, { index: item }) });
  }

  /** Finishes the blocks that are left open. With `by: "gateway"` the client is told so. */
  finishOpen(by: "leg_end" | "gateway", flaw?: Flaw): void {
    for (const item of this.log.state.output.open.values()) {
      const event = by === "gateway" ? objectText({ type: BLOCK_STOP, index: item.index }) : undefined;
      this.finish(this.blockOf(item), by, event, flaw);
    }
    this.open.clear();
  }

  /** The pattern that recognises further deltas like `data`, whose text is in the member `field`. */
  private patternOf(data: string, name: string | undefined, item: number, field: string): DeltaPattern {
    const delta = member(data, "delta") as Json;
    const text = (member(delta, field) as Json).slice(1, -1);
    const blank = `"${BLANKS[0]}"`;
    const template = `${unpadded(splice(data, { delta: splice(delta, { [field]: blank }) }))}${PADDING}}`;
    if (!this.streams)
      return new DeltaPattern({ type: "delta", item, part: 0, values: [text] }, template, name);

    const placed = patch(data, { index: item, delta: new Raw(patch(delta, { [field]: new Raw(blank) })) });
    // The padding hides each text's length from whoever watches the wire, so the client's frames keep it.
    const form = `${placed.slice(0, -1)}${BLANKS[1]}}`;
    const padding = " ".repeat(data.length - unpadded(data).length - 1);
    return new DeltaPattern({ type: "delta", item, part: 0, form, values: [text, padding] }, template, name);
  }

  private blockOf(item: OpenItem): Block {
    const block = this.built.get(item) ?? new Block(item);
    this.built.set(item, block);
    return block;
  }

  private openItem(block: Json): OpenItem {
    const { output } = this.log.state;
    const item = output.count;
    this.log.tell({ type: "item_opened", item, itemType: blockInfoOf(block).type });
    return output.open.get(item) as OpenItem;
  }

  private finish(block: Block, by: ItemFinished["by"], event?: Json, flawAtLeast?: Flaw): void {
    const { text, flaw = flawAtLeast } = block.build();
    if (flaw) this.notes.onRun({ [`flaw${block.index}`]: flaw });
    this.log.tell({ type: "item_finished", item: block.index, text, by, event });
  }
}

/** The event without its closing brace and the white space around that brace. */
function unpadded(data: string): string {
  return data.trimEnd().slice(0, -1).trimEnd();
}
