/** Seams in responses with `store: false`, from servers that the simulator does not imitate. */
import { expect, test } from "vitest";
import { wire } from "../support/background.ts";
import { itemsIn } from "../support/client.ts";
import { sse } from "../support/stage.ts";
import { statelessRun, WITH_CALLS } from "../support/stateless.ts";
import { eventsIn, playRun, streamOf } from "../support/whole-run.ts";

const { lifecycle, message, call } = wire;
/** A response that breaks after the deltas of its text. */
const BEGUN = lifecycle([message("m", "One two ")]).slice(0, -4);

async function mended(first, second) {
  const legs = [streamOf(sse(...first), "reset"), streamOf(sse(...second))];
  const run = await playRun(statelessRun(WITH_CALLS), () => legs.shift() ?? streamOf("", "reset"));
  return { ...run, items: itemsIn(eventsIn(run.reply)) };
}

test.each([
  ["text", []],
  ["reasoning", [{ type: "reasoning", id: "r" }]],
])("a reply that begins with %s keeps its call, though all its items have one index", async (_, before) => {
  const reply = lifecycle([...before, message("n", "One two three."), call("a")]);
  const atZero = reply.map((event) => ("output_index" in event ? { ...event, output_index: 0 } : event));
  const { items } = await mended(BEGUN, atZero);
  expect(items.map(({ id, content }) => content?.[0].text ?? id)).toEqual(["One two three.", "a"]);
});

test("a text keeps all its annotations over a seam, and its log grows only in step with them", async () => {
  const annotations = Array.from({ length: 300 }, (_, at) => ({ type: "file_citation", file_id: `f${at}` }));
  const type = "response.output_text.annotation.added";
  const added = annotations.map((annotation) => ({ type, output_index: 0, item_id: "m", annotation }));
  const { items, core, reply } = await mended(
    [...BEGUN, ...added],
    lifecycle([message("n", "One two three.")]),
  );
  expect(items[0].content[0].annotations).toEqual(annotations);
  core.store();
  expect(JSON.stringify(core.writes).length).toBeLessThan(5 * reply.text.length);
});
