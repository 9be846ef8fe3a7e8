/** Counts what the gateway protected, rescued and left unprotected: as metrics, and in the operator page's tally. */
import { accountOf } from "../core/log/account.ts";
import type { Ending, RunSpec } from "../core/log/format.ts";
import type { Timeline } from "../core/log/timeline.ts";
import { REMEDIES, type Unprotected } from "../core/run/unprotected.ts";
import type { Logger } from "./log.ts";
import { labelOf, type Metrics } from "./metrics.ts";
import { Tally } from "./tally.ts";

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
    const label = labelOf(spec);
    if (figures.includes("protected")) metrics.protected.inc(label);
    else if (ending.unprotected) this.reportUnprotected(spec.upstream, ending.unprotected, spec.id);
    if (rescued) metrics.rescued.inc({ ...label, how: rescued });
    for (const type of ["input", "output"] as const) {
      metrics.tokens.inc({ ...label, type }, tokens[type]);
      if (extraTokens[type] > 0) metrics.extraTokens.inc({ ...label, type }, extraTokens[type]);
    }
    if (unreported > 0) {
      metrics.unreported.inc({ ...label, extra: "true" }, unreportedExtra);
      metrics.unreported.inc({ ...label, extra: "false" }, unreported - unreportedExtra);
    }
    this.tally.add(ending.at, {
      ...Object.fromEntries(figures.map((figure) => [figure, 1])),
      tokens: tokens.input + tokens.output,
      extra_tokens: extraTokens.input + extraTokens.output,
      unreported,
      unreported_extra: unreportedExtra,
    });
  }

  private reportUnprotected(upstream: string | undefined, reason: Unprotected, run?: string): void {
    this.metrics.unprotected.inc({ ...labelOf({ upstream }), reason });
    const now = Date.now();
    if (now - (this.loggedAt.get(reason) ?? -Infinity) < LOG_REASON_EVERY) return;
    this.loggedAt.set(reason, now);
    this.log.info({ run, upstream, reason, remedy: REMEDIES[reason] }, "a request is unprotected");
  }
}
