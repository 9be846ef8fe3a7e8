/**
 * Turns one leg's events into facts. Servers repeat events and skip starts and stops, and clients cope.
 * So an event that fits nowhere is no failure: from there on the leg is relayed, and cannot be mended.
 */
import { elements, member, patch } from "../../core/json/text.ts";
import { asNumber, asObject, asString, type JsonObject, parseObject } from "../../core/json/value.ts";
import type { Json } from "../../core/log/format.ts";
import type { RunLog } from "../../core/log/recorder.ts";
import type { Signal } from "../../core/run/legs.ts";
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
import type { Hiding } from "./hiding.ts";
import type { LegBlocks } from "./leg-blocks.ts";
import type { Notes } from "./notes.ts";
import { eventsOfBlock } from "./whole.ts";

interface Frame {
  data: string;
  name?: string;
}

export class Reading {
  /** The upstream's error event. */
  error?: Json;
  /** Whether a block's event has come after the leg's ending, which may then not have been its end. */
  wentOn = false;
  /** It is half a frame if the body ends here, and no client would have read it. */
  private unparsed?: Frame;

  constructor(
    private readonly log: RunLog,
    private readonly notes: Notes,
    private readonly streams: boolean,
    readonly blocks: LegBlocks,
    readonly closing: Closing,
    private readonly hiding?: Hiding,
  ) {}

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
    if (type === MESSAGE_START && usage && this.isStitched) return undefined;
    if (relayed || stopped) return this.relay(frame, event, type);
    if (type === MESSAGE_START && !usage && asObject(event.message)) return this.readStart(data, event);
    const isOfMessage = type?.startsWith("message_") || type?.startsWith("content_block_");
    if (isOfMessage && !usage) return this.relay(frame, event, type);
    const fate = this.hiding?.take(type, data, event) ?? "shown";
    if (fate !== "shown") return fate === "discard" ? "discarded" : undefined;

    if (type === MESSAGE_DELTA) closing.hold(data, event);
    else if (type === MESSAGE_STOP) {
      closing.stopEvent = data;
      if (stopReason === PAUSE || !this.streams) return "done";
      // A direct client reads on until the body ends, and so does the gateway.
      closing.finish();
    } else if (!isOfMessage) this.readUnknown(frame, event);
    else if (!this.fits(type, event)) return this.relay(frame, event, type);
    else if (type === BLOCK_START) {
      // A start's stop reason that a block follows was not the end, and must not make a cut leg look whole.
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
    const keepsIndex = this.isStitched || event.index === this.log.state.output.count;
    return !isOpen && keepsIndex && asObject(event.content_block) !== undefined;
  }

  /** Whether the client has had part of another leg. */
  private get isStitched(): boolean {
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
    // A call from within code comes whole in the start. The client gets only the first start as it came.
    for (const [index, block] of elements(member(text, "content")).entries()) {
      if (first || !this.streams) this.blocks.addWhole(block);
      else if (eventsOfBlock(block, index).some((made) => this.read(made))) return "discarded";
    }
    if (!this.hiding?.seam) this.notes.onLeg({ stopReason: asString(message.stop_reason) });
    return undefined;
  }

  /** An event that nobody has described may change the block that it names. */
  private readUnknown({ data, name }: Frame, event: JsonObject): void {
    const block = this.blocks.at(event.index);
    block?.take(undefined, undefined);
    if (!this.streams) return;
    if (this.notes.leg.stopReason !== PAUSE) this.closing.release();
    this.log.tell({ type: "opaque", data: block ? patch(data, { index: block.index }) : data, name });
  }

  /** Gives up following the leg. Only its ending is still looked for. */
  private relay({ data, name }: Frame, event: JsonObject, type?: string): Signal | undefined {
    const { closing, notes } = this;
    if (!this.streams) return NOT_REBUILT;
    // It could not be told which of the events that follow must stay hidden.
    if (this.hiding && !notes.leg.stopped) return "unreadable";
    notes.onLeg({ relayed: true });
    if (type === MESSAGE_DELTA) closing.hold(data, event);
    closing.release();
    if (type === MESSAGE_DELTA || type === MESSAGE_STOP) this.wentOn = false;
    else if (type?.startsWith("content_block_")) this.wentOn = true;

    const index = asNumber(event.index);
    const shifted =
      this.isStitched && index !== undefined && patch(data, { index: index + this.blocks.shift });
    const isLaterStart =
      type === MESSAGE_START && notes.run.started && this.log.state.timeline.counts.legs > 1;
    if (type === MESSAGE_STOP) closing.stop(data);
    else if (type !== MESSAGE_DELTA && !isLaterStart)
      this.log.tell({ type: "opaque", data: shifted || data, name });
    return undefined;
  }
}
