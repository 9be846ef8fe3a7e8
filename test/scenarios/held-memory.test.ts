/** Held events count against their replica's memory, and are released when it runs out. */
import { expect, test } from "vitest";
import { MemoryBudget } from "../../src/runtime/cluster/memory-budget.ts";
import {
  anthropicOf,
  asking,
  BLOCK_STOP,
  closing,
  framesOf,
  KIND,
  opening,
  start,
} from "../support/claude.ts";
import { gate, gateway, scripted, streaming } from "../support/stage.ts";

const MB = 1024 * 1024;
const PIECE = "x".repeat(1000);

/** A call of so many kilobytes, whose last piece waits for `finish`. */
async function slowCall(kilobytes) {
  const json = (partial_json) => ({ type: "input_json_delta", partial_json });
  const call = { type: "tool_use", id: "c", name: "write", input: {} };
  const events = opening([call, json('{"text":"'), ...Array(kilobytes).fill(json(PIECE)), json('"}')]);
  const finish = gate();
  const upstream = await scripted(async (response) => {
    streaming(response).write(framesOf([start(), ...events.slice(0, -1)]));
    await finish.opened;
    response.end(framesOf([events.at(-1), BLOCK_STOP, ...closing("tool_use")]));
  });
  const memoryBudget = new MemoryBudget(4 * MB);
  const proxy = await gateway(upstream, KIND, { memoryBudget });
  const blocks = [];
  const ask = () =>
    anthropicOf(proxy)
      .messages.stream(asking())
      .on("streamEvent", (event) => event.type === "content_block_start" && blocks.push(event))
      .finalMessage();
  return { memoryBudget, finish, blocks, ask };
}

test("a held call takes memory until it is released", async () => {
  const { memoryBudget, finish, blocks, ask } = await slowCall(600);
  const message = ask();
  await expect.poll(() => memoryBudget.fits(3 * MB)).toBe(false);
  expect(blocks).toEqual([]);
  finish.open();
  expect((await message).content[0].input.text).toBe(PIECE.repeat(600));
  await expect.poll(() => memoryBudget.fits(4 * MB)).toBe(true);
});

test("a call that outgrows the memory that is left is released, and the run is not refused", async () => {
  const { memoryBudget, finish, blocks, ask } = await slowCall(800);
  memoryBudget.take(2.5 * MB);
  const message = ask();
  await expect.poll(() => blocks.length).toBe(1);
  finish.open();
  expect((await message).content[0].input.text).toBe(PIECE.repeat(800));
});
