import { expect, test } from "vitest";
import { endOfFrame, leavesGap, Numbering, numbered } from "../../src/protocols/messages/view/numbering.ts";

test("after a takeover, a frame follows only the last one that was stored", () => {
  const numbering = new Numbering();
  const stored = [0, 1].map(() => numbered("data: id: 1\n\n", numbering.take()));
  numbering.jump();
  const next = numbered("data: {}\n\n", numbering.take());
  expect([0, 1, 2].map((cursor) => leavesGap(next, cursor))).toEqual([true, false, true]);
  expect([0, 1, 2].map((cursor) => endOfFrame(stored.join(""), cursor))).toEqual([19, 38, undefined]);
});
