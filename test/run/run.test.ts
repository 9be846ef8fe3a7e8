/** What depends on the clock, with time as an input. */
import { expect, test } from "vitest";
import { loadConfig } from "../../src/config/config.ts";
import { Ledger } from "../../src/json/ledger.ts";
import { Run } from "../../src/run/run.ts";
import { done, FIRST_LEG, message } from "../support/stage.ts";

const SPEC = {
  id: "resp_run",
  createdAt: 0,
  dialect: "upstream",
  model: "agent",
  field: "input",
  streams: true,
};
const BAD_GATEWAY = { status: 502, headers: {}, body: Buffer.alloc(0) };

function leg(run, now, events = []) {
  run.startLeg(100, "replica", now);
  run.legLeft(now);
  if (events.length > 0) run.accept(undefined);
  for (const event of events)
    run.receive(typeof event === "string" ? event : JSON.stringify(event), undefined, now);
}

function atCheckpoint(env = {}) {
  const run = new Run(SPEC, loadConfig({ UPSTREAM_URL: "http://127.0.0.1", ...env }), new Ledger());
  run.begin([]);
  leg(run, 0, FIRST_LEG);
  return run;
}

/** Has each follow-up fail after `took`, until the run ends. Returns when each left. */
function failEach(run, took) {
  const times = [];
  for (let now = 0; !run.ending; now = run.state.notBefore) {
    leg(run, now);
    run.receiveReply(BAD_GATEWAY, undefined, now + took, 0.5);
    times.push(now);
  }
  return times;
}

test("prompt failures are tried again until the very end of the time for retries", () => {
  const run = atCheckpoint();
  expect([failEach(run, 100).at(-1), run.ending.failure.code, run.timeline.counts.legs]).toEqual([
    300_100,
    "upstream_error",
    2,
  ]);
});

test("slow failures may have run tools, and are interrupted legs", () => {
  const run = atCheckpoint();
  expect([failEach(run, 5000).length, run.ending.failure.code]).toEqual([3, "no_progress"]);
});

test("each outage has the whole time for retries", () => {
  const run = atCheckpoint();
  for (const now of [0, 1_000_000]) {
    leg(run, now);
    run.loseLeg("reset", now, 0.5);
    leg(run, run.state.notBefore, FIRST_LEG);
  }
  expect([run.ending, run.timeline.counts.checkpoints]).toEqual([undefined, 3]);
});

test.each([
  ["handover", undefined],
  ["takeover", "too_many_interruptions"],
])("30 legs that end in a %s leave a run with the failure %s", (how, code) => {
  const run = atCheckpoint({ THROUGHLINE_MAX_LEGS: "20" });
  for (let deploy = 0; deploy < 30 && !run.ending; deploy++) {
    leg(run, 0, [done(message("more"))]);
    run.resume(how, 0);
    run.stopLeg(how, 0);
  }
  expect(run.ending?.failure.code).toBe(code);
});
