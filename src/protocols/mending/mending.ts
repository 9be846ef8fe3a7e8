/**
 * The policy for a model's stream that breaks, which all such protocols share.
 *
 *     The client's answer ends in        Then
 *     nothing, or a server's result      Send the answer so far. If that is nothing, it is the same leg again.
 *     text                               A seam: ask for the rest (`seam.ts`).
 *     anything else                      Give the client the held events, and then the failure as it came.
 *
 * `hold.ts` keeps the first two cases common. A protocol says which case it is in, and builds the next leg.
 */
import type { DeltaPattern } from "../../core/log/delta-pattern.ts";
import type { Json } from "../../core/log/format.ts";
import { ProtocolNotes } from "../../core/log/notes.ts";
import type { RunLog } from "../../core/log/recorder.ts";
import type { Hold, Signal, Stop } from "../../core/run/legs.ts";
import { type Frame, type FrameReader, HeldLeg } from "./held-leg.ts";
import type { HoldLevel, Role } from "./hold.ts";
import { Seam } from "./seam.ts";

/** How much of the answer the client had at some moment. */
export interface AnswerSize {
  blocks: number;
  deltas: number;
}

/** The failure that is being mended. It no longer applies once the answer has grown. */
export interface FailureBeingMended extends AnswerSize {
  /** The upstream's error event, if the failure came as one, and all the frames that told of it. */
  event?: Json;
  frames?: Frame[];
  /** Whether the mend asks for the rest of a text. */
  seam: boolean;
  /** How many replies did not continue that text. */
  discards: number;
  /** The tools whose calls had begun after that text. */
  tools?: readonly string[];
}

type RunNotes = { setback?: FailureBeingMended };

export type LegNotes = {
  /** The index in the run of the leg's first item, and how many deltas came before the leg. */
  from?: number;
  deltas?: number;
  /** The tools whose calls are being held. A successor must ask for them again, or they would be lost. */
  tools?: readonly string[];
};

/**
 * How long to wait for a reply that is not streamed. This is far longer than any SDK waits, so it only
 * matters for a client whose connection the gateway is keeping alive.
 */
export const UNSTREAMED_TIMEOUT = 3_600_000;

/** A model that has twice failed to repeat the quote is unlikely to do so at a third try. */
const MAX_DISCARDS = 1;

export class Mending implements Hold {
  /** Whether this driver has had the leg's stream, and so knows which calls the upstream had begun. */
  hasReadLeg = false;
  private readonly notes: ProtocolNotes<RunNotes, LegNotes>;
  private leg?: HeldLeg;
  /** The leg whose failure is being mended, with its notes. If no mend works, the client gets what it held. */
  private broken?: { leg: HeldLeg; notes: LegNotes };

  /** `trailingText` gives the text in which the client's answer ends. */
  constructor(
    private readonly log: RunLog,
    private readonly level: HoldLevel,
    private readonly trailingText: () => string,
  ) {
    this.notes = new ProtocolNotes(log);
  }

  get heldBytes(): number {
    const { leg, broken } = this;
    return (leg?.bytes ?? 0) + (broken && broken.leg !== leg ? broken.leg.bytes : 0);
  }

  get deltas(): DeltaPattern | undefined {
    return this.leg?.deltas;
  }

  get showedMore(): boolean {
    const { output, deltas } = this.log.state;
    return output.count > (this.notes.leg.from ?? 0) || deltas > (this.notes.leg.deltas ?? deltas);
  }

  get failure(): FailureBeingMended | undefined {
    const { setback } = this.notes.run;
    return setback && this.isCurrent(setback) ? setback : undefined;
  }

  /** What the next leg's reply must match, if that leg is to bring the rest of a text. */
  seam(): Seam | undefined {
    const { seam, tools } = this.failure ?? {};
    return seam ? new Seam(this.trailingText(), tools) : undefined;
  }

  /** Call this before the leg's reader is made. */
  legStarted(): void {
    const { output, deltas } = this.log.state;
    this.notes.onLeg({ from: output.count, deltas });
    this.hasReadLeg = false;
  }

  readWith(reader: FrameReader): void {
    const { seam, tools = [] } = this.failure ?? {};
    this.leg = new HeldLeg(this.level, reader, seam === true && tools.length > 0);
  }

  take(frame: Frame, role: Role): Signal | undefined {
    const leg = this.leg as HeldLeg;
    const before = leg.tools;
    const signal = leg.take(frame, role);
    if (leg.tools !== before) this.noteTools(leg.tools);
    if (this.broken && !this.failure) this.broken = undefined;
    return signal;
  }

  holdLess(): Signal | undefined {
    this.broken = undefined;
    const signal = this.leg?.holdLess();
    this.noteTools(this.leg?.tools ?? []);
    return signal;
  }

  /** Call this first when a leg has broken, if its request lets the server act. */
  keepActions(): void {
    this.leg?.releaseAnswered();
  }

  /** Records a broken leg. The first failure is kept until a mend adds something to the answer. */
  noteBreak(stop: Stop, broke: Pick<FailureBeingMended, "event" | "frames" | "seam">): void {
    const { output, deltas } = this.log.state;
    const { leg, failure } = this;
    if (!failure) this.broken = leg && { leg, notes: { ...this.notes.leg } };
    const first = failure ?? { blocks: output.count, deltas, ...broke, discards: 0 };
    const tools = [...new Set([...(first.tools ?? []), ...(this.notes.leg.tools ?? [])])];
    const discards = first.discards + Number(stop === "discarded");
    this.notes.onRun({ setback: { ...first, discards, tools: tools.length > 0 ? tools : undefined } });
  }

  /** A new leg will follow the broken one. A successor knows of held events only by the note of their tools. */
  noteDropped(): void {
    if (this.leg?.bytes || this.notes.leg.tools?.length)
      this.log.tell({ type: "leg_noted", notes: { droppedHeld: true } });
  }

  /** `acts`: the request lets the server do something that must not be done twice. */
  allowsAttempt(acts: boolean): boolean {
    if ((this.failure?.discards ?? 0) > MAX_DISCARDS) return false;
    return !acts || (this.hasReadLeg && !this.leg?.hasServerCall);
  }

  /** The run is about to fail. Read `failure` before this, since the answer grows by what was held. */
  releaseBeforeFailure(): void {
    const { broken, failure } = this;
    if (!failure) this.leg?.releaseBeforeFailure();
    else if (broken) {
      this.notes.onLeg(broken.notes);
      broken.leg.releaseBeforeFailure();
    }
  }

  isCurrent({ blocks, deltas }: AnswerSize): boolean {
    const { state } = this.log;
    return blocks === state.output.count && deltas === state.deltas;
  }

  /** Held calls need no note while the client has no content, since a successor would send the whole leg again. */
  private noteTools(tools: readonly string[]): void {
    const isNews = tools.length > 0 ? this.log.state.output.count > 0 : this.notes.leg.tools?.length;
    if (isNews) this.log.tell({ type: "noted", scope: "leg", notes: { tools }, urgent: true });
  }
}
