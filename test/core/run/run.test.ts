/** What takes too many steps for a scenario file. */
import { expect, test } from "vitest";
import { Core, FIRST_IN_LINE } from "../../support/core.ts";
import { done, FIRST_LEG, message } from "../../support/stage.ts";

const BAD_GATEWAY = { is: "reply", reply: { status: 502, headers: {}, body: Buffer.alloc(0) } };
const arrival = (how) => ({ is: "arrived", how, place: FIRST_IN_LINE, cancelled: false });

function leg(core, events = []) {
  core.now = Math.max(core.now, core.state.notBefore);
  for (const input of [{ is: "woken" }, { is: "prepared", replica: "a" }, { is: "left" }]) core.step(input);
  if (events.length > 0) core.step({ is: "stream" });
  for (const event of events)
    core.step({ is: "frame", data: typeof event === "string" ? event : JSON.stringify(event) });
}

function atCheckpoint(env = {}) {
  const core = new Core({ env });
  core.step(arrival("created"));
  leg(core, FIRST_LEG);
  return core;
}

/** Has each follow-up fail after `took`, until the run ends. Returns when each left. */
function failEach(core, took) {
  const times = [];
  while (!core.state.ending) {
    leg(core);
    times.push(core.now);
    core.now += took;
    core.step(BAD_GATEWAY);
  }
  return times;
}

test("prompt failures are tried again until the very end of the time for retries", () => {
  const core = atCheckpoint();
  expect([
    failEach(core, 100).at(-1),
    core.state.ending.failure.code,
    core.state.timeline.counts.legs,
  ]).toEqual([300_100, "upstream_error", 2]);
});

test("slow failures may have run tools, and are interrupted legs", () => {
  const core = atCheckpoint();
  expect([failEach(core, 5000).length, core.state.ending.failure.code]).toEqual([3, "no_progress"]);
});

test("each outage has the whole time for retries", () => {
  const core = atCheckpoint();
  for (core.now of [0, 1_000_000]) {
    leg(core);
    core.step({ is: "stopped", how: "reset" });
    leg(core, FIRST_LEG);
  }
  expect([core.state.ending, core.state.timeline.counts.checkpoints]).toEqual([undefined, 3]);
});

test.each([
  ["handover", undefined],
  ["takeover", "too_many_interruptions"],
])("30 legs that end in a %s leave a run with the failure %s", (how, code) => {
  const core = atCheckpoint({ THROUGHLINE_MAX_LEGS: "20" });
  for (let deploy = 0; deploy < 30 && !core.state.ending; deploy++) {
    leg(core, [done(message("more"))]);
    core.newDriver();
    core.step(arrival(how));
  }
  expect(core.state.ending?.failure.code).toBe(code);
});
