/** One run of the Messages API: what its legs send, and what their endings mean. */
import type { Failure } from "../../errors.ts";
import { member, objectText, patch, Raw, stringIn } from "../../json/text.ts";
import { parseObject } from "../../json/value.ts";
import type { DeltaPattern } from "../../log/delta-pattern.ts";
import type { RunSpec, TurnRecord } from "../../log/format.ts";
import type { RunLog } from "../../log/recorder.ts";
import { MESSAGE_DELTA, MESSAGE_STOP, type Options } from "../../messages/events.ts";
import type { Limits } from "../../run/bounds.ts";
import type {
  Conclusion,
  LegStanding,
  LegVerdict,
  Protocol,
  Reply,
  ReplyVerdict,
  Signal,
} from "../../run/kind.ts";
import type { Flaw } from "./blocks.ts";
import { errorIn, NOT_A_MESSAGE, NOT_REBUILT } from "./failures.ts";
import { FirstLeg, GO_ON } from "./follow-up.ts";
import { type Mending, mendingOf } from "./mending.ts";
import { Notes } from "./notes.ts";
import { Reading } from "./reading.ts";
import { spend, usageOf } from "./usage.ts";
import { eventsOfMessage } from "./whole.ts";

export interface Settings extends Pick<Limits, "onInterrupt" | "maxStalledLegs"> {
  maxPauses: number;
}

const PAUSE = "pause_turn";
const WHOLE = ["end_turn", "tool_use", "stop_sequence"];
/** The stop reasons that can cut a call's input short. */
const CUTTING = ["max_tokens", "model_context_window_exceeded", "refusal"];
/** A reason goes into logs and metrics, so it must be a word that the gateway knows. */
const KNOWN = [...CUTTING, PAUSE, "compaction"];

/** Only `message_stop` follows a stop reason. */
const LINGER = 1000;

export class MessagesProtocol implements Protocol, LegStanding {
  readonly leg: LegStanding = this;
  readonly atBoundary = false;
  private readonly notes: Notes;
  private readonly streams: boolean;
  private reading: Reading;
  private readonly firstLeg: FirstLeg;

  constructor(
    spec: RunSpec,
    firstLeg: string,
    private readonly log: RunLog,
    private readonly settings: Settings,
  ) {
    this.firstLeg = new FirstLeg(firstLeg);
    this.notes = new Notes(log);
    this.streams = (spec.options as Options).streams;
    this.reading = new Reading(log, this.notes, this.streams);
  }

  get anyEvent(): boolean {
    return this.log.state.output.count > (this.notes.leg.from ?? 0) || Boolean(this.notes.leg.stopReason);
  }

  get lingerFor(): number | undefined {
    return this.notes.leg.stopReason ? LINGER : undefined;
  }

  get unmendable(): boolean {
    return this.mending === undefined;
  }

  introduce(): void {}

  begin(): void {}

  nextLeg(): string {
    const container = stringIn(member(this.notes.run.container, "id"));
    return this.firstLeg.followUp(this.log.state.output.history(), container);
  }

  legStarted(): void {
    this.notes.onLeg({ from: this.log.state.output.count });
    this.reading = new Reading(this.log, this.notes, this.streams);
  }

  legAccepted(): void {}

  readFrame(data: string, name: string | undefined): Signal | undefined {
    return this.reading.read(data, name);
  }

  get deltas(): DeltaPattern | undefined {
    return this.reading.deltas;
  }

  readStrayLine(): Signal {
    return "unreadable";
  }

  readWhole({ body }: Reply): Signal | undefined {
    for (const event of eventsOfMessage(new TextDecoder().decode(body))) {
      const signal = this.reading.read(event);
      if (signal) return signal;
    }
    return undefined;
  }

  judgeReply({ status, headers, body }: Reply): ReplyVerdict {
    const text = new TextDecoder().decode(body);
    if (status < 300) {
      const { content, stop_reason } = parseObject(text) ?? {};
      if (Array.isArray(content) && typeof stop_reason === "string") return { is: "whole", relayable: false };
      return { is: "unusable", failure: NOT_A_MESSAGE, wouldMislead: text.includes(PAUSE) };
    }
    const failure = errorIn(text, `The upstream answered ${status}.`);
    if (headers["x-should-retry"] === "false") return { is: "refused", failure };
    if ([408, 429, 503, 529].includes(status)) return { is: "busy", failure };
    return { is: status >= 500 ? "lost" : "refused", failure };
  }

  rephrase(failure: Failure): Failure {
    return failure;
  }

  /** A stop reason is the upstream's word that the leg is whole, whatever became of the connection after it. */
  endLeg(): LegVerdict {
    const { usage, stopReason } = this.notes.leg;
    if (usage) this.notes.onRun({ spent: spend(usage, this.notes.run.spent) });
    if (!stopReason) return this.broken();
    this.reading.finishOpen("leg_end", "torn");
    const { checkpoints } = this.log.state.timeline.counts;
    const flaws = this.flawsBefore(Infinity);
    if (!this.streams && flaws.some((flaw) => flaw !== "torn" || !CUTTING.includes(stopReason))) {
      return { is: "failed", failure: NOT_REBUILT };
    }
    if (stopReason === PAUSE && flaws.length === 0 && checkpoints < this.settings.maxPauses)
      return { is: "checkpoint" };
    this.close(stopReason);
    if (WHOLE.includes(stopReason)) return { is: "completed", conclusion: {} };
    return {
      is: "incomplete",
      conclusion: { incompleteReason: KNOWN.includes(stopReason) ? stopReason : "other" },
    };
  }

  mend(): void {
    const { mending, log } = this;
    if (mending?.is === "withdraw") log.tell({ type: "items_withdrawn", from: mending.from });
    if (mending?.is !== "ask") return;
    this.reading.finishOpen("gateway");
    log.tell({ type: "aside", text: GO_ON });
  }

  /** An open block stays open, so that no client takes it for whole. */
  cutShort(): Conclusion {
    return {};
  }

  turn(): TurnRecord {
    return { input: [], output: [], unsettled: [] };
  }

  private get mending(): Mending | undefined {
    const { from = 0 } = this.notes.leg;
    const knowsContainer = this.notes.run.container !== undefined || this.firstLeg.namesContainer;
    const mending = mendingOf(this.log.state.output, { from, streams: this.streams, knowsContainer });
    // Every reply must fit the client's schema, so the rest would be a second document after half of the first.
    if (mending?.is === "ask" && this.firstLeg.setsFormat) return undefined;
    const kept = mending?.is === "withdraw" ? mending.from : Infinity;
    return this.flawsBefore(kept).length > 0 || (this.streams && this.reading.hasFlawedBlock)
      ? undefined
      : mending;
  }

  private flawsBefore(place: number): Flaw[] {
    const { finished } = this.log.state.output;
    return [...finished.keys()].flatMap((at) => (at < place ? (this.notes.run[`flaw${at}`] ?? []) : []));
  }

  /** If an overload is the end of the run, the client gets it under its own name, which many of them retry on. */
  private broken(): LegVerdict {
    const { overload } = this.reading;
    const { stalls, leg } = this.log.state;
    const { onInterrupt, maxStalledLegs } = this.settings;
    const stalled = leg.finishedItems === 0 && stalls + 1 >= maxStalledLegs;
    const final = overload && (onInterrupt === "fail" || stalled || this.unmendable);
    return final ? { is: "failed", failure: overload } : { is: "interrupted" };
  }

  private close(stopReason: string): void {
    const { spent, container } = this.notes.run;
    let { closing } = this.notes.leg;
    if (spent && spent.legs > 1) {
      const delta = member(closing, "delta") ?? objectText({ stop_reason: stopReason, stop_sequence: null });
      closing = patch(closing ?? objectText({ type: MESSAGE_DELTA }), {
        delta: new Raw(container ? patch(delta, { container: new Raw(container) }) : delta),
        usage: usageOf(spent),
      });
    }
    if (closing) this.log.tell({ type: "response_closed", event: closing });
    this.log.tell({
      type: "opaque",
      data: this.reading.stopEvent ?? objectText({ type: MESSAGE_STOP }),
      name: MESSAGE_STOP,
    });
  }
}
