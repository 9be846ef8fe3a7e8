/** Each pass over a body of many megabytes takes tens of milliseconds, in which no other stream moves. */
import { setImmediate } from "node:timers/promises";

const LARGE = 256 * 1024;

export function isLarge({ length }: { length: number }): boolean {
  return length > LARGE;
}

/** Lets all that is ready go first, after a pass over a large body. */
export async function yieldIfLarge(body: { length: number }): Promise<void> {
  if (!isLarge(body)) return;
  // The first may come before the sockets are looked at again.
  await setImmediate();
  await setImmediate();
}
