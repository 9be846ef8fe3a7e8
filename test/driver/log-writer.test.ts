import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { LogWriter } from "../../src/driver/log-writer.ts";
import { frame } from "../../src/sse/frames.ts";
import { Core, FIRST_IN_LINE } from "../support/core.ts";

beforeEach(() => void vi.useFakeTimers({ now: 0 }));
afterEach(() => void vi.useRealTimers());

const DELTA = { is: "frame", data: '{"type":"response.output_text.delta","item_id":"m","delta":"word "}' };

/** When each write reached the store, in three seconds of which the first `flowsFor` ms bring a delta every 20. */
async function writesOf({ flowsFor = 3000, reader = true, followedElsewhere = false }) {
  const core = new Core();
  core.step({ is: "arrived", how: "created", place: FIRST_IN_LINE });
  for (const input of [{ is: "prepared", replica: "a" }, { is: "left" }, { is: "stream" }, DELTA])
    core.step(input);
  const times = [];
  const store = async () => void times.push(Date.now());
  const writer = new LogWriter(core.recorder, 0, 0, { store, onWritten() {} });
  writer.followedElsewhere = followedElsewhere;
  if (reader) writer.followers.add({ receive() {} });
  while (Date.now() < 3000) {
    if (Date.now() <= flowsFor) {
      if (!writer.takeWhole(Buffer.from(frame(DELTA.data)))) {
        writer.endStreak();
        core.run.step(DELTA, Date.now());
        writer.commit();
        writer.beginStreak(core.run.deltas);
      }
    }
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
