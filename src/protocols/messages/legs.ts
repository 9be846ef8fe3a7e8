/** One run of the Messages API: what its legs send, and what their endings mean. */

import type { Failure } from "../../core/errors.ts";
import type { RequestBody } from "../../core/json/request-body.ts";
import { member, stringIn } from "../../core/json/text.ts";
import { asObject, type JsonObject, overlay, parseObject } from "../../core/json/value.ts";
import type { DeltaPattern } from "../../core/log/delta-pattern.ts";
import type { LostProtection, RunSpec, SentAs } from "../../core/log/format.ts";
import { noteResponseId, noteUsage } from "../../core/log/leg-notes.ts";
import type { OpenItem } from "../../core/log/output.ts";
import type { RunLog } from "../../core/log/recorder.ts";
import type {
  Conclusion,
  Continuation,
  IdleLimits,
  Legs,
  LegVerdict,
  ReplyVerdict,
  Signal,
  Stop,
  UpstreamReply,
} from "../../core/run/legs.ts";
import { Mending, UNSTREAMED_TIMEOUT } from "../mending/mending.ts";
import { judgeRefusal } from "../mending/reported-errors.ts";
import type { Block } from "./blocks.ts";
import { Closing, PAUSE } from "./closing.ts";
import type { Options } from "./events.ts";
import { errorIn, NOT_A_MESSAGE, NOT_REBUILT } from "./failures.ts";
import { FirstLeg } from "./first-leg.ts";
import { followUp } from "./follow-up.ts";
import { hiddenMessage, historyOf, trailingText } from "./history.ts";
import { LegBlocks } from "./leg-blocks.ts";
import { LegReader } from "./leg-reader.ts";
import { MessagesMender } from "./mender.ts";
import { Notes } from "./notes.ts";
import { Roles } from "./roles.ts";
import { SeamFilter } from "./seam-filter.ts";
import { eventsOfMessage } from "./whole.ts";

export interface Settings {
  maxPauses: number;
  idleTimeout: number;
  stallAfter: number;
}

const COMPLETE_REASONS = ["end_turn", "tool_use", "stop_sequence"];
/** The stop reasons that can cut a call's input short. */
const TRUNCATING_REASONS = [
  "max_tokens",
  "model_context_window_exceeded",
  "refusal",
  "schema_enforcement_failed",
];
/** Stop reasons go into logs and metrics, so any that is not listed here is reported as "other". */
const KNOWN_REASONS = [...TRUNCATING_REASONS, PAUSE, "compaction"];

/** How long to wait for the `message_stop` after a stop reason, and for the body's end after that. */
const LINGER = 10_000;

export class MessagesLegs implements Legs, Continuation {
  readonly continuation: Continuation = this;
  readonly mender: MessagesMender;
  readonly hold: Mending;
  private readonly notes: Notes;
  private readonly streams: boolean;
  private readonly firstLeg: FirstLeg;
  private readonly built = new WeakMap<OpenItem, Block>();
  private reader: LegReader;
  private roles = new Roles();
  /**
   * True if the upstream's unstreamed reply is the run's whole answer, which the client then gets byte for
   * byte.
   */
  private relaysReply = false;

  constructor(
    spec: RunSpec,
    firstLeg: RequestBody,
    private readonly log: RunLog,
    private readonly settings: Settings,
  ) {
    const options = spec.options as Options;
    this.firstLeg = new FirstLeg(firstLeg);
    this.notes = new Notes(log);
    this.streams = options.streams;
    this.hold = new Mending(log, options.hold ?? "none", () => trailingText(log.state.output));
    this.mender = new MessagesMender(log, this.notes, this.firstLeg, options, this.hold);
    this.reader = this.newReader();
  }

  get anyEvent(): boolean {
    return this.notes.leg.usage !== undefined || this.notes.leg.relayed === true;
  }

  get lingerFor(): number | undefined {
    return this.hasEnding && !this.reader.blocksAfterEnding ? LINGER : undefined;
  }

  get canContinue(): boolean {
    return this.mender.canMend(this.reader);
  }

  /**
   * An unstreamed reply is silent until it is done, so it gets a long limit. A stream gets `stallAfter`,
   * because the gateway's pings keep the client from noticing a stall itself.
   */
  get idleLimits(): IdleLimits {
    const { idleTimeout, stallAfter } = this.settings;
    if (!this.streams) return { status: Math.max(idleTimeout, UNSTREAMED_TIMEOUT), body: 0 };
    return { status: this.log.state.opened ? stallAfter : idleTimeout, body: stallAfter };
  }

  get unprotected(): LostProtection | undefined {
    return this.notes.leg.relayed && "relayed";
  }

  get nextLegIs(): SentAs {
    if (this.hold.seam()) return "seam";
    const { output, timeline } = this.log.state;
    const { from = 0 } = this.notes.leg;
    const keptAny = [...output.finished.keys()].some((place) => place >= from);
    return keptAny || timeline.lastLeg?.end === "checkpoint" ? "continued" : "again";
  }

  nextLeg(): string | Buffer {
    const { state } = this.log;
    const { container, pause } = this.notes.run;
    const seam = this.hold.seam();
    const lines = [...historyOf(state.output), ...(seam ? [hiddenMessage(seam.request)] : [])];
    // Each delta used at least one token of `max_tokens`, and that limit starts again after each pause.
    const maxTokens = seam && this.firstLeg.tokensLeft(state.deltas - (pause?.deltas ?? 0) - seam.tokens);
    return followUp(this.firstLeg, lines, { container: stringIn(member(container, "id")), maxTokens });
  }

  legStarted(): void {
    this.hold.legStarted();
    this.reader = this.newReader();
    this.roles = new Roles();
    this.hold.readWith(this.reader);
  }

  legAccepted(): void {
    this.hold.hasReadLeg = true;
  }

  readFrame(data: string, name: string | undefined): Signal | undefined {
    const delta = this.streams ? this.deltas?.read(data, name) : undefined;
    if (delta) {
      this.log.tell(delta);
      return undefined;
    }
    // Noted before the event is held or filtered, since a leg that is discarded has used tokens too.
    if (data.includes('"message_')) this.noteMessage(parseObject(data));
    // A client that does not stream sees nothing before the end in any case.
    return this.streams
      ? this.hold.take({ data, name }, this.roles.of(data, name))
      : this.reader.read(data, name);
  }

  get deltas(): DeltaPattern | undefined {
    return this.hold.deltas;
  }

  readWhole({ body }: UpstreamReply): Signal | undefined {
    const message = new TextDecoder().decode(body);
    if (this.relaysReply) {
      this.notes.onLeg({ stopReason: stringIn(member(message, "stop_reason")), stopped: true });
      return "done";
    }
    for (const event of eventsOfMessage(message, this.streams)) {
      const signal = this.readFrame(event, undefined);
      if (signal) return signal;
    }
    return undefined;
  }

  judgeReply(reply: UpstreamReply): ReplyVerdict {
    const { status, body } = reply;
    const text = new TextDecoder().decode(body);
    if (status < 300) {
      const message = parseObject(text);
      if (!message && /^\s*(\{|$)/.test(text)) return { is: "torn" };
      const { content, stop_reason } = message ?? {};
      if (!Array.isArray(content)) return { is: "unusable", failure: NOT_A_MESSAGE, wouldMislead: false };
      const isOnlyReply = !this.log.state.opened && (stop_reason !== PAUSE || !this.mayPause);
      this.relaysReply = isOnlyReply && !this.streams;
      this.noteMessage({ message });
      return { is: "whole", relayable: this.relaysReply };
    }
    return judgeRefusal(reply, errorIn(text, `The upstream answered ${status}.`));
  }

  /** A leg that had a stop reason is complete, even if its connection broke afterwards. */
  endLeg(stop: Stop): LegVerdict {
    const { reader, mender } = this;
    const { stopReason, relayed, stopped } = this.notes.leg;
    const isCut = reader.blocksAfterEnding && !(stopped && stop === "body_ended");
    if (!this.hasEnding || isCut || (relayed && reader.error)) {
      mender.noteBreak(reader, stop);
      return { is: "interrupted" };
    }
    reader.blocks.finishOpen("leg_end", "torn");
    const flaws = mender.flawsBefore(Infinity);
    if (
      !this.streams &&
      flaws.some((flaw) => flaw !== "torn" || !TRUNCATING_REASONS.includes(stopReason ?? ""))
    ) {
      return { is: "failed", failure: NOT_REBUILT };
    }
    if (stopReason === PAUSE) this.log.tell({ type: "leg_noted", notes: { paused: true } });
    if (stopReason === PAUSE && flaws.length === 0 && !relayed && this.mayPause) {
      reader.closing.keepPause();
      return { is: "checkpoint" };
    }
    reader.closing.finish();
    if (!stopReason || COMPLETE_REASONS.includes(stopReason))
      return { is: "completed", conclusion: { awaits: stopReason === "tool_use" ? "tool" : undefined } };
    const incompleteReason = KNOWN_REASONS.includes(stopReason) ? stopReason : "other";
    const code = this.mayPause ? "not_continuable" : "max_pauses";
    const pausedBy = stopReason === PAUSE ? ({ code } as const) : undefined;
    return { is: "incomplete", conclusion: { incompleteReason, pausedBy } };
  }

  prepareNextLeg(): void {
    this.hold.noteDropped();
    this.mender.mend();
  }

  /** Leaves any open block open, so that no client mistakes it for a finished one. */
  cutShort(failure: Failure): Conclusion {
    return this.mender.handOver(failure);
  }

  private get hasEnding(): boolean {
    const { stopReason, stopped, closing } = this.notes.leg;
    // Some servers fill in a start's stop reason before they have written anything.
    const hasStopReason = stopReason && (closing || this.mender.showedMore);
    return Boolean(hasStopReason || stopped || this.reader.closing.stopEvent);
  }

  private get mayPause(): boolean {
    return this.log.state.timeline.counts.checkpoints < this.settings.maxPauses && this.firstLeg.isValid;
  }

  /** A `message_start` has the id and the first counts of tokens. A `message_delta` has only the counts that changed. */
  private noteMessage(event: JsonObject | undefined): void {
    const message = asObject(event?.message);
    const usage = asObject((message ?? event)?.usage);
    noteResponseId(this.log, message?.id);
    if (usage) noteUsage(this.log, overlay(message ? {} : (this.notes.leg.usage ?? {}), usage));
  }

  private newReader(): LegReader {
    const { log, notes, streams } = this;
    const blocks = new LegBlocks(log, notes, streams, this.built);
    const seam = this.hold.seam();
    const seamFilter = seam || log.state.output.hasAsides ? new SeamFilter(log, blocks, seam) : undefined;
    return new LegReader(log, notes, streams, blocks, new Closing(log, notes), seamFilter);
  }
}
