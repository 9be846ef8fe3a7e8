/**
 * The legs of a model's API that keeps nothing and never pauses. An unbroken leg goes to the client as it
 * came, and a broken one is mended by `mending.ts`. The protocol supplies a `Wire`, which knows its events.
 */

import type { Failure } from "../../core/errors.ts";
import type { RequestBody } from "../../core/json/request-body.ts";
import { type JsonObject, parseObject } from "../../core/json/value.ts";
import type { DeltaPattern } from "../../core/log/delta-pattern.ts";
import type { Awaited, LostProtection, RunSpec, SentAs } from "../../core/log/format.ts";
import { noteResponseId, noteUsage } from "../../core/log/leg-notes.ts";
import { ProtocolNotes } from "../../core/log/notes.ts";
import type { RunLog } from "../../core/log/recorder.ts";
import { isDeliberate } from "../../core/run/failures.ts";
import type {
  Conclusion,
  Continuation,
  Fallback,
  Hold,
  IdleLimits,
  Legs,
  LegVerdict,
  Mender,
  ReplyVerdict,
  Signal,
  Stop,
  UpstreamReply,
} from "../../core/run/legs.ts";
import { DONE } from "../../core/sse/frames.ts";
import type { Frame, FrameReader } from "./held-leg.ts";
import type { HoldLevel, Role } from "./hold.ts";
import { Mending, UNSTREAMED_TIMEOUT } from "./mending.ts";
import { errorIn, judgeRefusal, mayPass } from "./reported-errors.ts";
import type { Seam } from "./seam.ts";

/** What a protocol's reader notes on each leg, for these legs to go by. */
export type RelayNotes = {
  /** Whether the leg has brought any event. */
  heard?: true;
  /** Set once the answer is over: `completed`, or the reason why it is incomplete. An empty string clears it. */
  ending?: string;
  /** The reader could not follow the leg's events, so the leg cannot be mended. */
  relayed?: true;
};

/** An error inside a stream. If it `isLast`, no other frame belongs to it. */
export interface ErrorEvent {
  error: string;
  isLast: boolean;
  /** Clients would not notice it, so if it cannot be mended they get a broken connection in its place. */
  looksLikeSuccess?: boolean;
}

export interface WireReader extends FrameReader {
  /** Asked for each frame as it comes, long before `read` if the frame is held. */
  roleOf(data: string, name: string | undefined): Role | ErrorEvent;
}

export interface Wire {
  readonly request: RequestBody;
  /** Whether the request lets the server do something that must not be done twice. */
  readonly acts: boolean;
  /** Whether all that the client has is reasoning. Another attempt would begin again, and many clients ignore it. */
  readonly hasOnlyReasoning?: boolean;
  /** How the run could go on from what the client has. `again` sends the answer so far, with no hidden message. */
  plan(): "again" | "seam" | undefined;
  trailingText(): string;
  nextLeg(seam: Seam | undefined): Buffer;
  /** `showedMore`: the last leg added something to the answer. */
  nextLegIs(seam: Seam | undefined, showedMore: boolean): SentAs;
  newReader(seam: Seam | undefined): WireReader;
  /** What the finished answer waits for. `whole` is the reply, if it came as JSON and so is in no log. */
  awaits(whole: JsonObject | undefined): Awaited | undefined;
  /** Tells the log an event that clients count as a sign of life, if the stream is ready for one. */
  showLife(): void;
  /** Tells the log one of the frames of the upstream's error. */
  showError(frame: Frame): void;
  readonly fallback?: Fallback;
  /** For an error status that means something particular to the leg that was sent. */
  judgeRefusal?(reply: UpstreamReply, failure: Failure): ReplyVerdict | undefined;
  /** Whether a reply that is not streamed holds only part of an answer, though its status says success. */
  isCutShort?(reply: JsonObject): boolean;
  /** No more of the leg will be read. If the answer is whole, this gives the client what it lacks of its ending. */
  legStopped?(stop: Stop): void;
}

export interface RelaySettings {
  idleTimeout: number;
  stallAfter: number;
}

/** How long to wait for the rest of an error's frames, and for the body's end after `[DONE]`. */
const LINGER = 1000;

const NOT_A_STREAM: Failure = {
  code: "upstream_invalid_response",
  message: "The upstream answered the request for the rest of a stream with something else.",
};

function isHalfFrame(data: string): boolean {
  return data.startsWith("{") ? !parseObject(data) : data !== DONE && DONE.startsWith(data);
}

export class RelayLegs implements Legs, Continuation, Mender, Hold {
  readonly continuation: Continuation = this;
  readonly mender: Mender = this;
  readonly hold: Hold = this;
  readonly fallback?: Fallback;
  readonly streams: boolean;
  private readonly notes: ProtocolNotes<Record<string, never>, RelayNotes>;
  private readonly mending: Mending;
  private reader?: WireReader;
  /** The upstream's error, unless the stream has gone on after it. */
  private error?: { event: string; frames: Frame[] };
  private saidDone = false;
  /** Half a frame after the answer's ending. A client would raise on it, so it is dropped unless the stream goes on. */
  private halfFrame?: Frame;
  /** The answer, if it came as one JSON reply. */
  private whole?: JsonObject;
  /** As things stood at the last call of `showLife`. */
  private atLastLook = { cursor: -1, heard: false };

  constructor(
    spec: RunSpec,
    private readonly log: RunLog,
    private readonly wire: Wire,
    level: HoldLevel,
    private readonly settings: RelaySettings,
  ) {
    this.fallback = wire.fallback;
    this.streams = spec.streams === true;
    this.notes = new ProtocolNotes(log);
    this.mending = new Mending(log, this.streams ? level : "all", () => wire.trailingText());
  }

  get anyEvent(): boolean {
    return this.notes.leg.heard === true;
  }

  get hasOnlyReasoning(): boolean {
    return this.wire.hasOnlyReasoning === true;
  }

  get showedMore(): boolean {
    return this.mending.showedMore && !this.hasOnlyReasoning;
  }

  get heldBytes(): number {
    return this.mending.heldBytes;
  }

  get deltas(): DeltaPattern | undefined {
    return this.error || this.halfFrame ? undefined : this.mending.deltas;
  }

  /** A direct client reads on after the ending for as long as the body lasts, since an agent's server may go on. */
  get lingerFor(): number | undefined {
    if (this.error || (this.saidDone && this.notes.leg.ending)) return LINGER;
    return this.notes.leg.ending ? this.settings.idleTimeout : undefined;
  }

  /** During a mend the client is kept alive, so its own time limit would not end a wait for the status. */
  get idleLimits(): IdleLimits {
    const { idleTimeout, stallAfter } = this.settings;
    // The other model must have its turn before the client gives up. A reply that is not streamed may
    // only be slow, so it gets the longer limit.
    if (this.fallback?.isTaken === false) {
      const limit = this.streams ? stallAfter : idleTimeout;
      return { status: limit, body: limit };
    }
    if (!this.streams) return { status: Math.max(idleTimeout, UNSTREAMED_TIMEOUT), body: 0 };
    return { status: this.log.state.opened ? stallAfter : idleTimeout, body: idleTimeout };
  }

  get firstError(): Failure | undefined {
    const { event } = this.mending.failure ?? {};
    return event === undefined ? undefined : { ...errorIn(parseObject(event)), upstreamStatus: 200 };
  }

  get maySendBeside(): boolean {
    return !this.streams && !this.mending.hasReadLeg && !this.wire.acts;
  }

  /** Some clients retry by themselves until they have content, and do so sooner than the gateway would. */
  get leavesStallToClient(): boolean {
    const { phase, output } = this.log.state;
    const hasNoContent = output.count === 0 || this.hasOnlyReasoning;
    return this.streams && phase === "leg" && this.mending.hasReadLeg && (hasNoContent || !this.canContinue);
  }

  get canContinue(): boolean {
    const { error, wire } = this;
    if (this.notes.leg.relayed || (error && !this.isWorthMending(error.event))) return false;
    return this.mending.allowsAttempt(wire.acts) && wire.plan() !== undefined && wire.request.isValid;
  }

  get unprotected(): LostProtection | undefined {
    return this.notes.leg.relayed && "relayed";
  }

  get nextLegIs(): SentAs {
    return this.wire.nextLegIs(this.mending.seam(), this.showedMore);
  }

  prepareNextLeg(): void {
    this.mending.noteDropped();
  }

  nextLeg(): Buffer {
    return this.wire.nextLeg(this.mending.seam());
  }

  legStarted(): void {
    this.mending.legStarted();
    this.error = undefined;
    this.halfFrame = undefined;
    this.saidDone = false;
    this.reader = this.wire.newReader(this.mending.seam());
    this.mending.readWith(this.reader);
  }

  legAccepted(): void {
    this.mending.hasReadLeg = true;
  }

  readFrame(data: string, name: string | undefined): Signal | undefined {
    const delta = this.deltas?.read(data, name);
    if (delta) {
      this.log.tell(delta);
      return undefined;
    }
    if (this.halfFrame) this.mending.take(this.halfFrame, "aside");
    const frame = { data, name };
    this.halfFrame = this.notes.leg.ending && isHalfFrame(data) ? frame : undefined;
    if (this.halfFrame) return undefined;
    const role = (this.reader as WireReader).roleOf(data, name);
    this.notes.onLeg({ heard: true });
    this.atLastLook.heard = true;
    this.saidDone = data.trim() === DONE;
    if (typeof role === "object" && "error" in role) return this.takeError(frame, role);
    if (this.error && this.saidDone) return this.takeError(frame, { error: data, isLast: true });
    return this.goOnAfterError() ?? this.mending.take(frame, role);
  }

  judgeReply(reply: UpstreamReply): ReplyVerdict {
    const text = new TextDecoder().decode(reply.body);
    const value = parseObject(text);
    if (reply.status >= 300) {
      const failure = errorIn(value, `The upstream answered ${reply.status}.`);
      return this.wire.judgeRefusal?.(reply, failure) ?? judgeRefusal(reply, failure);
    }
    if (value ? this.wire.isCutShort?.(value) : /^\s*(\{|$)/.test(text)) return { is: "torn" };
    if (this.log.state.opened) return { is: "unusable", failure: NOT_A_STREAM, wouldMislead: false };
    this.whole = value;
    return { is: "whole", relayable: true };
  }

  /** The client gets the reply byte for byte. */
  readWhole(): Signal {
    noteResponseId(this.log, this.whole?.id);
    noteUsage(this.log, this.whole?.usage);
    this.notes.onLeg({ ending: "completed" });
    return "done";
  }

  endLeg(stop: Stop): LegVerdict {
    const { mending, wire, error } = this;
    wire.legStopped?.(stop);
    const { ending } = this.notes.leg;
    if (ending) {
      if (ending === "completed") return { is: "completed", conclusion: { awaits: wire.awaits(this.whole) } };
      return { is: "incomplete", conclusion: { incompleteReason: ending } };
    }
    if (wire.acts) mending.keepActions();
    mending.noteBreak(stop, { ...error, seam: wire.plan() === "seam" });
    return { is: "interrupted" };
  }

  cutShort(failure: Failure): Conclusion {
    if (isDeliberate(failure)) return {};
    const { mending, wire } = this;
    const { frames = [] } = mending.failure ?? {};
    const repeat = wire.acts ? {} : ({ mayRepeat: true } as const);
    // If the upstream was never reached, an error status tells the client more than a broken connection.
    if (failure.code === "upstream_unreachable" && !this.log.state.worked) return {};
    mending.releaseBeforeFailure();
    if (frames.length === 0 || !this.streams) return { ...repeat, breaks: true };
    for (const frame of frames) wire.showError(frame);
    return { ...repeat, toldOtherwise: true };
  }

  holdLess(): Signal | undefined {
    return this.mending.holdLess();
  }

  /** While the upstream is silent the client gets no such event, so that its own watchdog still works. */
  showLife(): void {
    const { log, atLastLook } = this;
    const isBusy = atLastLook.heard || log.state.phase === "ready" || !this.mending.hasReadLeg;
    if (this.streams && isBusy && log.cursor === atLastLook.cursor) this.wire.showLife();
    this.atLastLook = { cursor: log.cursor, heard: false };
  }

  private isWorthMending(error: string): boolean {
    const { fallback } = this;
    return mayPass(error) || (fallback?.isTaken === false && fallback.helpsWith(errorIn(parseObject(error))));
  }

  private takeError(frame: Frame, { error, isLast, looksLikeSuccess }: ErrorEvent): Signal | undefined {
    this.error ??= { event: error, frames: [] };
    if (!looksLikeSuccess) this.error.frames.push(frame);
    const failure = errorIn(parseObject(this.error.event));
    return isLast
      ? { lost: /overload/i.test(failure.upstreamCode ?? "") ? "overloaded" : "error", failure }
      : undefined;
  }

  /** An error that other events follow was not the stream's end. The client gets it in its place. */
  private goOnAfterError(): Signal | undefined {
    const { frames = [] } = this.error ?? {};
    this.error = undefined;
    for (const frame of frames) {
      const signal = this.mending.take(frame, "odd");
      if (signal) return signal;
      this.notes.onLeg({ relayed: true });
    }
    return undefined;
  }
}
