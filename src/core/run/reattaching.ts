/** For an upstream that keeps the work: the run re-attaches to that work, and polls while the stream is quiet. */
import type { RunState } from "../log/state.ts";
import type { Alarms } from "./alarms.ts";
import type { Limits } from "./bounds.ts";
import { STAYED_QUEUED } from "./failures.ts";
import type { Remote } from "./legs.ts";
import type { Effect } from "./signals.ts";

export class Reattaching {
  constructor(
    private readonly remote: Remote,
    private readonly state: RunState,
    private readonly limits: Limits,
  ) {}

  /** The request that goes in place of a new leg, once the upstream has named its work. */
  nextRequest(): Effect | undefined {
    const request = this.remote.nextResumeRequest();
    return request && { do: "resume", request };
  }

  setAlarms(alarms: Alarms, now: number): void {
    const { remote, state, limits } = this;
    alarms.keep("quiet", state.phase === "leg" ? now + remote.peekEvery : undefined);
    alarms.keep("queue", remote.isQueued ? now + limits.idleTimeout : undefined);
  }

  /** Returns what the run is to do at one of those alarms: fail, stop waiting for the open request, or send a poll. */
  atAlarm(alarm: "quiet" | "queue") {
    if (alarm === "queue") return { failure: STAYED_QUEUED };
    const request = this.remote.peekIfQuiet();
    if (this.state.pendingFailure) return { stop: "silence" as const };
    return { effect: request && ({ do: "peek", request } satisfies Effect) };
  }
}
