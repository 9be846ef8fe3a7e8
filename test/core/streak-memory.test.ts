import { expect, test } from "vitest";
import { BLANKS } from "../../src/core/json/template.ts";
import { DeltaPattern } from "../../src/core/log/delta-pattern.ts";
import { Streak } from "../../src/core/log/streak.ts";
import { frame } from "../../src/core/sse/frames.ts";
import { collectGarbage } from "../support/garbage.ts";

const TEXT = "a text long enough to be a slice";
const dataOf = (text) => `{"padding":"${"x".repeat(2000)}","delta":"${text}"}`;

function heapUsed() {
  collectGarbage();
  return process.memoryUsage().heapUsed;
}

test("a streak that has been told to the log no longer keeps the reads that its deltas came in", () => {
  const pattern = new DeltaPattern({ type: "delta", item: "m", part: 0 }, dataOf(BLANKS[0]), undefined);
  const before = heapUsed();
  const streaks = Array.from({ length: 500 }, () => {
    const streak = new Streak(pattern, BLANKS[0], 0, 0);
    while (streak.take(Buffer.from(frame(dataOf(TEXT)))));
    expect(streak.taken().at(-1).values).toEqual([TEXT]);
    return streak;
  });
  const kept = heapUsed() - before;
  expect(kept).toBeLessThan(streaks.reduce((read, { length }) => read + length, 0) / 3);
});
