/** Turns what happens to runs into log lines, metrics and spans. */
import type { Run } from "../run/run.ts";
import { type Ending, type HeaderMap, type RunSpec, wasRefused } from "../run/spec.ts";
import type { Mark } from "../run/timeline.ts";
import type { Logger } from "./log.ts";
import { Metrics, type Outcome } from "./metrics.ts";
import type { Traces } from "./traces.ts";

export class Monitor {
  readonly metrics = new Metrics();

  constructor(
    readonly log: Logger,
    private readonly traces?: Traces,
  ) {}

  started({ id, background, queued }: RunSpec, fellBack: boolean): void {
    this.log.info({ run: id, background, queued, ...(fellBack && { durable: false }) }, "run started");
    if (fellBack) this.metrics.notDurable.inc();
  }

  troubled({ id }: RunSpec, trouble: "fenced" | "lost" | "unavailable"): void {
    this.log.warn({ run: id, detail: trouble }, "the store no longer takes this run's writes");
    if (trouble !== "fenced") this.metrics.notDurable.inc();
  }

  /** With no collector there are none, and the client's own `traceparent` goes upstream. */
  traceHeaders({ spec, timeline }: Run): HeaderMap {
    return this.traces ? { traceparent: this.traces.traceparentFor(spec, timeline.counts.legs) } : {};
  }

  firstEventOfLeg({ spec, timeline }: Run, now: number): void {
    const previous = timeline.legs.get(timeline.counts.legs - 1);
    if (previous?.end === "checkpoint") {
      this.metrics.checkpointGap.observe((now - (previous.endedAt ?? now)) / 1000);
    }
    if (!previous && !spec.queued) this.metrics.firstEvent.observe((now - spec.createdAt) / 1000);
  }

  marked(run: Run, { at, kind, detail }: Mark): void {
    const { metrics } = this;
    const { spec, timeline, ending } = run;
    const leg = timeline.lastLeg;
    const level = kind === "ending" && ending && needsOperator(ending) ? "warn" : "info";
    this.log[level]({ run: spec.id, leg: leg?.number, detail }, kind === "ending" ? "run ended" : kind);

    const endsLeg =
      kind === "checkpoint" || kind === "interruption" || (kind === "ending" && leg?.end === "ended");
    if (leg && endsLeg) this.traces?.legEnded(spec, leg);
    if (kind === "retry") metrics.retries.inc({ cause: detail });
    else if (kind === "interruption") metrics.interruptions.inc({ cause: detail });
    else if (kind !== "ending") metrics[`${kind}s`].inc();
    else if (ending) {
      const outcome = outcomeOf(ending, detail);
      metrics.runs.inc({ outcome });
      if (outcome === "failed") metrics.failures.inc({ code: detail });
      if (outcome === "refused" && needsOperator(ending)) metrics.rejections.inc({ code: detail });
      this.traces?.runEnded(run, at);
    }
  }
}

function outcomeOf(ending: Ending, detail: string | undefined): Outcome {
  if (detail === "steered") return "steered";
  return ending.status === "failed" && wasRefused(ending) ? "refused" : ending.status;
}

/** A 4xx that was passed on is between the client and the upstream. Any other failure is not. */
function needsOperator({ status, relay }: Ending): boolean {
  return status === "failed" && !(relay && relay.status < 500);
}
