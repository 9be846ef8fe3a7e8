import { expect, test } from "vitest";
import { endOfFrame, leavesGap, Numbering } from "../../src/views/messages/numbering.ts";

test("after a takeover, a frame follows only the last one that was stored", () => {
  const numbering = new Numbering();
  const stored = [0, 1].map(() => numbering.number("data: id: 1\n\n"));
  numbering.jump();
  const next = numbering.number("data: {}\n\n");
  expect([0, 1, 2].map((cursor) => leavesGap(next, cursor))).toEqual([true, false, true]);
  expect([0, 1, 2].map((cursor) => endOfFrame(stored.join(""), cursor))).toEqual([19, 38, undefined]);
});
