/** Databricks' own Python client, MLflow's `predict_stream`, is strict about lines. */
import { expect, test } from "vitest";
import { ask, heartbeats, itemsIn, saidIn } from "../support/client.ts";
import { at, cutAfter, gateway, scripted, stage } from "../support/stage.ts";

/** Where Python's `str.splitlines` splits. */
// biome-ignore lint/suspicious/noControlCharactersInRegex: Python's list has them
const LINE_END = /[\n\r\v\f\x1c-\x1e\x85\u2028\u2029]/;
const ESCAPED = "a\\u2028b\\u2029c\\u0085d";

/** It skips blank lines, and raises on any other that is not `data:` and JSON. */
function readAsMlflow(text) {
  const lines = text.split(LINE_END).flatMap((line) => line.trim() || []);
  expect(lines.filter((line) => !line.startsWith("data:"))).toEqual([]);
  expect(lines.pop()).toBe("data: [DONE]");
  return lines.map((line) => JSON.parse(line.slice("data:".length)));
}

test("heartbeats in the upstream dialect are blank lines, live and on a resumed stream", async () => {
  const { upstream, proxy } = await stage({}, { THROUGHLINE_HEARTBEAT: "20ms" });
  const hold = upstream.hold(at.toolResult(1));
  const live = await proxy.start();
  const answers = [live, await proxy.startResume(live.id)];
  for (const answer of answers) await answer.until(heartbeats(3));
  hold.release();
  for (const answer of answers) {
    expect(saidIn(itemsIn(readAsMlflow((await answer.ended).text)))).toEqual(upstream.whole());
  }
});

test("heartbeats in the openai dialect are comments", async () => {
  const { upstream, proxy } = await stage(
    {},
    { THROUGHLINE_HEARTBEAT: "20ms", THROUGHLINE_DIALECT: "openai" },
  );
  upstream.hold(at.toolResult(1));
  expect((await (await proxy.start()).until("\n\n: ping\n\n: ping\n\n")).error).toBeUndefined();
});

test.each(["upstream", "openai"])(
  "line separators stay escaped in all that the gateway writes (%s)",
  async (dialect) => {
    const delta = `{"type":"response.output_text.delta","item_id":"m","delta":"${ESCAPED}"}`;
    const item = `{"type":"response.output_item.done","item":{"type":"message","id":"n","content":"${ESCAPED}"}}`;
    const upstream = await scripted(cutAfter(delta, delta), [item, delta, `{"detail":"${ESCAPED}"}`]);
    const proxy = await gateway(upstream, { THROUGHLINE_DIALECT: dialect });
    const answer = await proxy.post(ask());
    for (const { text } of [answer, await proxy.resume(answer.id)]) {
      expect(readAsMlflow(text.replace(/^event: .*\n/gm, ""))).toEqual(answer.events);
    }
    expect(answer.error.message).toBe("a\u2028b\u2029c\u0085d");
  },
);
