import { expect, onTestFinished, test, vi } from "vitest";
import { Room } from "../../src/cluster/room.ts";

test("what is only promised holds large shares back, and refuses no new work", () => {
  const room = new Room(100);
  const [one, two, three] = [room.take(1), room.take(1), room.take(1)];
  one.resize(1, 64);
  expect([two.mayGrow(64), three.mayGrow(64), three.mayGrow(1), room.fits(90)]).toEqual([
    true,
    false,
    true,
    true,
  ]);
});

test("the right to overdraw passes on from a share that has stopped growing, up to a bound", () => {
  vi.useFakeTimers({ toFake: ["performance"] });
  onTestFinished(() => vi.useRealTimers());
  const room = new Room(100);
  const [one, two] = [room.take(55), room.take(55)];
  expect([one.mayGrow(0), two.mayGrow(0)]).toEqual([true, false]);
  vi.advanceTimersByTime(2000);
  expect([two.mayGrow(0), one.mayGrow(0)]).toEqual([true, false]);
  two.resize(100);
  vi.advanceTimersByTime(2000);
  expect(one.mayGrow(0)).toBe(false);
  two.release();
  expect(one.mayGrow(0)).toBe(true);
});
