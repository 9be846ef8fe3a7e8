import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { frame } from "../../src/core/sse/frames.ts";
import { LogWriter } from "../../src/runtime/driver/log-writer.ts";
import { Core, FIRST_IN_LINE } from "../support/core.ts";

beforeEach(() => void vi.useFakeTimers({ now: 0 }));
afterEach(() => void vi.useRealTimers());

const DELTA = { is: "frame", data: '{"type":"response.output_text.delta","item_id":"m","delta":"word "}' };

/** A writer in the middle of a message. `read` brings one more delta, as a driver would. */
function midMessage(store) {
  const core = new Core();
  core.step({ is: "arrived", how: "created", place: FIRST_IN_LINE });
  for (const input of [{ is: "prepared", replica: "a" }, { is: "left" }, { is: "stream" }, DELTA])
    core.step(input);
  const writer = new LogWriter(core.recorder, 0, 0, { store, onWritten() {} });
  const read = () => {
    if (writer.takeWhole(Buffer.from(frame(DELTA.data)))) return "in a streak";
    writer.endStreak();
    core.run.step(DELTA, Date.now());
    writer.commit();
    writer.beginStreak(core.run.deltas);
    return "told";
  };
  return { writer, read };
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

test("a streak that has grown long is told to the log", () => {
  const { read } = midMessage();
  expect(Array.from({ length: 2000 }, read).filter((how) => how === "told")).toHaveLength(3);
});
