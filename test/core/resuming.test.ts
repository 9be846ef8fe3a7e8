/** Where a reader goes on in a view whose frames show no cursor. */
import { expect, test } from "vitest";
import { framesAfter } from "../../src/core/log/resuming.ts";
import { SEQUENCE_JUMP } from "../../src/core/log/view.ts";
import { FrameList } from "../../src/core/sse/frame-list.ts";
import { relayView } from "../../src/protocols/mending/relay-view.ts";

const view = relayView("test", () => "");
const frames = ["a", "ü", "c".repeat(300_000), "d", "e"].map((data) => `event: x\ndata: ${data}\n\n`);

/** The frames are those from `first` on. The long one makes the write three parts. */
function restAfter(cursor, first, written = frames) {
  const write = written.reduce((list, frame) => list.add(frame), new FrameList());
  return framesAfter(view, write, cursor, first + written.length - 1)?.parts.join("");
}

test.each([0, 1, 2, 3, 4, 5])("a reader that has %i of a write's frames gets the others", (had) => {
  expect(restAfter(9 + had, 10)).toBe(frames.slice(had).join(""));
});

test("a write with no frames gives none", () => {
  expect(restAfter(9, 10, [])).toBe("");
});

test("after a takeover, a reader goes on only if it has exactly the frames that were stored", () => {
  expect(restAfter(9, 10 + SEQUENCE_JUMP)).toBe(frames.join(""));
  expect(restAfter(9, 10 + 2 * SEQUENCE_JUMP)).toBe(frames.join(""));
  expect(restAfter(11, 10 + SEQUENCE_JUMP)).toBeUndefined();
});
