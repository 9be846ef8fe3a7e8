import { expect, test } from "vitest";
import { spansOf, withOpenGap } from "../../src/core/log/spans.ts";
import { Timeline } from "../../src/core/log/timeline.ts";

const started = (at, replica) => ({ type: "leg_started", at, replica });
const ended = (at, end) => ({ type: "leg_ended", at, end });
const marked = (at, kind, more) => ({ type: "marked", at, kind, ...more });

function spansAfter(facts, endedAt, openDelay) {
  const timeline = new Timeline();
  for (const fact of facts) timeline.apply(fact);
  return spansOf({ createdAt: 0, queued: false }, timeline.timedFacts, endedAt, openDelay);
}

const told = (spans) =>
  spans.map(({ is, from, to = "", replica, why }) => `${from}-${to} ${is} ${is === "work" ? replica : why}`);

test("a death during a wait leaves each try with the replica that made it", () => {
  const facts = [
    started(0, "a"),
    marked(1, "retry", { detail: "429" }),
    marked(12, "takeover", { since: 5 }),
    started(21, "b"),
    ended(30, "ended"),
  ];
  expect(told(spansAfter(facts, 30))).toEqual([
    "0-1 work a",
    "1-5 wait 429",
    "5-12 gap takeover",
    "12-21 wait 429",
    "21-30 work b",
  ]);
});

test("one leg that the upstream keeps is split between its drivers, however often it is visited", () => {
  const facts = [
    started(0, "a"),
    started(2, "a"),
    marked(9, "takeover", { since: 4 }),
    started(9, "b"),
    started(11, "b"),
  ];
  expect(told(spansAfter(facts))).toEqual(["0-4 work a", "4-9 gap takeover", "9- work b"]);
});

test("a takeover that an earlier release stored does not pass for work", () => {
  const facts = [started(0, "a"), marked(9, "takeover"), ended(9, "interrupted"), started(9, "b")];
  expect(spansAfter(facts).map(({ is }) => is)).toEqual(["unknown", "work"]);
});

test("a request that never left is no work, nor is the time since a driver fell silent", () => {
  const facts = [started(0, "a"), marked(10, "retry", { detail: "unsent" }), started(11, "a")];
  expect(withOpenGap(spansAfter(facts), 15).map(({ is, from }) => `${from} ${is}`)).toEqual([
    "0 wait",
    "11 work",
    "15 gap",
  ]);
});

const delayed = (from, to, why) => ({ type: "leg_noted", notes: {}, delay: { from, to, why } });

test("a leg's work begins when its request leaves, and the waits before that are named", () => {
  const facts = [
    started(0, "a"),
    ended(5, "checkpoint"),
    delayed(6, 9, "client"),
    started(9, "a"),
    delayed(9, 20, "store"),
    delayed(21, 30, "store"),
    delayed(30, 32, "connection"),
    ended(40, "ended"),
  ];
  expect(told(spansAfter(facts, 40))).toEqual([
    "0-5 work a",
    "5-6 wait next_leg",
    "6-9 wait client",
    "9-30 wait store",
    "30-32 wait connection",
    "32-40 work a",
  ]);
});

test("a leg that is still waiting, or was given up before it left, has no work", () => {
  const waiting = spansAfter([started(0, "a")], undefined, { from: 1, why: "store" });
  expect(told(waiting)).toEqual(["0- wait store"]);
  const facts = [started(0, "a"), delayed(0, 9, "store"), ended(9, "ended")];
  expect(told(spansAfter(facts, 9))).toEqual(["0-9 wait store"]);
});

test("a re-attach that does not get through leaves the streaming before it as work", () => {
  const facts = [
    ...[0, 5, 10, 15].map((at) => started(at, "a")),
    marked(16, "retry", { detail: "unsent" }),
    started(18, "a"),
  ];
  expect(told(spansAfter(facts))).toEqual(["0-15 work a", "15-18 wait unsent", "18- work a"]);
});
