const FIRST_DELAY = 250;
const LONGEST_DELAY = 30_000;
/** A person is usually watching a model's answer. */
const LONGEST_FOR_A_MODEL = 8000;
const MODEL_JITTER = 50;

/** Milliseconds to wait before sending a refused leg again. `random` is in [0, 1). */
export function backOff(
  refusals: number,
  retryAfter: string | undefined,
  now: number,
  random: number,
): number {
  const ceiling = Math.min(FIRST_DELAY * 2 ** refusals, LONGEST_DELAY);
  // The jitter comes on top of `Retry-After`, or every run told the same time would return at once.
  return askedDelay(retryAfter, now) + Math.round(ceiling * (0.5 + random / 2));
}

/** Like `backOff`, with shorter waits for a model's API. */
export function modelBackOff(
  refusals: number,
  retryAfter: string | undefined,
  now: number,
  random: number,
): number {
  const own = Math.min(FIRST_DELAY * 2 ** refusals, LONGEST_FOR_A_MODEL);
  return Math.max(own, askedDelay(retryAfter, now)) + Math.round(MODEL_JITTER * random);
}

/**
 * Shortens `pause` so that the next try comes by the `deadline`. Undefined if the deadline has passed, or
 * `Retry-After` reaches it.
 */
export function nextTry(
  pause: number,
  deadline: number,
  retryAfter: string | undefined,
  now: number,
): number | undefined {
  const left = deadline - now;
  return left <= askedDelay(retryAfter, now) ? undefined : Math.min(pause, left);
}

/** RFC 9110, 10.2.3: seconds, or a date. */
function askedDelay(retryAfter: string | undefined, now: number): number {
  if (!retryAfter) return 0;
  const seconds = Number(retryAfter);
  const delay = Number.isNaN(seconds) ? Date.parse(retryAfter) - now : seconds * 1000;
  return Math.max(delay || 0, 0);
}
