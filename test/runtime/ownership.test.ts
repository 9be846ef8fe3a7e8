import fc from "fast-check";
import { expect, test } from "vitest";
import { after, holdsRun, maySend, mayStartLeg } from "../../src/runtime/driver/ownership.ts";

const events = fc.array(fc.constantFrom("leave", "stored", "store_lost", "superseded", "stop"));

test("a driver that has let go of its run never has it again, and sends nothing", () => {
  fc.assert(
    fc.property(events, events, (before, later) => {
      const state = before.reduce(after, "driving");
      fc.pre(!holdsRun(state));
      expect([later.reduce(after, state), mayStartLeg(state), maySend(state, true)]).toEqual([
        state,
        false,
        false,
      ]);
    }),
    { seed: 1 },
  );
});

test("a handover that loses its store goes on alone, and needs no lease", () => {
  const state = ["leave", "store_lost", "stored", "superseded", "leave"].reduce(after, "driving");
  expect([state, mayStartLeg(state), maySend(state, false), maySend("driving", false)]).toEqual([
    "without_store",
    true,
    true,
    false,
  ]);
});
