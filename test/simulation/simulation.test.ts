import { expect, onTestFinished, test } from "vitest";
import { launch } from "../support/processes.ts";

/** In a process of its own, since it replaces the clock. */
function simulate(...args) {
  const simulation = launch(
    process.execPath,
    ["test/simulation/simulation.js", ...args.map(String)],
    {},
    ".",
  );
  onTestFinished(() => simulation.kill("SIGTERM"));
  return simulation.exited;
}

const digestIn = ({ stdout }) => /^Digest: (\w+)$/m.exec(stdout)[1];

test.each(["supervisor", "every-kind", "samples", "holding"])(
  "a few worlds of the cast %s break no promise, and are the same twice",
  async (cast) => {
    const args = ["--runs", cast === "samples" || cast === "holding" ? 1 : 100, "--seed", 1, "--cast", cast];
    const first = await simulate(...args);
    expect(first.code, first.stdout).toBe(0);
    expect(digestIn(await simulate(...args))).toBe(digestIn(first));
  },
);

/** Dealing only the fault that a safeguard is for finds its loss in a few worlds. */
async function caught(plant, fault, cast = "supervisor", seed = 1) {
  const { code, stdout } = await simulate("--seed", seed, "--plant", plant, "--fault", fault, "--cast", cast);
  expect(code, stdout).toBe(1);
  return stdout;
}

test("the loss of the fence is caught, and the world that shows it replays alone", async () => {
  const [failure, command] = /^FAILED.* -- (.*)\n(.+\n)+/m.exec(await caught("fence", "cut-off"));
  expect(failure).toMatch(/^Promise [123]: /m);
  expect((await simulate(...command.split(" "))).stdout).toContain(failure);
});

test("the loss of the jump in sequence numbers is caught", async () => {
  expect(await caught("jump", "death")).toMatch(/^Promise .*4: sequence number/m);
});

test("the loss of the idempotent append is caught", async () => {
  expect(await caught("append", "lost-replies")).toMatch(/^Promise [123]: /m);
});

test("a call that is not held is caught, since a break in it is then not mended", async () => {
  expect(await caught("hold", "torn-frames", "holding")).toMatch(/^Promise 1: it failed/m);
});

/** Each seed is that of a world in which the plant shows at once. If it no longer does, later worlds are played. */
test.each([
  ["shared-answer", "stall", "samples", 3, "one answer reached two requests"],
  ["stopped-answer", "torn-frames", "samples", 2, "it got an answer that had been stopped"],
  ["stop", "torn-frames", "every-kind", 2, "the model went on after its client's Stop"],
  ["leg-for-nobody", "torn-frames", "every-kind", 1, "a leg was started for a client that had left"],
  ["own-bytes", "torn-frames", "every-kind", 1, "a first leg is not the client's own bytes"],
  ["budget", "storm", "samples", 3, "the budget was overspent"],
  ["action", "torn-frames", "every-kind", 6, "its code ran twice"],
  ["lost-call", "torn-frames", "holding", 1, "a call was lost"],
  ["held-action", "torn-frames", "holding", 22, "its action ran twice"],
])("the plant %s is caught", async (plant, fault, cast, seed, verdict) => {
  expect(await caught(plant, fault, cast, seed)).toContain(`6: ${verdict}`);
});
