/**
 * Turns one leg's events into facts. Servers repeat events and skip starts and stops, and clients cope.
 * So an event that fits nowhere is no failure: from there on the leg is relayed, and cannot be mended.
 */
import { elements, member, patch } from "../../core/json/text.ts";
import { asNumber, asObject, asString, type JsonObject, parseObject } from "../../core/json/value.ts";
import type { DeltaPattern } from "../../core/log/delta-pattern.ts";
import type { Json } from "../../core/log/format.ts";
import type { RunLog } from "../../core/log/recorder.ts";
import type { Signal } from "../../core/run/legs.ts";
import type { Frame, FrameReader } from "../mending/held-leg.ts";
import { type Closing, PAUSE } from "./closing.ts";
import {
  BLOCK_DELTA,
  BLOCK_START,
  BLOCK_STOP,
  MESSAGE_DELTA,
  MESSAGE_START,
  MESSAGE_STOP,
} from "./events.ts";
import { errorIn, NOT_REBUILT } from "./failures.ts";
import type { LegBlocks } from "./leg-blocks.ts";
import type { Notes } from "./notes.ts";
import type { SeamFilter } from "./seam-filter.ts";
import { eventsOfBlock } from "./whole.ts";

export class LegReader implements FrameReader {
  /** The upstream's error event. */
  error?: Json;
  /**
   * Whether a block's event has come after the leg's ending. If so, that ending does not show the leg to be
   * complete.
   */
  blocksAfterEnding = false;
  /**
   * A frame that is not JSON. It is relayed only if another follows: at the body's end it is a cut frame,
   * which clients drop.
   */
  private unparsed?: Frame;

  constructor(
    private readonly log: RunLog,
    private readonly notes: Notes,
    private readonly streams: boolean,
    readonly blocks: LegBlocks,
    readonly closing: Closing,
    private readonly seamFilter?: SeamFilter,
  ) {}

  get deltas(): DeltaPattern | undefined {
    return this.blocks.deltas;
  }

  get isRelaying(): boolean {
    return this.notes.leg.relayed === true;
  }

  read(data: string, name?: string): Signal | undefined {
    const { blocks, unparsed } = this;
    const delta = blocks.deltas?.read(data, name);
    if (delta) {
      this.log.tell(delta);
      return undefined;
    }
    blocks.deltas = undefined;
    this.unparsed = undefined;
    const event = parseObject(data);
    const signal = unparsed && this.relay(unparsed, {});
    if (signal) return signal;
    if (event && (name === "error" || event.type === "error")) return this.readError(data);
    if (event) return this.readEvent(asString(event.type) ?? name, { data, name }, event);
    if (this.notes.leg.stopped) return this.relay({ data, name }, {});
    if (name === "error" && !data.startsWith("{")) return this.readError(data);
    if (name !== "ping") this.unparsed = { data, name };
    return undefined;
  }

  private readEvent(type: string | undefined, frame: Frame, event: JsonObject): Signal | undefined {
    const { blocks, closing } = this;
    const { data, name } = frame;
    const { usage, relayed, stopped, stopReason } = this.notes.leg;
    if (type === "ping") return undefined;
    // The client has had its start from an earlier leg.
    if (type === MESSAGE_START && usage && this.followsEarlierBlocks) return undefined;
    if (relayed || stopped) return this.relay(frame, event, type);
    if (type === MESSAGE_START && !usage && asObject(event.message)) return this.readStart(data, event);
    const isOfMessage = type?.startsWith("message_") || type?.startsWith("content_block_");
    if (isOfMessage && !usage) return this.relay(frame, event, type);
    const verdict = this.seamFilter?.take(type, data, event) ?? "shown";
    if (verdict !== "shown") return verdict === "discard" ? "discarded" : undefined;

    if (type === MESSAGE_DELTA) closing.hold(data, event);
    else if (type === MESSAGE_STOP) {
      closing.stopEvent = data;
      if (stopReason === PAUSE || !this.streams) return "done";
      // A direct client reads on until the body ends, and so does the gateway.
      closing.finish();
    } else if (!isOfMessage) this.readUnknown(frame, event);
    else if (!this.fits(type, event)) return this.relay(frame, event, type);
    else if (type === BLOCK_START) {
      // A block has followed the stop reason in `message_start`. Clear that reason, or a cut leg would look
      // complete.
      this.notes.onLeg({ stopReason: stopReason && "" });
      blocks.start(data, event.index);
    } else blocks.read(type as string, data, event, name);
    return undefined;
  }

  private fits(type: string | undefined, event: JsonObject): boolean {
    const isOpen = this.blocks.at(event.index) !== undefined;
    if (this.notes.leg.closing) return false;
    if (type !== BLOCK_START) return isOpen && (type === BLOCK_DELTA || type === BLOCK_STOP);
    // The client of a first leg must get the upstream's own indexes.
    const keepsIndex = this.followsEarlierBlocks || event.index === this.log.state.output.count;
    return !isOpen && keepsIndex && asObject(event.content_block) !== undefined;
  }

  /** Whether the client has had part of another leg. */
  private get followsEarlierBlocks(): boolean {
    return Boolean(this.notes.leg.from);
  }

  private readError(data: string): Signal {
    this.error = data;
    const failure = errorIn(data, "The upstream reported an error.");
    return { lost: failure.upstreamCode === "overloaded_error" ? "overloaded" : "error", failure };
  }

  private readStart(data: string, event: JsonObject): Signal | undefined {
    const message = asObject(event.message) ?? {};
    const text = member(data, "message");
    const first = !this.notes.run.started;
    this.notes.onLeg({ usage: asObject(message.usage) ?? {} });
    this.closing.noteContainer(text);
    if (first) {
      this.notes.onRun({ started: true });
      this.log.tell({ type: "response_opened", event: data, first });
    }
    // A tool call made by running code comes as a whole block inside `message_start`. The client only gets
    // the first leg's `message_start`, so a later leg's blocks are turned into events.
    for (const [index, block] of elements(member(text, "content")).entries()) {
      if (first || !this.streams) this.blocks.addWhole(block);
      else if (eventsOfBlock(block, index).some((made) => this.read(made))) return "discarded";
    }
    if (!this.seamFilter?.seam) this.notes.onLeg({ stopReason: asString(message.stop_reason) });
    return undefined;
  }

  /** An event of an unknown type may change the block that it names, so that block is marked as flawed. */
  private readUnknown({ data, name }: Frame, event: JsonObject): void {
    const block = this.blocks.at(event.index);
    block?.take(undefined, undefined);
    if (!this.streams) return;
    if (this.notes.leg.stopReason !== PAUSE) this.closing.release();
    this.log.tell({ type: "opaque", data: block ? patch(data, { index: block.index }) : data, name });
  }

  /** Passes the frame on without reading it into blocks. From here on, only the leg's ending is looked for. */
  private relay({ data, name }: Frame, event: JsonObject, type?: string): Signal | undefined {
    const { closing, notes } = this;
    if (!this.streams) return NOT_REBUILT;
    // A relayed leg cannot be filtered, so the client would see events that must stay hidden.
    if (this.seamFilter && !notes.leg.stopped) return "unreadable";
    notes.onLeg({ relayed: true });
    if (type === MESSAGE_DELTA) closing.hold(data, event);
    closing.release();
    if (type === MESSAGE_DELTA || type === MESSAGE_STOP) this.blocksAfterEnding = false;
    else if (type?.startsWith("content_block_")) this.blocksAfterEnding = true;

    const index = asNumber(event.index);
    const shifted =
      this.followsEarlierBlocks && index !== undefined && patch(data, { index: index + this.blocks.shift });
    const isLaterStart =
      type === MESSAGE_START && notes.run.started && this.log.state.timeline.counts.legs > 1;
    if (type === MESSAGE_STOP) closing.stop(data);
    else if (type !== MESSAGE_DELTA && !isLaterStart)
      this.log.tell({ type: "opaque", data: shifted || data, name });
    return undefined;
  }
}
