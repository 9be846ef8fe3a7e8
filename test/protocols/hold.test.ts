/** The policy of holding, and the queue that applies it, with no protocol around them. */
import { expect, test } from "vitest";
import { HeldLeg } from "../../src/protocols/mending/held-leg.ts";
import { HOLD_LEVELS, heldUntil } from "../../src/protocols/mending/hold.ts";

const [NOW, NEXT, END] = ["now", "next_release", "end"];

// The lists are in the order none, calls, thinking, all.
test.each([
  ["text", "opening", false, [NEXT, NEXT, NEXT, END]],
  ["text", "words", false, [NOW, NOW, NOW, END]],
  ["text", "closed", false, [NOW, NEXT, NEXT, END]],
  ["text", "closing", true, [NEXT, NEXT, NEXT, END]],
  ["text", "closed", true, [NOW, NOW, NOW, END]],
  ["thought", "opening", false, [NEXT, NEXT, NEXT, END]],
  ["thought", "words", false, [NOW, NOW, NEXT, END]],
  ["thought", "detail", false, [NEXT, NEXT, NEXT, END]],
  ["thought", "detail", true, [NOW, NOW, NOW, END]],
  ["thought", "closed", false, [NOW, NEXT, NEXT, END]],
  ["call", "opening", false, [NOW, END, END, END]],
  ["call", "closing", true, [NEXT, END, END, END]],
  ["call", "closed", true, [NOW, END, END, END]],
  ["server_call", "detail", false, [NOW, NEXT, NEXT, END]],
  ["server_call", "closed", false, [NOW, NOW, NOW, END]],
  ["result", "opening", false, [NOW, NEXT, NEXT, END]],
  ["result", "closed", false, [NOW, NOW, NOW, END]],
  ["other", "opening", false, [NOW, NOW, NOW, END]],
])("how long each value holds a %s's %s (item shown: %s)", (of, is, isShown, expected) => {
  expect(HOLD_LEVELS.map((level) => heldUntil(level, { item: 0, of, is }, isShown))).toEqual(expected);
});

/** A frame is written as its role, such as `ending`, or as `<of> <is> <tool>`. */
function heldLeg(level, { needsCall = false, signalAt = "" } = {}) {
  const released = [];
  const read = (data) => {
    released.push(data);
    return data === signalAt ? "discarded" : undefined;
  };
  const reader = { read, deltas: "the pattern", isRelaying: false };
  const leg = new HeldLeg(level, reader, needsCall);
  const takeOne = (data) => {
    const [of, is, tool] = data.split(" ");
    return leg.take({ data }, is ? { item: of, of, is, tool } : of);
  };
  return { leg, reader, released, take: (...frames) => frames.map(takeOne).at(-1) };
}

test("a released frame takes all earlier ones with it, in their order", () => {
  const { leg, released, take } = heldLeg("calls");
  const held = ["thought opening", "thought closed", "aside", "text opening"];
  take(...held, "envelope");
  expect([released, leg.deltas, leg.bytes > 0]).toEqual([["envelope"], undefined, true]);
  take("text words");
  expect([released, leg.deltas, leg.bytes]).toEqual([["envelope", ...held, "text words"], "the pattern", 0]);
});

test.each(["ending", "odd"])("all that follows a call waits until a frame that is %s", (last) => {
  const { leg, released, take } = heldLeg("calls");
  const held = ["call opening a", "call closed", "text words", "call opening a", "call opening b"];
  take(...held);
  expect([released, leg.tools]).toEqual([[], ["a", "b"]]);
  take(last, "call opening c");
  expect([released, leg.tools]).toEqual([[...held, last, "call opening c"], []]);
});

test("a frame that is not JSON is released only if another follows", () => {
  const [cut, followed] = [heldLeg("calls"), heldLeg("calls")];
  for (const { take } of [cut, followed]) take("call opening a", "unparsed");
  cut.leg.releaseBeforeFailure();
  followed.take("call detail");
  expect(cut.released).toEqual(["call opening a"]);
  expect(followed.released).toEqual(["call opening a", "unparsed", "call detail"]);
});

test("nothing is held once the reader only relays", () => {
  const { reader, released, take } = heldLeg("calls");
  reader.isRelaying = true;
  take("text words", "call opening a");
  expect(released).toEqual(["text words", "call opening a"]);
});

test("a release stops at the frame for which the reader gives a signal", () => {
  const { released, take } = heldLeg("all", { signalAt: "text words" });
  expect([take("text words", "text closed", "ending"), released]).toEqual(["discarded", ["text words"]]);
});

test("a leg that must make a call shows nothing without one", () => {
  const { leg, released, take } = heldLeg("calls", { needsCall: true });
  take("text words", "text closed");
  leg.holdLess();
  leg.releaseBeforeFailure();
  expect([take("ending"), released]).toEqual(["discarded", []]);

  const calling = heldLeg("calls", { needsCall: true });
  const frames = ["text words", "call opening a", "ending"];
  expect([calling.take(...frames), calling.released]).toEqual([undefined, frames]);
});

test("a replica that is short of memory releases a call, and holds no more of it", () => {
  const { leg, released, take } = heldLeg("all");
  take("call opening a");
  leg.holdLess();
  take("call detail");
  expect([released, leg.bytes]).toEqual([["call opening a", "call detail"], 0]);
});

test("a server's answered calls can be released alone, and a later call is still known", () => {
  const { leg, released, take } = heldLeg("all");
  const answered = ["server_call opening a", "server_call closed", "result opening", "result closed"];
  take(...answered, "text words");
  expect(leg.hasServerCall).toBe(true);
  leg.releaseAnswered();
  expect([released, leg.hasServerCall]).toEqual([answered, false]);
  take(...answered, "server_call opening b");
  leg.releaseAnswered();
  expect([released.at(-1), leg.hasServerCall]).toEqual(["result closed", true]);
});
