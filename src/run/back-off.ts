import type { Retry } from "../log/format.ts";

const FIRST_DELAY = 250;
const LONGEST_DELAY = 30_000;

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

/** How long to wait for the next try, which comes at the very end of `retryFor` at the latest. Nothing if there is none. */
export function nextTry(
  { since, refusals }: Retry,
  retryFor: number,
  retryAfter: string | undefined,
  now: number,
  random: number,
): number | undefined {
  const left = since + retryFor - now;
  if (left <= askedDelay(retryAfter, now)) return undefined;
  return Math.min(backOff(refusals, retryAfter, now, random), left);
}

/** RFC 9110, 10.2.3: seconds, or a date. */
function askedDelay(retryAfter: string | undefined, now: number): number {
  if (!retryAfter) return 0;
  const seconds = Number(retryAfter);
  const delay = Number.isNaN(seconds) ? Date.parse(retryAfter) - now : seconds * 1000;
  return Math.max(delay || 0, 0);
}
