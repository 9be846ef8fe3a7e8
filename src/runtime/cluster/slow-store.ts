/** For a client that must never wait for the store: tells a store that hangs from one that is merely being used. */
import { type Failure, GatewayError } from "../../core/errors.ts";

/**
 * The time is counted in ticks, between each two of which the sockets are read. So a process that is
 * busy, or was frozen, does not blame the store for its own delay.
 */
const TICK = 25;
const TICKS = 10;
const BYTES_PER_TICK = 1024 * 1024;

const TOO_SLOW: Failure = { code: "store_unavailable", message: "The store did not answer in time." };

/** Calls back unless the function that is returned is called first. `bytes` is how much the store has been sent. */
export function whenSlow(onSlow: () => void, bytes = 0): () => void {
  let left = TICKS + bytes / BYTES_PER_TICK;
  const timer = setInterval(() => {
    if (--left > 0) return;
    clearInterval(timer);
    onSlow();
  }, TICK);
  return () => clearInterval(timer);
}

/** The call's result, or else `store_unavailable`. The call itself goes on. */
export function promptly<T>(call: Promise<T>, bytes?: number): Promise<T> {
  return new Promise((resolve, reject) => {
    call.then(resolve, reject).finally(whenSlow(() => reject(new GatewayError(TOO_SLOW)), bytes));
  });
}
