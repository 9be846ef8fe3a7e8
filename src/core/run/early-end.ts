/**
 * The one way out for a run that ends before its answer does, whether it fails, is cancelled or is steered.
 *
 * The upstream's work stops first. For most protocols that takes only the closing of the connection, which
 * follows every ending. Work that the upstream keeps must be cancelled by a request. Until that is done the
 * cause waits in the log as the run's pending failure, so that a successor would send the cancel too.
 */
import type { Failure } from "../errors.ts";
import type { Ending } from "../log/format.ts";
import type { RunLog } from "../log/recorder.ts";
import { CANCELLED, isDeliberate } from "./failures.ts";
import type { Conclusion, Legs } from "./legs.ts";
import type { Progress } from "./progress.ts";

export type Cause = Failure | "steered";

export class EarlyEnd {
  /** The error status that the client would have had at once, had the run not tried again for its fallback's sake. */
  firstRefusal?: Pick<Ending, "failure" | "relay" | "mayRepeat">;

  constructor(
    private readonly log: RunLog,
    private readonly legs: Legs,
    private readonly progress: Progress,
  ) {}

  /** `told` is given if the form in which the client learns of the failure is already settled. */
  end(cause: Cause, told?: Conclusion): void {
    const { legs, progress } = this;
    const { pendingFailure, steeredAt } = this.log.state;
    if (!pendingFailure && legs.remote?.isWorking) {
      this.log.tell({ type: "run_doomed", failure: cause === "steered" ? CANCELLED : cause });
      progress.rest();
    } else if (cause === "steered" || (pendingFailure && steeredAt !== undefined)) {
      legs.conversation?.closeForSteer();
      progress.endRun("incomplete", { incompleteReason: "steered" });
    } else if (this.firstRefusal && !told?.relay && !this.log.state.opened && !isDeliberate(cause)) {
      progress.endRun("failed", this.firstRefusal);
    } else if (told) {
      progress.endRun("failed", { ...told, failure: cause });
    } else {
      // If a mend fails, the client gets the error that it would have had with no gateway.
      const firstError = isDeliberate(cause) ? undefined : legs.mender?.firstError;
      this.fail(pendingFailure ?? firstError ?? cause);
    }
  }

  /**
   * Call this while the leg is out. If the upstream has not named its work yet, the leg's reply is the only
   * way to learn what there is to cancel. The failure then waits for that reply, and this returns true.
   */
  waitsForReply(failure: Failure): boolean {
    const isWanted = isDeliberate(failure) || failure.code === "gateway_restarting";
    if (this.legs.remote?.isWorking !== false || !isWanted) return false;
    this.log.tell({ type: "run_doomed", failure });
    return true;
  }

  private fail(failure: Failure): void {
    const { legs, progress } = this;
    const status = failure.code === "run_cancelled" ? "cancelled" : "failed";
    const atPause = status === "failed" && legs.mender?.endAtPause?.();
    const { code, upstreamStatus, upstreamCode } = failure;
    if (atPause)
      progress.endRun("incomplete", { ...atPause, pausedBy: { code, upstreamStatus, upstreamCode } });
    else progress.endRun(status, { ...legs.cutShort(failure), failure });
  }
}
