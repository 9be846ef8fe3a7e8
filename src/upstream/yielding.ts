/** Each pass over a body of many megabytes takes tens of milliseconds, in which no other stream moves. */
import { setImmediate } from "node:timers/promises";

const LARGE = 256 * 1024;

export function isLarge({ length }: { length: number }): boolean {
  return length > LARGE;
}

/** Call after a pass over a body. If the body is large, lets other streams move before going on. */
export async function yieldIfLarge(body: { length: number }): Promise<void> {
  if (!isLarge(body)) return;
  // Twice, since the first immediate may run before the event loop has polled the sockets.
  await setImmediate();
  await setImmediate();
}
