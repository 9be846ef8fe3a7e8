/** Counts what the gateway protected, rescued and left unprotected: as metrics, and in the operator page's tally. */
import { accountOf } from "../core/log/account.ts";
import type { Ending, RunSpec } from "../core/log/format.ts";
import type { Timeline } from "../core/log/timeline.ts";
import { REMEDIES, type Unprotected } from "../core/run/unprotected.ts";
import type { Logger } from "./log.ts";
import { labelsOf, type Metrics } from "./metrics.ts";
import { type Counts, Tally } from "./tally.ts";

const LOG_REASON_EVERY = 60_000;

export class Accounts {
  readonly tally = new Tally();
  private readonly loggedAt = new Map<Unprotected, number>();

  constructor(
    private readonly log: Logger,
    private readonly metrics: Metrics,
  ) {}

  passedThrough(upstream: string | undefined, reason: Unprotected): void {
    this.reportUnprotected(upstream, reason);
    this.tally.add(Date.now(), { [`passed:${reason}`]: 1 });
  }

  runEnded(spec: RunSpec, timeline: Timeline, ending: Ending): void {
    const { metrics } = this;
    const { figures, rescued, tokens, extraTokens, unreported, unreportedExtra } = accountOf(
      timeline,
      ending,
    );
    if (figures.includes("protected")) metrics.protected.inc(labelsOf(spec));
    else if (ending.unprotected) this.reportUnprotected(spec.upstream, ending.unprotected, spec.id);
    if (rescued) metrics.rescued.inc(labelsOf(spec, { how: rescued }));
    for (const type of ["input", "output"] as const) {
      metrics.tokens.inc(labelsOf(spec, { type }), tokens[type]);
      if (extraTokens[type] > 0) metrics.extraTokens.inc(labelsOf(spec, { type }), extraTokens[type]);
    }
    if (unreported > 0) {
      metrics.unreported.inc(labelsOf(spec, { extra: "true" }), unreportedExtra);
      metrics.unreported.inc(labelsOf(spec, { extra: "false" }), unreported - unreportedExtra);
    }
    const counts: Counts = {
      tokens: tokens.input + tokens.output,
      extra_tokens: extraTokens.input + extraTokens.output,
      unreported,
      unreported_extra: unreportedExtra,
    };
    for (const figure of figures) counts[figure] = 1;
    this.tally.add(ending.at, counts);
  }

  private reportUnprotected(upstream: string | undefined, reason: Unprotected, run?: string): void {
    this.metrics.unprotected.inc(labelsOf({ upstream }, { reason }));
    const now = Date.now();
    if (now - (this.loggedAt.get(reason) ?? -Infinity) < LOG_REASON_EVERY) return;
    this.loggedAt.set(reason, now);
    this.log.info({ run, upstream, reason, remedy: REMEDIES[reason] }, "a request is unprotected");
  }
}
