/** A leg's `message_delta` and `message_stop`. They are held back until it is known that the run ends with them. */
import {
  elements,
  member,
  membersOf,
  objectText,
  patch,
  Raw,
  rawArray,
  textOfMembers,
} from "../../core/json/text.ts";
import { asObject, asString, type JsonObject, overlay } from "../../core/json/value.ts";
import type { Json } from "../../core/log/format.ts";
import type { RunLog } from "../../core/log/recorder.ts";
import { MESSAGE_DELTA, MESSAGE_STOP } from "./events.ts";
import type { Notes } from "./notes.ts";
import { addUsage, usageOf } from "./usage.ts";

export const PAUSE = "pause_turn";

const STOP_EVENT = objectText({ type: MESSAGE_STOP });

export class Closing {
  /** The upstream's own `message_stop`, once it has come. */
  stopEvent?: Json;
  private held: Json[] = [];

  constructor(
    private readonly log: RunLog,
    private readonly notes: Notes,
  ) {}

  /** Clients replace an earlier `message_delta` with a later one, so each is merged with those before it. */
  hold(data: Json, event: JsonObject): void {
    const { usage = {}, stopReason, closing: before } = this.notes.leg;
    const closing = before ? merged(before, data) : data;
    this.noteContainer(member(data, "delta"));
    this.notes.onLeg({
      closing,
      stopReason: asString(asObject(event.delta)?.stop_reason) || stopReason,
      usage: overlay(usage, asObject(event.usage) ?? {}),
    });
    this.held.push(closing);
  }

  release(): void {
    for (const closing of this.held.splice(0)) this.show(this.withRunTotals(closing));
  }

  /** Gives the client whatever it lacks of the ending. */
  finish(): void {
    this.release();
    const { closed, stopped, closing, stopReason } = this.notes.leg;
    // No `message_delta` is held after a takeover, or if the stop reason came in `message_start`.
    if (!closed && (closing || (stopReason && this.notes.run.spent))) this.show(this.withRunTotals(closing));
    if (!stopped) this.stop();
  }

  stop(data = this.stopEvent ?? STOP_EVENT): void {
    this.notes.onLeg({ stopped: true });
    this.log.tell({ type: "opaque", data, name: MESSAGE_STOP });
  }

  /** The leg has paused. Stores its usage and context edits for the run's final `message_delta`. */
  keepPause(): void {
    const { state } = this.log;
    const { closing, usage = {} } = this.notes.leg;
    const pause = { blocks: state.output.count, deltas: state.deltas, closing: this.withRunTotals(closing) };
    const edits = this.editsWith(closing);
    this.held = [];
    this.notes.onRun({
      pause,
      spent: addUsage(usage, this.notes.run.spent),
      ...(edits.length > 0 && { edits }),
    });
  }

  endWith(closing: Json): void {
    this.show(closing);
    this.stop(STOP_EVENT);
  }

  noteContainer(holder: Json | undefined): void {
    const container = member(holder, "container");
    if (container?.startsWith("{")) this.notes.onRun({ container });
  }

  private show(event: Json): void {
    this.notes.onLeg({ closed: true });
    this.log.tell({ type: "response_closed", event });
  }

  /** Adds the paused legs' usage, container and edits to this leg's `message_delta`. Broken legs do not count. */
  private withRunTotals(own: Json | undefined): Json {
    const { spent, container, edits } = this.notes.run;
    const { usage = {}, stopReason } = this.notes.leg;
    if (own && !spent) return own;
    const delta = member(own, "delta") ?? objectText({ stop_reason: stopReason, stop_sequence: null });
    const management = member(own, "context_management");
    const applied_edits = rawArray(this.editsWith(own));
    return patch(own ?? objectText({ type: MESSAGE_DELTA }), {
      delta: new Raw(container ? patch(delta, { container: new Raw(container) }) : delta),
      usage: usageOf(addUsage(usage, spent)),
      ...(edits && { context_management: new Raw(patch(management ?? "{}", { applied_edits })) }),
    });
  }

  private editsWith(closing: Json | undefined): Json[] {
    const own = elements(member(member(closing, "context_management"), "applied_edits"));
    return [...(this.notes.run.edits ?? []), ...own];
  }
}

function merged(earlier: Json, later: Json, depth = 1): Json {
  const members = membersOf(earlier);
  for (const [key, value] of membersOf(later)) {
    const before = members.get(key);
    if (depth > 0 && before?.startsWith("{") && value.startsWith("{"))
      members.set(key, merged(before, value, depth - 1));
    else if (before === undefined || (value !== "null" && value !== '""')) members.set(key, value);
  }
  return textOfMembers(members);
}
