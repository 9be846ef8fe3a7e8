/** Turns what happens to runs into log lines, metrics and spans. */

import { wasRefused } from "../core/log/account.ts";
import type { Ending, HeaderMap, Mark, RunSpec } from "../core/log/format.ts";
import { Timeline } from "../core/log/timeline.ts";
import type { Run } from "../core/run/run.ts";
import { Accounts } from "./accounts.ts";
import type { Logger } from "./log.ts";
import { labelsOf, type Metrics, type Outcome } from "./metrics.ts";
import type { Traces } from "./traces.ts";

export class Monitor {
  readonly accounts: Accounts;

  constructor(
    readonly log: Logger,
    readonly metrics: Metrics,
    private readonly traces?: Traces,
  ) {
    this.accounts = new Accounts(log, metrics);
  }

  started(spec: RunSpec, fellBack: boolean): void {
    const { id: run, upstream, background, queued } = spec;
    this.log.info(
      { run, upstream, background, queued, durable: fellBack ? false : undefined },
      "run started",
    );
    if (fellBack) this.metrics.notDurable.inc(labelsOf(spec));
  }

  storeProblem(spec: RunSpec, trouble: "fenced" | "lost" | "unavailable"): void {
    this.log.warn({ ...logFields(spec), detail: trouble }, "the store no longer takes this run's writes");
    if (trouble !== "fenced") this.metrics.notDurable.inc(labelsOf(spec));
  }

  handedOver(spec: RunSpec): void {
    this.log.info(logFields(spec), "run handed over");
  }

  endedUnread(spec: RunSpec, ending: Ending): void {
    const code = ending.failure?.code;
    this.accounts.runEnded(spec, new Timeline(), ending);
    this.log.warn({ ...logFields(spec), detail: code }, "run ended");
    this.metrics.runs.inc(labelsOf(spec, { outcome: "failed" }));
    this.metrics.failures.inc(labelsOf(spec, { code }));
  }

  /** Empty if spans are not exported, so that the client's own `traceparent` goes upstream. */
  traceHeaders({ spec, state }: Run): HeaderMap {
    return this.traces ? { traceparent: this.traces.traceparentFor(spec, state.timeline.counts.legs) } : {};
  }

  firstEventOfLeg({ spec, state }: Run, now: number): void {
    const previous = state.timeline.legs.at(-2);
    if (previous?.end === "checkpoint") {
      this.metrics.checkpointGap.observe(labelsOf(spec), (now - (previous.endedAt ?? now)) / 1000);
    }
    if (!previous && !spec.queued)
      this.metrics.firstEvent.observe(labelsOf(spec), (now - spec.createdAt) / 1000);
  }

  marked(run: Run, { at, kind, detail }: Mark): void {
    const { metrics } = this;
    const { spec } = run;
    const { timeline, ending } = run.state;
    const leg = timeline.lastLeg;
    const level = kind === "ending" && ending && needsOperator(ending) ? "warn" : "info";
    const upstreamStatus = kind === "ending" ? ending?.failure?.upstreamStatus : undefined;
    const fields = { run: spec.id, upstream: spec.upstream, leg: leg?.number, detail, upstreamStatus };
    this.log[level](fields, kind === "ending" ? "run ended" : kind);

    const endsLeg =
      kind === "checkpoint" || kind === "interruption" || (kind === "ending" && leg?.end === "ended");
    if (leg && endsLeg) this.traces?.legEnded(spec, leg);
    if (kind === "retry") metrics.retries.inc(labelsOf(spec, { cause: detail }));
    else if (kind === "interruption") metrics.interruptions.inc(labelsOf(spec, { cause: detail }));
    else if (kind !== "ending") metrics[`${kind}s`].inc(labelsOf(spec));
    else if (ending) {
      const outcome = outcomeOf(ending, detail);
      metrics.runs.inc(labelsOf(spec, { outcome }));
      if (outcome === "failed") metrics.failures.inc(labelsOf(spec, { code: detail }));
      if (outcome === "refused" && needsOperator(ending))
        metrics.rejections.inc(labelsOf(spec, { code: detail }));
      this.accounts.runEnded(spec, timeline, ending);
      this.traces?.runEnded(run, at);
    }
  }
}

function logFields({ id, upstream }: RunSpec) {
  return { run: id, upstream };
}

function outcomeOf(ending: Ending, detail: string | undefined): Outcome {
  if (detail === "steered") return "steered";
  return ending.status === "failed" && wasRefused(ending) ? "refused" : ending.status;
}

/** A 4xx that was passed on is between the client and the upstream. Any other failure is not. */
function needsOperator({ status, relay }: Ending): boolean {
  return status === "failed" && !(relay && relay.status < 500);
}
