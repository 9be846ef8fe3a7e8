import { setImmediate } from "node:timers/promises";
import { expect, test } from "vitest";
import { LegExchange } from "../../src/upstream/leg.ts";

/** How many frames the listener is told at a time, when one turn of the event loop has this many reads. */
async function toldOf(reads, bytesEach) {
  const told = [];
  let frames = 0;
  const exchange = new LegExchange(1e6, {
    onStream() {},
    onFrame: () => frames++,
    onRead() {
      told.push(frames);
      frames = 0;
    },
  });
  exchange.onResponseStart(undefined, 200, { "content-type": "text/event-stream" });
  for (let read = 0; read < reads; read++) {
    exchange.onResponseData(undefined, Buffer.from(`data: ${"x".repeat(bytesEach)}\n\n`));
    await new Promise((resolve) => process.nextTick(resolve));
  }
  await setImmediate();
  return told;
}

test("small reads of one turn are told together", async () => {
  expect(await toldOf(3, 100)).toEqual([3]);
});

test("each full read is told before the next, so that the leg can be paused", async () => {
  expect(await toldOf(3, 64 * 1024)).toEqual([1, 1, 1]);
});

test.each([
  ["after a whole frame", "data: a\n\n", ["data: b\n\n"], ["a"]],
  ["in the middle of a frame", "data: a\n", [], ["a\nb"]],
  ["after half a character", Buffer.from("data: a\n\n€").subarray(0, -1), [], ["a"]],
])("a read that begins %s is offered to the shortcut, or not", async (_, before, offered, told) => {
  const seen = { offered: [], told: [] };
  const exchange = new LegExchange(
    1e6,
    { onStream() {}, onRead() {}, onStrayLine() {}, onFrame: (data) => seen.told.push(data) },
    { takeWhole: (read) => seen.offered.push(read.toString()) },
  );
  exchange.onResponseStart(undefined, 200, { "content-type": "text/event-stream" });
  for (const read of [before, "data: b\n\n"]) {
    exchange.onResponseData(undefined, Buffer.from(read));
    await setImmediate();
  }
  expect(seen).toEqual({ offered, told });
});

test("frames that come with the body's end are told with its outcome, and not as a read of their own", async () => {
  const told = [];
  const exchange = new LegExchange(1e6, {
    onStream() {},
    onFrame: (data) => told.push(data),
    onRead: () => told.push("read"),
    onOutcome: ({ how }) => told.push(how),
  });
  exchange.onResponseStart(undefined, 200, { "content-type": "text/event-stream" });
  exchange.onResponseData(undefined, Buffer.from("data: a\n\ndata: b"));
  exchange.onResponseEnd();
  await setImmediate();
  expect(told).toEqual(["a", "b", "body_ended"]);
});
