/** Every label takes its values from a fixed list in the code or from the settings. None comes from a request. */
import { Counter, Gauge, Histogram, Registry } from "prom-client";
import { RESCUES } from "../core/log/account.ts";
import { UNPROTECTED_REASONS } from "../core/run/unprotected.ts";

/** The gauges' current values, read at each scrape. */
export interface Levels {
  runs: number;
  queued: number;
  readers: number;
  storeUp: boolean;
}

type Labels = Record<string, string | undefined>;

const OUTCOMES = ["completed", "incomplete", "steered", "cancelled", "failed", "refused"] as const;
export type Outcome = (typeof OUTCOMES)[number];

/** Adds the upstream's name to the labels. The default upstream has no name, and so no such label. */
export function labelsOf({ upstream }: { upstream?: string }, labels: Labels = {}): Labels {
  if (upstream !== undefined) labels.upstream = upstream;
  return labels;
}

export class Metrics {
  readonly registry = new Registry();
  readonly runs = this.counter("runs_total", "Runs that ended, by outcome.", "outcome");
  readonly failures = this.counter("run_failures_total", "Runs that failed, by error code.", "code");
  readonly rejections = this.counter(
    "rejections_total",
    "Requests that failed before any work, but for the upstream's own 4xx, by error code.",
    "code",
  );
  readonly checkpoints = this.counter("checkpoints_total", "Checkpoints answered.");
  readonly retries = this.counter("retries_total", "Legs sent again after a refusal, by cause.", "cause");
  readonly interruptions = this.counter("interruptions_total", "Interrupted legs, by cause.", "cause");
  readonly takeovers = this.counter("takeovers_total", "Runs claimed from a dead replica.");
  readonly handovers = this.counter("handovers_total", "Runs claimed from a replica that shut down.");
  readonly steers = this.counter("steers_total", "Turns that were told to make way for a newer one.");
  readonly notDurable = this.counter("not_durable_runs_total", "Runs that Redis could not take, or lost.");
  readonly protected = this.counter("protected_total", "Runs that ended, and were protected to their end.");
  readonly unprotected = this.counter(
    "unprotected_total",
    "Requests that got no protection or lost it, by reason.",
    "reason",
  );
  readonly rescued = this.counter(
    "rescued_total",
    "Runs that ended whole and would not have directly, by how.",
    "how",
  );
  readonly tokens = this.counter(
    "tokens_total",
    "Tokens that the attempts of ended runs reported, by type.",
    "type",
  );
  readonly extraTokens = this.counter(
    "extra_tokens_total",
    "The part of those tokens that discarded and repeated attempts reported, by type.",
    "type",
  );
  readonly unreported = this.counter(
    "unreported_attempts_total",
    "Attempts that reported no tokens, by whether theirs would have been extra.",
    "extra",
  );
  readonly firstEvent = this.histogram(
    "time_to_first_event_seconds",
    "From accepting a run that is not queued to its first event.",
  );
  readonly checkpointGap = this.histogram(
    "checkpoint_gap_seconds",
    "From the end of a leg at a checkpoint to the next leg's first event.",
  );

  constructor(upstreamNames: (string | undefined)[] = [undefined]) {
    const counters = [
      this.checkpoints,
      this.takeovers,
      this.handovers,
      this.steers,
      this.notDurable,
      this.protected,
    ];
    // A series that first appears at 1 shows no increase, so its first event would raise no alert.
    for (const label of upstreamNames.map((upstream) => labelsOf({ upstream }))) {
      for (const outcome of OUTCOMES) this.runs.inc({ ...label, outcome }, 0);
      this.failures.inc({ ...label, code: "outcome_unknown" }, 0);
      for (const reason of UNPROTECTED_REASONS) this.unprotected.inc({ ...label, reason }, 0);
      for (const how of RESCUES) this.rescued.inc({ ...label, how }, 0);
      for (const type of ["input", "output"])
        for (const counter of [this.tokens, this.extraTokens]) counter.inc({ ...label, type }, 0);
      for (const extra of ["true", "false"]) this.unreported.inc({ ...label, extra }, 0);
      for (const counter of counters) counter.inc(label, 0);
      for (const histogram of [this.firstEvent, this.checkpointGap]) histogram.zero(label);
    }
    this.gauge("resident_memory_bytes", "The process's resident memory.", () => process.memoryUsage.rss());
  }

  watch(levels: () => Levels): void {
    this.gauge(
      "runs_in_progress",
      "Runs that this replica drives, queued ones included.",
      () => levels().runs,
    );
    this.gauge("queue_depth", "Turns on this replica that wait for an earlier one.", () => levels().queued);
    this.gauge("readers", "Client connections that wait on a run.", () => levels().readers);
    this.gauge("store_up", "1 while the store renews this replica's lease.", () => Number(levels().storeUp));
  }

  private counter(name: string, help: string, ...labels: string[]): Counter {
    return new Counter({ ...this.basics(name, help), labelNames: ["upstream", ...labels] });
  }

  private histogram(name: string, help: string): Histogram {
    const buckets = [0.01, 0.05, 0.25, 1, 2.5, 5, 10, 30, 60, 180];
    return new Histogram({ ...this.basics(name, help), labelNames: ["upstream"], buckets });
  }

  private gauge(name: string, help: string, read: () => number): void {
    const gauge: Gauge = new Gauge({ ...this.basics(name, help), collect: () => gauge.set(read()) });
  }

  private basics(name: string, help: string) {
    return { name: `throughline_${name}`, help, registers: [this.registry] };
  }
}
