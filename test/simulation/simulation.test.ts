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

test.each(["supervisor", "every-kind"])(
  "a few worlds of the cast %s break no promise, and are the same twice",
  async (cast) => {
    const args = ["--runs", 100, "--seed", 1, "--cast", cast];
    const first = await simulate(...args);
    expect(first.code, first.stdout).toBe(0);
    expect(digestIn(await simulate(...args))).toBe(digestIn(first));
  },
);

// Dealing only the fault that each safeguard is for finds its loss in a few worlds.
test.each([
  ["fence", "cut-off", /^Promise [123]: /m],
  ["jump", "death", /^Promise .*4: sequence number/m],
  ["append", "lost-replies", /^Promise [123]: /m],
])("the planted fault %s is caught", async (plant, fault, verdict) => {
  const { code, stdout } = await simulate(
    "--runs",
    5000,
    "--seed",
    1,
    "--plant",
    plant,
    "--fault",
    fault,
    "--cast",
    "supervisor",
  );
  expect(code).toBe(1);
  expect(stdout).toMatch(verdict);
});

test("a failing world replays alone, whatever was played before it", async () => {
  const { stdout } = await simulate("--runs", 5000, "--seed", 1, "--plant", "append");
  const [failure, command] = /^FAILED.* -- (.*)\n(.+\n)+/m.exec(stdout);
  expect(stdout).not.toContain(" in 1 worlds");
  expect((await simulate(...command.split(" "))).stdout).toContain(failure);
});
