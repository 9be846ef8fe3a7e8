import { expect, onTestFinished, test } from "vitest";
import { check } from "../chaos/checker.js";
import { taskOf } from "../chaos/task.js";
import { launch } from "../support/processes.ts";

test("a short fault campaign breaks no promise", async () => {
  const args = ["test/chaos/chaos.js", "--runs", "250", "--faults", "16", "--seed", "1", "--brief"];
  const campaign = launch(process.execPath, args, {}, ".");
  // It ends its own replicas on SIGTERM, and could not on SIGKILL.
  onTestFinished(() => campaign.kill("SIGTERM"));
  const { code, stdout } = await campaign.exited;
  expect(code, stdout).toBe(0);
});

/** The record of one run that kept every promise. */
function goodRecord() {
  const { steps, answer } = taskOf("p");
  const output = [...steps.flatMap(({ say, result }) => [say, result]), answer].map((text) => ({
    content: [{ text }],
  }));
  const events = () =>
    output.map((item, n) => ({
      at: 10 + n,
      data: JSON.stringify({ type: "response.output_item.done", item, sequence_number: n }),
    }));
  const turn = {
    prompt: "p",
    ids: new Set(["id"]),
    connections: [{ whole: true, status: 200, events: events() }],
    replay: events(),
    response: { status: "completed", output },
    strangerGot: 404,
  };
  return {
    turn,
    world: {
      legs: [{ at: 0, prompt: "p", history: [{ role: "user", content: "p" }] }],
      leaks: [],
      wakings: [],
    },
  };
}

test.each([
  ["nothing", () => {}, undefined],
  [
    "an output that says something twice",
    ({ turn }) => turn.response.output.push(turn.response.output[0]),
    /^1:/,
  ],
  ["a stream that ends short", ({ turn }) => turn.connections[0].events.pop(), /^2:/],
  [
    "a late leg without the finished work",
    ({ world }) => world.legs.push({ ...world.legs[0], at: 99 }),
    /^3:/,
  ],
  [
    "a run that failed in an outage",
    ({ turn, world }) => {
      turn.response.status = "failed";
      world.legs[0].refused = true;
    },
    /^3:.*outage/,
  ],
  [
    "a number that names two events",
    ({ turn }) => turn.replay.push({ data: '{"sequence_number":0}' }),
    /^4:.*two events/,
  ],
  ["a stranger who is let in", ({ turn }) => Object.assign(turn, { strangerGot: 200 }), /^5:/],
])("the checker, shown %s, says so", (_, spoil, verdict) => {
  const record = goodRecord();
  spoil(record);
  const { broken } = check([{ turns: [record.turn] }], record.world);
  expect(broken.map(({ what }) => what)).toEqual(verdict ? [expect.stringMatching(verdict)] : []);
});
