import type { Failure } from "../../core/errors.ts";
import type { Fallback } from "../../core/run/legs.ts";
import type { Notes } from "./notes.ts";

/** Servers have no common code for this. */
const CONTEXT_TOO_LONG =
  /context[ _](length|size|window)|maximum context|(prompt|input) is too long|too many (input )?tokens/i;

/** The model that `THROUGHLINE_FALLBACKS` names for the request's. */
export class ModelFallback implements Fallback {
  constructor(private readonly notes: Notes) {}

  get isTaken(): boolean {
    return this.notes.run.fellBack === true;
  }

  take(): void {
    this.notes.onRun({ fellBack: true });
  }

  helpsWith({ upstreamCode = "", upstreamStatus, message }: Failure): boolean {
    // A rate limit may speak of too many tokens too, and passes by itself.
    return upstreamStatus !== 429 && CONTEXT_TOO_LONG.test(`${upstreamCode} ${message}`);
  }
}
