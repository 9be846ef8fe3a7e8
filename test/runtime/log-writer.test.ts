import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { frame } from "../../src/core/sse/frames.ts";
import { LogWriter } from "../../src/runtime/driver/log-writer.ts";
import { WriteBeat } from "../../src/runtime/driver/write-beat.ts";
import { Core, FIRST_IN_LINE } from "../support/core.ts";
import { openaiRun } from "../support/whole-run.ts";

beforeEach(() => void vi.useFakeTimers({ now: 0 }));
afterEach(() => void vi.useRealTimers());

const DELTA = { is: "frame", data: '{"type":"response.output_text.delta","item_id":"m","delta":"word "}' };
const deltasIn = ({ parts }) => parts.join("").split("word ").length - 1;

/** A writer in the middle of a message. `read` brings one more delta, as a driver would. */
function midMessage(store, setup = undefined) {
  const core = new Core(setup);
  core.step({ is: "arrived", how: "created", place: FIRST_IN_LINE });
  for (const input of [{ is: "prepared", replica: "a" }, { is: "left" }, { is: "stream" }, DELTA])
    core.step(input);
  const writer = new LogWriter(core.recorder, 0, 0, { store, onWritten() {}, writeBeat: new WriteBeat() });
  const read = () => {
    if (writer.takeWhole(Buffer.from(frame(DELTA.data)))) return "in a streak";
    writer.endStreak();
    core.run.step(DELTA, Date.now());
    writer.commit();
    writer.beginStreak(core.run.deltas);
    return "told";
  };
  return { core, writer, read };
}

/** When each write reached the store, in three seconds of which the first `flowsFor` ms bring a delta every 20. */
async function writesOf({ flowsFor = 3000, reader = true, followedElsewhere = false }) {
  const times = [];
  const { writer, read } = midMessage(async () => void times.push(Date.now()));
  writer.followedElsewhere = followedElsewhere;
  if (reader) writer.followers.add({ receive() {} });
  while (Date.now() < 3000) {
    if (Date.now() <= flowsFor) read();
    await vi.advanceTimersByTimeAsync(20);
  }
  return times;
}

const EVERY_HALF_SECOND = [500, 1000, 1500, 2000, 2500, 3000];

test.each([
  ["go only to a reader on this replica", {}, [2000]],
  ["are followed from another replica", { followedElsewhere: true }, EVERY_HALF_SECOND],
  ["have no reader, and so are polled", { reader: false }, EVERY_HALF_SECOND],
  ["came in one read", { flowsFor: 0 }, [500]],
  ["have stopped", { flowsFor: 400 }, [1000]],
])("deltas that %s are stored in time", async (_, how, times) => {
  expect(await writesOf(how)).toEqual(times);
});

test("a reader that joins in a streak gets what the others have had", () => {
  const { writer, read } = midMessage();
  const had = [];
  writer.followers.add({ receive: ({ frames }) => had.push(...frames.parts) });
  expect([read(), read(), read()]).toEqual(["told", "in a streak", "in a streak"]);
  expect(writer.ahead.frames.parts.join("")).toBe(had.join(""));
});

test("a flush stores the streak, and none begins while the store keeps a write waiting", () => {
  const stored = [];
  const { writer, read } = midMessage((_, { facts }) => new Promise(() => stored.push(facts.at(-1).texts)));
  expect([read(), read(), read()]).toEqual(["told", "in a streak", "in a streak"]);
  writer.flush();
  expect([stored, read(), read()]).toEqual([[["word word word "]], "told", "told"]);
});

test.each([
  ["half a frame", frame(DELTA.data).slice(0, -1)],
  ["a blank line", "\n"],
  ["a comment", ": ping\n\n"],
  ["another event", frame("[DONE]")],
])("a streak takes no delta from a read that also has %s", (_, rest) => {
  const { writer, read } = midMessage();
  expect([read(), read()]).toEqual(["told", "in a streak"]);
  expect(writer.takeWhole(Buffer.from(frame(DELTA.data) + rest))).toBe(false);
  expect(deltasIn(writer.ahead.frames)).toBe(2);
});

test("a streak that has grown long is told to the log", () => {
  const { read } = midMessage();
  expect(Array.from({ length: 2000 }, read).filter((how) => how === "told")).toHaveLength(3);
});

test("an unstored run's deltas stay in streaks, and its sent frames are freed every 10 s", async () => {
  const { writer, read } = midMessage();
  writer.keepForOneReader();
  writer.followers.add({ receive() {} });
  const told = [];
  await readAt(each(0, 25, 1000), () => read() === "told" && told.push(Date.now()));
  expect(told).toEqual([0, 10_000, 20_000]);
  await vi.advanceTimersByTimeAsync(6000);
  expect([writer.backlog, writer.kept.pieces]).toEqual([0, []]);
});

/** A background response, whose deltas are stored first. `log` has each write and each send, with its time. */
function storingFirst() {
  const log = [];
  const store = async (_, { facts }) => void log.push(`${Date.now()}: stored ${facts[0].lengths?.length}`);
  const run = midMessage(store, openaiRun({ input: "Q", stream: true }));
  run.writer.followers.add({ receive: ({ frames }) => log.push(`${Date.now()}: sent ${deltasIn(frames)}`) });
  return { ...run, log };
}

const each = (from, count, step) => Array.from({ length: count }, (_, n) => from + n * step);
const storedThenSent = (time, count = 1) => [`${time}: stored ${count}`, `${time}: sent ${count}`];

async function readAt(times, read) {
  for (const time of times) {
    await vi.advanceTimersByTimeAsync(time - Date.now());
    read();
  }
}

test("deltas that are stored first do not wait on a quiet replica", async () => {
  const { read, log } = storingFirst();
  await readAt(each(100, 30, 10), read);
  await vi.advanceTimersByTimeAsync(1000);
  expect(log).toEqual(each(100, 30, 10).flatMap((time) => storedThenSent(time)));
});

test("on a busy replica they share a write every 50 ms, until it is quiet again", async () => {
  const { read, log } = storingFirst();
  await readAt([...each(100, 50, 2), 310], read);
  await vi.advanceTimersByTimeAsync(1000);
  expect(log).toEqual([
    ...each(100, 10, 2).flatMap((time) => storedThenSent(time)),
    ...storedThenSent(150, 15),
    ...storedThenSent(200, 25),
    ...storedThenSent(310),
  ]);
});

test("any other event takes the waiting deltas with it at once", async () => {
  const { core, writer, read, log } = storingFirst();
  await readAt(each(100, 13, 2), read);
  core.run.step({ is: "frame", data: '{"type":"response.output_text.done","item_id":"m"}' }, Date.now());
  writer.commit();
  await vi.advanceTimersByTimeAsync(1000);
  expect(log.slice(20)).toEqual(storedThenSent(124, 3));
});
