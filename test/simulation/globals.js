/** Puts the scheduler in place of every clock, timer and source of chance in this process. */
import crypto from "node:crypto";
import { syncBuiltinESMExports } from "node:module";
import consumers from "node:stream/consumers";
import timers from "node:timers/promises";
import { below, scheduler, sleep } from "./scheduler.js";

export const EPOCH = Date.UTC(2030, 0, 1);
/** Longer draws are nonces. Their pool outlasts a world, so they must not use up its dice. */
const LONGEST_ID = 32;

function setInterval(run, delay) {
  const interval = { cancel: () => timer.cancel(), unref: () => interval };
  const tick = () => {
    timer = scheduler.timer(delay, tick);
    run();
  };
  let timer = scheduler.timer(delay, tick);
  return interval;
}

function randomBytes(length) {
  const bytes = Buffer.allocUnsafe(length);
  if (length > LONGEST_ID) return crypto.randomFillSync(bytes);
  for (let at = 0; at < length; at++) bytes[at] = below(256);
  return bytes;
}

export function replaceGlobals() {
  const cancel = (timer) => timer?.cancel();
  Object.assign(globalThis, {
    setTimeout: (run, delay) => scheduler.timer(delay, run),
    setImmediate: (run) => scheduler.at(scheduler.now, scheduler.actor, run),
    setInterval,
    clearTimeout: cancel,
    clearInterval: cancel,
  });
  timers.setTimeout = sleep;
  AbortSignal.timeout = (delay) => {
    const controller = new AbortController();
    scheduler.timer(delay, () => controller.abort());
    return controller.signal;
  };
  Date.now = () => EPOCH + scheduler.now;
  performance.now = () => 1 + scheduler.now;
  Math.random = () => below(2 ** 32) / 2 ** 32;
  crypto.randomBytes = randomBytes;
  crypto.randomUUID = () => randomBytes(16).toString("hex");
  // Node's own go through a Blob, which is read in real time.
  consumers.buffer = async (source) => source.body ?? Buffer.concat(await source.toArray());
  consumers.text = async ({ body }) => body.toString();
  syncBuiltinESMExports();
}
