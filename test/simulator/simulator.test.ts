import { expect, test } from "vitest";
import { OUT_OF_TIME } from "../../src/simulator/supervisor/agent.ts";
import { ask, DELTA, ITEM_DONE, saidIn } from "../support/client.ts";
import { simulator } from "../support/stage.ts";

const LONG = { databricks_options: { long_task: true } };

async function firstLeg(upstream) {
  const { items } = await upstream.post(ask("Q3?", LONG));
  const answer = { type: "task_continue_response", continue_request_id: items.at(-1).id };
  return [...ask().input, ...items, answer];
}

test("without long_task it stops at the limit with a message that looks like an answer", async () => {
  const answer = await (await simulator()).post();
  expect(saidIn(answer.items).at(-1)).toBe(OUT_OF_TIME);
  expect(new Set(answer.events.map((event) => event.type))).toEqual(new Set([DELTA, ITEM_DONE]));
});

test("it is stateless: another instance carries on from the history", async () => {
  const input = await firstLeg(await simulator());
  const other = await simulator();
  await other.post({ input, stream: true, ...LONG });
  expect((await other.call("GET", "/simulator/calls")).json.map((call) => call.step)).toEqual([3, 4]);
});

test.each([
  ["an unanswered checkpoint", (input) => input.slice(0, -1), /directly follow/],
  ["a missing item", (input) => input.toSpliced(1, 1), /Out of order/],
  ["a repeated item", (input) => input.toSpliced(1, 0, input[1]), /Out of order/],
  ["a call with no output", (input) => input.slice(0, 3), /has no output/],
  ["too much", (input) => [{ role: "system", content: "x".repeat(4_194_304) }, ...input], /cannot exceed/],
])("it refuses a history with %s", async (_, spoil, reason) => {
  const upstream = await simulator();
  const answer = await upstream.post({ input: spoil(await firstLeg(upstream)), stream: true, ...LONG });
  expect([answer.status, answer.json.message]).toEqual([400, expect.stringMatching(reason)]);
});
