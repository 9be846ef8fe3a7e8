/**
 * Handles an upstream that crashes and starts its open item again. An agent server says so with
 * `response.resumed`. Foundry only repeats its opening events, which other servers do without having crashed.
 * So repeated openings are held back until the next event shows whether there was a restart.
 */
import { elements, member } from "../../core/json/text.ts";
import { asNumber, asObject } from "../../core/json/value.ts";
import type { Json } from "../../core/log/format.ts";
import {
  CREATED,
  IN_PROGRESS,
  ITEM_ADDED,
  isEnding,
  type UpstreamEvent,
} from "../responses-format/events.ts";
import type { EventRecorder } from "./event-recorder.ts";
import type { MissedEvents } from "./missed-events.ts";
import type { Notes } from "./notes.ts";
import type { Request } from "./request.ts";
import type { SequenceNumbers } from "./sequence-numbers.ts";

export class Restarts {
  private held: UpstreamEvent[] = [];

  constructor(
    private readonly notes: Notes,
    private readonly numbers: SequenceNumbers,
    private readonly events: EventRecorder,
    private readonly missed: MissedEvents,
    private readonly request: Request,
  ) {}

  /** Holds a repeated opening event back if it may be the sign of a restart. Returns whether it did. */
  holds(event: UpstreamEvent, reattached: boolean): boolean {
    const { id, openings = [], closed, keepsWork } = this.notes.run;
    const comesAgain = openings.includes(event.type ?? "") || this.held.length > 0;
    if (closed || !comesAgain || asObject(event.value.response)?.id !== id) return false;
    const createdAnew = keepsWork && event.type === CREATED && !this.events.repeatsCreated(event);
    const holds = reattached || createdAnew || this.held.length > 0 || this.request.isToAgent;
    if (holds) this.held.push(event);
    return holds;
  }

  /** Given the event that follows the held ones, returns those that the client is to see after all. */
  settle(next?: UpstreamEvent): UpstreamEvent[] {
    if (this.held.length === 0) return this.held;
    const held = this.held.splice(0);
    const snapshot = held.findLast(({ type }) => type === IN_PROGRESS);
    const kept = elements(member(member(snapshot?.data, "response"), "output"));
    const index = asNumber(next?.value.output_index) ?? 0;
    if (!(next?.type === ITEM_ADDED && index <= kept.length) && !isEnding(next?.type)) return held;
    if (snapshot) this.startAgain(snapshot, kept);
    return [];
  }

  resume(event: UpstreamEvent): void {
    const { openings = [], closed } = this.notes.run;
    this.held = [];
    this.startAgain(event, []);
    this.notes.onRun({ resumed: true, reopening: openings.length > 0 && !closed, terminal: null });
  }

  /** The upstream's output is now `kept`, and it will use the later indexes again. */
  private startAgain(event: UpstreamEvent, kept: Json[]): void {
    this.missed.send(kept, "restarted");
    this.numbers.raiseNumbersAfter(event);
    this.notes.onRun({ shift: this.events.nextIndex - kept.length });
  }
}
