import { expect, onTestFinished, test, vi } from "vitest";
import { MemoryBudget } from "../../src/runtime/cluster/memory-budget.ts";

test("what is only promised holds large shares back, and refuses no new work", () => {
  const memoryBudget = new MemoryBudget(100);
  const [one, two, three] = [memoryBudget.take(1), memoryBudget.take(1), memoryBudget.take(1)];
  one.resize(1, 64);
  expect([two.mayGrow(64), three.mayGrow(64), three.mayGrow(1), memoryBudget.fits(90)]).toEqual([
    true,
    false,
    true,
    true,
  ]);
});

test("the right to overdraw passes on from a share that has stopped growing, up to a bound", () => {
  vi.useFakeTimers({ toFake: ["performance"] });
  onTestFinished(() => vi.useRealTimers());
  const memoryBudget = new MemoryBudget(100);
  const [one, two] = [memoryBudget.take(55), memoryBudget.take(55)];
  expect([one.mayGrow(0), two.mayGrow(0)]).toEqual([true, false]);
  vi.advanceTimersByTime(2000);
  expect([two.mayGrow(0), one.mayGrow(0)]).toEqual([true, false]);
  two.resize(100);
  vi.advanceTimersByTime(2000);
  expect(one.mayGrow(0)).toBe(false);
  two.release();
  expect(one.mayGrow(0)).toBe(true);
});
