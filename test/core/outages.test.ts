/** Long outages and silences, on a simulated clock. The scenarios keep short ones on real sockets. */
import { expect, test } from "vitest";
import { ANSWER } from "../../src/simulator/messages/simulator.ts";
import { ANSWER as RESPONSE } from "../../src/simulator/responses/simulator.ts";
import { SWITCHES } from "../../src/simulator/supervisor/switches.ts";
import { ASKING, background, deltasIn } from "../support/background.ts";
import { anthropicOf, asking, claude, textIn, whole } from "../support/claude.ts";
import { ask, itemsIn, saidIn } from "../support/client.ts";
import { simulator } from "../support/stage.ts";
import {
  claudeRun,
  cutting,
  eventsIn,
  everyEvent,
  fetchOf,
  openaiRun,
  playRun,
  remembering,
  served,
  sweepCuts,
} from "../support/whole-run.ts";

const MINUTE = 60_000;
const DAY = 24 * 60 * MINUTE;
const UNAVAILABLE = { status: 503, headers: {}, bytes: Buffer.from("Away."), ending: "end" };

/** Every request but the first is answered by `down` until the time `until`. */
function withOutage(up, down, until) {
  let count = 0;
  return (request, now) => (count++ > 0 && now < until ? down : up)(request, now);
}

async function supervisorWithOutage(outageForm, until) {
  const [up, down] = await Promise.all([simulator(), simulator({ outageForm, outageMs: DAY })]);
  return { up, upstream: withOutage(served(up), served(down), until) };
}

test.each(SWITCHES.outageForm.options)(
  "a minute of prompt failures (%s) at a checkpoint loses no run and repeats no step",
  async (form) => {
    const { up, upstream } = await supervisorWithOutage(form, MINUTE);
    const { reply, requests, core } = await playRun({ body: ask() }, upstream);
    expect([saidIn(itemsIn(eventsIn(reply))), up.stepsRun()]).toEqual([up.whole(), [1, 2, 3, 4, 5, 6]]);
    const { throughline } = JSON.parse(core.recorder.playback.response());
    expect([throughline.interruptions, throughline.legs.length]).toEqual([0, 4]);
    // With back-off, and the same request each time.
    const tries = requests.slice(1, -2);
    expect([tries.length > 5 && tries.length < 15, new Set(tries.map(({ text }) => text)).size]).toEqual([
      true,
      1,
    ]);
    expect(tries.at(-1).at).toBeGreaterThanOrEqual(MINUTE);
  },
);

test.each(SWITCHES.outageForm.options)(
  "an outage (%s) that never ends fails the run visibly, when the default time for retries is up",
  async (form) => {
    const { upstream } = await supervisorWithOutage(form, Infinity);
    const { reply, core } = await playRun({ body: ask("Q3?", { stream: false }) }, upstream);
    expect([reply.status, JSON.parse(reply.text).error.code, core.now]).toEqual([
      400,
      "upstream_error",
      core.config.retryFor,
    ]);
  },
);

test("half a minute of refusals after Claude's pause still gives the whole message", async () => {
  const up = await claude();
  const upstream = withOutage(served(up), () => UNAVAILABLE, MINUTE / 2);
  const { reply, core } = await playRun(claudeRun(asking("Q", { stream: true })), upstream);
  expect(textIn(await whole(anthropicOf(up, { fetch: fetchOf(reply) }), true))).toBe(ANSWER);
  expect([up.requests.length, core.now >= MINUTE / 2]).toEqual([3, true]);
});

test("a background response outlasts a minute in which it cannot be re-attached, and is created once", async () => {
  const up = await background();
  const broken = cutting(served(up), { leg: 0, byte: 2000, ending: "reset" });
  const upstream = withOutage(broken, () => UNAVAILABLE, MINUTE);
  const { reply, core } = await playRun(openaiRun({ ...ASKING, stream: true }), upstream);
  expect([deltasIn(eventsIn(reply)), up.responses.length, core.now >= MINUTE]).toEqual([RESPONSE, 1, true]);
});

test("a Supervisor that falls silent after any event still gives the whole answer", async () => {
  const up = await simulator({ steps: 2 });
  const cuts = { places: everyEvent, ending: "silence" };
  await sweepCuts({ body: ask() }, remembering(served(up)), cuts, ({ reply }) => {
    expect(saidIn(itemsIn(eventsIn(reply)))).toEqual(up.whole());
  });
});

test("half a first event is no sign that an upstream ignores background mode", async () => {
  const torn = cutting(served(await background()), { leg: 0, byte: 100, ending: "end" });
  const { core } = await playRun(openaiRun({ ...ASKING, stream: false }), torn);
  const { breaks, unprotected } = core.state.ending;
  expect([breaks, unprotected, core.run.legs.ignoresBackground]).toEqual([true, undefined, false]);
});
