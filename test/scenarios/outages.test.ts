/** Upstream faults that last. `test/core/outages.test.ts` has the long ones, on a simulated clock. */
import { expect, test } from "vitest";
import { SWITCHES } from "../../src/simulator/supervisor/switches.ts";
import { ask, saidIn } from "../support/client.ts";
import { ended } from "../support/fleet.ts";
import { FIRST_LEG, gateway, LAST_LEG, scripted, stage, status } from "../support/stage.ts";

const PLAIN = ask("Q3?", { stream: false });
const FAULTS = { 502: status(502), 504: status(504), reset: (response) => response.destroy() };

test("a second of prompt failures at a checkpoint, in any form, loses no run and repeats no step", async () => {
  const waitOut = async (outageForm) => {
    const { upstream, proxy } = await stage({ outageForm, outageMs: 1000 });
    const answer = await proxy.post();
    const { throughline } = (await proxy.retrieve(answer.id)).json;
    expect([outageForm, saidIn(answer.items), upstream.stepsRun()]).toEqual([
      outageForm,
      upstream.whole(),
      [1, 2, 3, 4, 5, 6],
    ]);
    expect([throughline.interruptions, throughline.legs.length]).toEqual([0, 4]);
    // With back-off, and the same request each time.
    const tries = upstream.requests.slice(1, -2);
    expect([tries.length > 1 && tries.length < 7, new Set(tries.map(({ text }) => text)).size]).toEqual([
      true,
      1,
    ]);
  };
  await Promise.all(SWITCHES.outageForm.options.map(waitOut));
});

test.each([
  ["502", /answered 502/],
  ["reset", /closing the connection/],
])("an outage of %s that outlasts the time for retries fails the run visibly", async (outageForm, words) => {
  const { proxy } = await stage({ outageForm, outageMs: 600_000 }, { THROUGHLINE_RETRY_FOR: "1s" });
  const { status, json } = await proxy.post(PLAIN);
  expect([status, json.error.code, json.message]).toEqual([
    400,
    "upstream_error",
    expect.stringMatching(words),
  ]);
});

test.each(Object.keys(FAULTS))("a background run waits out a %s at its first leg", async (form) => {
  const proxy = await gateway(await scripted(...Array(4).fill(FAULTS[form]), LAST_LEG));
  const { id } = await proxy.post({ ...PLAIN, background: true });
  expect(saidIn((await ended(proxy, id)).output)).toEqual(["two"]);
});

test.each(Object.keys(FAULTS))(
  "a leg that met a %s is not sent again if it may have run an approved call",
  async (form) => {
    const approval = [
      { type: "mcp_approval_request", id: "a1", name: "send", arguments: "{}" },
      { type: "mcp_approval_response", approval_request_id: "a1", approve: true },
    ];
    const upstream = await scripted(FAULTS[form], LAST_LEG);
    const proxy = await gateway(upstream);
    const { id } = await proxy.post({ input: [...ask().input, ...approval], background: true });
    expect([(await ended(proxy, id)).error.code, upstream.requests.length]).toEqual(["outcome_unknown", 1]);
  },
);

test.each(Object.keys(FAULTS))("nor is one that met a %s, if interruptions are to fail", async (form) => {
  const upstream = await scripted(FIRST_LEG, FAULTS[form], LAST_LEG);
  const { json } = await (await gateway(upstream, { THROUGHLINE_ON_INTERRUPT: "fail" })).post(PLAIN);
  expect([json.error.code, upstream.requests.length]).toEqual(["upstream_interrupted", 2]);
});
