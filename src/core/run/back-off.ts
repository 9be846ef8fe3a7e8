const FIRST_DELAY = 250;
const LONGEST_DELAY = 30_000;
/** A person is usually watching a model's answer. */
const LONGEST_FOR_A_MODEL = 8000;
const MODEL_JITTER = 50;

/** Milliseconds to wait before sending a refused leg again. `random` is in [0, 1). */
export function backOff(refusals: number, asked: number, random: number): number {
  const ceiling = Math.min(FIRST_DELAY * 2 ** refusals, LONGEST_DELAY);
  // The jitter comes on top of `Retry-After`, or every run told the same time would return at once.
  return asked + Math.round(ceiling * (0.5 + random / 2));
}

/** Like `backOff`, with shorter waits for a model's API. */
export function modelBackOff(refusals: number, asked: number, random: number): number {
  const own = Math.min(FIRST_DELAY * 2 ** refusals, LONGEST_FOR_A_MODEL);
  return Math.max(own, asked) + Math.round(MODEL_JITTER * random);
}

/** Shortens `pause` to the time that is `left`. Returns nothing if the upstream asked to wait that long. */
export function nextTry(pause: number, asked: number, left: number): number | undefined {
  return left <= asked ? undefined : Math.min(pause, left);
}

/** The milliseconds that a `Retry-After` asks for. RFC 9110, 10.2.3: seconds, or a date. */
export function askedDelay(retryAfter: string | undefined, now: number): number {
  if (!retryAfter) return 0;
  const seconds = Number(retryAfter);
  const delay = Number.isNaN(seconds) ? Date.parse(retryAfter) - now : seconds * 1000;
  return Math.max(delay || 0, 0);
}
