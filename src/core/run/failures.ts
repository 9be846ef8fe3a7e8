/** The reasons for which the gateway itself ends a run, in the words that the client gets. */
import type { Canceller, Failure } from "../errors.ts";

export const CANCELLED: Failure = { code: "run_cancelled", message: "The run was cancelled." };

/** An earlier release stored `true` in place of who cancelled. */
export function cancelled(by: Canceller | true): Failure {
  return by === true ? CANCELLED : { ...CANCELLED, cancelledBy: by };
}

/** A run that is ended on purpose gets an explicit error, since clients retry a broken connection. */
export function isDeliberate({ code }: Failure): boolean {
  return code === "run_cancelled" || code === "run_timeout";
}

export const STAYED_QUEUED: Failure = {
  code: "upstream_interrupted",
  message: "The upstream kept the response in its queue for longer than the idle limit.",
};

/** Notes the status 200 on an upstream's failure that came inside a successful reply. */
export function withStatus200(failure: Failure): Failure {
  const isUpstreams = failure.code === "upstream_error" || failure.code === "upstream_invalid_response";
  return isUpstreams ? { upstreamStatus: 200, ...failure } : failure;
}

export const NOT_ACCEPTED: Failure = {
  code: "store_unavailable",
  message: "The run was not accepted.",
  withdrawn: true,
};

export const STORE_OUTAGE_TOO_LONG: Failure = {
  code: "store_unavailable",
  message: "The run was stopped because its store stayed unavailable or full.",
};

export const NO_SUCCESSOR: Failure = {
  code: "gateway_restarting",
  message: "The gateway stopped before the run had finished.",
};

export function closedUnanswered(stop: string): Failure {
  return {
    code: "upstream_error",
    message: `The upstream kept closing the connection unanswered (${stop}).`,
  };
}

export function timedOut(limit: number): Failure {
  return { code: "run_timeout", message: `The run was not finished after ${limit / 1000} s.` };
}

export function logTooLarge(limit: number): Failure {
  return { code: "run_too_large", message: `The run's events exceed ${limit} bytes.` };
}

export function tooLargeToHold(limit: number): Failure {
  return {
    code: "run_too_large",
    message: `The run needs more than the ${limit} bytes that a replica can hold.`,
  };
}

export const TOO_DENSE: Failure = {
  code: "event_too_large",
  message: "The upstream sent an event with more values than a replica has the memory to parse.",
};

export const MEMORY_WAIT_TOO_LONG: Failure = {
  code: "run_too_large",
  message: "The run waited in vain for memory that other runs on its replica hold.",
};

export const CRASHES_REPLICAS: Failure = {
  code: "run_too_large",
  message: "The run was stopped because one replica after another has died with it.",
};

export function historyTooLarge(bytes: number, limit: number): Failure {
  return {
    code: "history_too_large",
    message: `The history has ${bytes} bytes; the upstream takes ${limit}.`,
  };
}

export function tooManyLegs(limit: number): Failure {
  return { code: "too_many_legs", message: `The run was not finished after ${limit} legs.` };
}

export function noProgress(legs: number, lastStop: string): Failure {
  return { code: "no_progress", message: `${legs} legs in a row finished nothing (the last: ${lastStop}).` };
}

export function interrupted(stop: string): Failure {
  return { code: "upstream_interrupted", message: `The run was interrupted (${stop}).` };
}

export function tooManyInterruptions(limit: number): Failure {
  return { code: "too_many_interruptions", message: `The run was interrupted more than ${limit} times.` };
}

export function outcomeUnknown(stop: string): Failure {
  const message = `The run was interrupted (${stop}) while an approved call may have been running. It was not repeated.`;
  return { code: "outcome_unknown", message };
}
