/**
 * Filters a leg that follows a hidden message, which is the gateway's request for the rest of a text. The
 * client is shown neither the words that the model was asked to repeat, nor any thinking. A thinking block is
 * signed together with the hidden message, so the API would refuse the block in the client's next turn, which
 * lacks that message.
 */
import { member, objectText, patch, Raw } from "../../core/json/text.ts";
import { asObject, asString, type JsonObject, parseObject } from "../../core/json/value.ts";
import type { Json } from "../../core/log/format.ts";
import type { RunLog } from "../../core/log/recorder.ts";
import type { Seam, SeamVerdict } from "../mending/seam.ts";
import { Block, isThought, UnseenBlock } from "./blocks.ts";
import { BLOCK_DELTA, BLOCK_START, BLOCK_STOP, MESSAGE_DELTA, MESSAGE_STOP } from "./events.ts";
import { seamAside, textOf } from "./history.ts";
import type { LegBlocks } from "./leg-blocks.ts";

/** What to do with an event. `discard` drops the whole leg, because its reply does not continue the text. */
export type FilterVerdict = "hidden" | "shown" | "discard";

export class SeamFilter {
  private readonly thinking = new Map<unknown, UnseenBlock>();
  /** Finished thinking blocks. A history must not end in one, so they are stored only once something follows. */
  private thoughts: Json[] = [];
  /** The reply's text block, while all its text so far is the repeat. */
  private text?: { index: unknown; start: Json; citations: Json[] };

  /** `seam` is set until the reply has proved to be the rest of the text. */
  constructor(
    private readonly log: RunLog,
    private readonly blocks: LegBlocks,
    public seam?: Seam,
  ) {}

  take(type: string | undefined, data: Json, event: JsonObject): FilterVerdict {
    const thought = this.thinking.get(event.index);
    const block = type === BLOCK_START ? asObject(event.content_block) : undefined;
    if (isThought(block?.type)) {
      this.thinking.set(event.index, new UnseenBlock(member(data, "content_block") as Json));
    } else if (thought && type === BLOCK_STOP) {
      this.thinking.delete(event.index);
      this.thoughts.push(thought.text);
    } else if (thought) thought.add(asObject(event.delta)?.type, member(data, "delta"));
    else if (this.seam) return this.checkAgainstSeam(this.seam, type, data, event);
    else {
      if (block || type === MESSAGE_DELTA) this.keepThoughts();
      return "shown";
    }
    return "hidden";
  }

  private checkAgainstSeam(
    seam: Seam,
    type: string | undefined,
    data: Json,
    event: JsonObject,
  ): FilterVerdict {
    const [block, delta] = [asObject(event.content_block), asObject(event.delta)];
    if (type === BLOCK_START && block?.type === "text") {
      this.text = { index: event.index, start: data, citations: [] };
      return this.applyVerdict(seam, seam.add(asString(block.text) ?? ""));
    }
    if (type === BLOCK_DELTA && delta?.type === "text_delta" && this.text)
      return this.applyVerdict(seam, seam.add(asString(delta.text) ?? ""));
    if (type === BLOCK_DELTA) this.text?.citations.push(data);
    if (type !== BLOCK_START && type !== MESSAGE_DELTA && type !== MESSAGE_STOP) return "hidden";

    const endsWell = block
      ? asString(block.type)?.endsWith("tool_use")
      : (delta?.stop_reason ?? "end_turn") === "end_turn";
    if (!endsWell || this.applyVerdict(seam, seam.end(block !== undefined)) === "discard") return "discard";
    this.blocks.finishOpen("gateway");
    return "shown";
  }

  private applyVerdict({ request }: Seam, verdict: SeamVerdict): FilterVerdict {
    if (typeof verdict === "string") return verdict === "discard" ? verdict : "hidden";
    const { log, blocks, text } = this;
    const { repeat, rest } = verdict;
    const { open, count } = log.state.output;
    let item = open.get(count - 1);
    if (text && item) blocks.resume(item, text.index);
    else if (text && rest !== "") {
      const empty = patch(member(text.start, "content_block") as Json, { text: "" });
      item = blocks.start(patch(text.start, { content_block: new Raw(empty) }), text.index);
    }
    const at = item && textOf(new Block(item).build().text).length;
    log.tell({ type: "aside", text: seamAside({ request, thoughts: this.thoughts, repeat, at }) });
    this.seam = undefined;
    this.thoughts = [];
    if (!text || rest === "") return "hidden";
    const delta = objectText({
      type: BLOCK_DELTA,
      index: text.index,
      delta: { type: "text_delta", text: rest },
    });
    // The model may cite again what it repeats.
    const citations = text.citations.filter(
      (data) => !blocks.at(text.index)?.mayHaveCited(member(data, "delta")),
    );
    for (const data of [...citations, delta])
      blocks.read(BLOCK_DELTA, data, parseObject(data) ?? {}, BLOCK_DELTA);
    return "hidden";
  }

  private keepThoughts(): void {
    for (const text of this.thoughts.splice(0)) this.log.tell({ type: "aside", text });
  }
}
