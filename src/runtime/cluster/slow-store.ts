/** Notices a store call that hangs, for the clients that must never wait for the store. */
import { type Failure, GatewayError } from "../../core/errors.ts";

/**
 * Time is counted in timer ticks, and Node reads its sockets between any two ticks. So a process that is
 * busy, or was frozen, does not blame the store for its own delay.
 */
const TICK = 25;
const TICKS = 10;
const BYTES_PER_TICK = 1024 * 1024;

const TOO_SLOW: Failure = { code: "store_unavailable", message: "The store did not answer in time." };

/** Calls `onSlow` unless the returned function is called in time. A call that sends more `bytes` gets more time. */
export function whenSlow(onSlow: () => void, bytes = 0): () => void {
  let left = TICKS + bytes / BYTES_PER_TICK;
  const timer = setInterval(() => {
    if (--left > 0) return;
    clearInterval(timer);
    onSlow();
  }, TICK);
  return () => clearInterval(timer);
}

/** The call's result, or `store_unavailable` if the call hangs. The call itself is not cancelled. */
export function promptly<T>(call: Promise<T>, bytes?: number): Promise<T> {
  return new Promise((resolve, reject) => {
    call.then(resolve, reject).finally(whenSlow(() => reject(new GatewayError(TOO_SLOW)), bytes));
  });
}
