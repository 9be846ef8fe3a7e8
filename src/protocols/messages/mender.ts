/**
 * Decides what follows a broken leg: a mend, an ending at the last pause, or passing the failure on to the
 * client.
 */
import type { Failure } from "../../core/errors.ts";
import type { RunLog } from "../../core/log/recorder.ts";
import { isDeliberate } from "../../core/run/failures.ts";
import type { Conclusion, Mender, Stop } from "../../core/run/legs.ts";
import { Seam } from "../mending/seam.ts";
import type { Flaw } from "./blocks.ts";
import { Closing, PAUSE } from "./closing.ts";
import type { Options } from "./events.ts";
import { errorIn, isTransient, replyOf } from "./failures.ts";
import type { FirstLeg } from "./first-leg.ts";
import { trailingText } from "./history.ts";
import type { LegReader } from "./leg-reader.ts";
import { hasCallInDoubt, type MendPlan, planMend } from "./mend-plan.ts";
import type { AnswerSize, FailureBeingMended, Notes } from "./notes.ts";

/** A model that has twice failed to repeat the quote is unlikely to do so at a third try. */
const MAX_DISCARDS = 1;

export class MessagesMender implements Mender {
  /** Whether this driver has had the leg's stream, and so knows which calls the upstream had begun. */
  hasReadLeg = false;

  constructor(
    private readonly log: RunLog,
    private readonly notes: Notes,
    private readonly request: FirstLeg,
    private readonly options: Options,
  ) {}

  get streams(): boolean {
    return this.options.streams;
  }

  get showedMore(): boolean {
    const { output, deltas } = this.log.state;
    return output.count > (this.notes.leg.from ?? 0) || deltas > (this.notes.leg.deltas ?? deltas);
  }

  get firstError(): Failure | undefined {
    const { event } = this.failureBeingMended ?? {};
    return event === undefined
      ? undefined
      : { ...errorIn(event, "The upstream reported an error."), upstreamStatus: 200 };
  }

  get maySendBeside(): boolean {
    return !this.options.streams && !this.hasReadLeg && this.isHarmless;
  }

  /** The seam that the next leg's reply must match, if that leg is to bring the rest of a text. */
  seam(): Seam | undefined {
    return this.failureBeingMended?.seam ? new Seam(trailingText(this.log.state.output)) : undefined;
  }

  /** Records a broken leg. The first failure is kept until a mend adds something to the answer. */
  noteBreak({ error }: LegReader, stop: Stop): void {
    const { output, deltas } = this.log.state;
    const first = this.failureBeingMended ?? {
      blocks: output.count,
      deltas,
      event: error,
      seam: this.plan?.is === "seam",
      discards: 0,
    };
    this.notes.onRun({ setback: { ...first, discards: first.discards + Number(stop === "discarded") } });
  }

  canMend({ error, blocks }: LegReader): boolean {
    const { request, plan, options } = this;
    if (!plan || this.notes.leg.relayed || (error !== undefined && !isTransient(error))) return false;
    if (options.hosted || request.namesAgent || (this.failureBeingMended?.discards ?? 0) > MAX_DISCARDS)
      return false;
    if (request.acts && (!this.hasReadLeg || hasCallInDoubt(this.log.state.output, request))) return false;
    const kept = plan.is === "withdraw" ? plan.from : Infinity;
    return this.flawsBefore(kept).length === 0 && !(options.streams && blocks.anyFlawed);
  }

  mend(): void {
    const { plan } = this;
    if (plan?.is === "withdraw") this.log.tell({ type: "items_withdrawn", from: plan.from });
  }

  endAtPause(): Conclusion | undefined {
    const { log, notes } = this;
    const { pause } = notes.run;
    if (!pause || notes.leg.relayed || notes.leg.closed) return undefined;
    if (this.options.streams && !this.isCurrent(pause)) return undefined;
    log.tell({ type: "items_withdrawn", from: pause.blocks });
    new Closing(log, notes).endWith(pause.closing);
    return { incompleteReason: PAUSE };
  }

  handOver(failure: Failure): Conclusion {
    if (isDeliberate(failure)) return {};
    const { options } = this;
    const { event } = this.failureBeingMended ?? {};
    const repeat = this.isHarmless ? ({ mayRepeat: true } as const) : {};
    // If the upstream was never reached, an error status tells the client more than a broken connection.
    if (event === undefined)
      return failure.code === "upstream_unreachable" && !this.log.state.worked
        ? {}
        : { ...repeat, breaks: true };
    if (!options.streams) return { ...repeat, relay: replyOf(event) };
    this.log.tell({ type: "opaque", data: event, name: "error" });
    return { ...repeat, toldOtherwise: true };
  }

  flawsBefore(place: number): Flaw[] {
    const { finished } = this.log.state.output;
    return [...finished.keys()].flatMap((at) => (at < place ? (this.notes.run[`flaw${at}`] ?? []) : []));
  }

  private get isHarmless(): boolean {
    const { request, options } = this;
    return !(options.hosted || request.namesAgent || request.acts);
  }

  private get failureBeingMended(): FailureBeingMended | undefined {
    const { setback } = this.notes.run;
    return setback && this.isCurrent(setback) ? setback : undefined;
  }

  private isCurrent({ blocks, deltas }: AnswerSize): boolean {
    const { state } = this.log;
    return blocks === state.output.count && deltas === state.deltas;
  }

  private get plan(): MendPlan | undefined {
    const { request, showedMore } = this;
    const { from = 0 } = this.notes.leg;
    const knowsContainer = this.notes.run.container !== undefined || request.namesContainer;
    const situation = { from, showedMore, streams: this.options.streams, knowsContainer, request };
    return planMend(this.log.state.output, situation);
  }
}
