/**
 * Decides what follows a broken leg: a mend, an ending at the last pause, or passing the failure on to the
 * client.
 */
import type { Failure } from "../../core/errors.ts";
import type { RunLog } from "../../core/log/recorder.ts";
import { isDeliberate } from "../../core/run/failures.ts";
import type { Conclusion, Mender, Stop } from "../../core/run/legs.ts";
import type { Mending } from "../mending/mending.ts";
import type { Flaw } from "./blocks.ts";
import { Closing, PAUSE } from "./closing.ts";
import type { Options } from "./events.ts";
import { errorIn, isTransient, replyOf } from "./failures.ts";
import type { FirstLeg } from "./first-leg.ts";
import type { LegReader } from "./leg-reader.ts";
import { hasCallInDoubt, type MendPlan, planMend } from "./mend-plan.ts";
import type { Notes } from "./notes.ts";

export class MessagesMender implements Mender {
  constructor(
    private readonly log: RunLog,
    private readonly notes: Notes,
    private readonly request: FirstLeg,
    private readonly options: Options,
    private readonly mending: Mending,
  ) {}

  get streams(): boolean {
    return this.options.streams;
  }

  get showedMore(): boolean {
    return this.mending.showedMore;
  }

  get firstError(): Failure | undefined {
    const { event } = this.mending.failure ?? {};
    return event === undefined
      ? undefined
      : { ...errorIn(event, "The upstream reported an error."), upstreamStatus: 200 };
  }

  get maySendBeside(): boolean {
    return !this.options.streams && !this.mending.hasReadLeg && this.isHarmless;
  }

  noteBreak({ error }: LegReader, stop: Stop): void {
    if (this.request.acts) this.mending.keepActions();
    this.mending.noteBreak(stop, { event: error, seam: this.plan?.is === "seam" });
  }

  canMend({ error, blocks }: LegReader): boolean {
    const { request, plan, options } = this;
    if (!plan || this.notes.leg.relayed || (error !== undefined && !isTransient(error))) return false;
    if (!request.isValid) return false;
    if (options.hosted || request.namesAgent || !this.mending.allowsAttempt(request.acts)) return false;
    if (request.acts && hasCallInDoubt(this.log.state.output, request)) return false;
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
    if (this.options.streams && !this.mending.isCurrent(pause)) return undefined;
    log.tell({ type: "items_withdrawn", from: pause.blocks });
    new Closing(log, notes).endWith(pause.closing);
    return { incompleteReason: PAUSE };
  }

  handOver(failure: Failure): Conclusion {
    if (isDeliberate(failure)) return {};
    const { options } = this;
    const { event } = this.mending.failure ?? {};
    const repeat = this.isHarmless ? ({ mayRepeat: true } as const) : {};
    this.mending.releaseBeforeFailure();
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

  private get plan(): MendPlan | undefined {
    const { request, showedMore } = this;
    const { from = 0 } = this.notes.leg;
    const knowsContainer = this.notes.run.container !== undefined || request.namesContainer;
    const situation = { from, showedMore, streams: this.options.streams, knowsContainer, request };
    return planMend(this.log.state.output, situation);
  }
}
