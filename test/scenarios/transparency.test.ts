import fc from "fast-check";
import { expect, test } from "vitest";
import { ask, rises, sequenceOf } from "../support/client.ts";
import { gateway, simulator } from "../support/stage.ts";

const text = fc
  .array(fc.constantFrom("word ", "日本語🙂", 'a "quote" ', "\\n\n", "é\u2028", "data: "), {
    minLength: 1,
    maxLength: 4,
  })
  .map((parts) => parts.join(""));
const step = fc.record({
  kind: fc.constantFrom("tool", "hand-off"),
  say: text,
  result: text,
  limitAfter: fc.boolean(),
});
const task = fc.record({ steps: fc.array(step, { maxLength: 5 }), answer: text });
const switches = fc.record({
  followUpField: fc.constantFrom("input", "messages", "either"),
  afterCheckpoint: fc.constantFrom("end", "reset"),
  stepRestarts: fc.boolean(),
  traceCompletes: fc.boolean(),
  sendsDone: fc.boolean(),
  lifecycle: fc.constantFrom("sparse", "sparse", "full", "double"),
  ids: fc.constantFrom("repeated", "unique", "missing"),
  handOffOutput: fc.boolean(),
  finalDone: fc.boolean(),
  lineEnd: fc.constantFrom("lf", "crlf"),
  splitBytes: fc.constantFrom(0, 0, 7, 61),
});

/** Takes out what the gateway is allowed to change, and what differs between any two requests. */
function comparable(events, { stepRestarts, lifecycle, afterCheckpoint }) {
  // A message that came only as deltas is rebuilt with an empty list of annotations.
  const item = (one) => ({
    ...one,
    id: one.id?.replace(/_leg\d+$/, ""),
    content: one.content?.map((part) => ({ annotations: [], ...part })),
  });
  return events.map(({ sequence_number, id, databricks_output, ...event }) => {
    if (stepRestarts) event.step = undefined;
    event.item_id = event.item_id?.replace(/_leg\d+$/, "");
    event.item &&= item(event.item);
    if (event.response) {
      const { id, throughline, output, usage, ...rest } = event.response;
      // A leg that is reset never tells its usage.
      event.response = {
        ...rest,
        output: output.map(item),
        usage: afterCheckpoint === "reset" ? undefined : usage,
      };
    }
    return {
      ...event,
      riding: Object.keys(databricks_output ?? {}),
      named: lifecycle !== "sparse" || id !== undefined,
    };
  });
}

test("the stream through the gateway is the stream of an upstream with no time limit", async () => {
  await fc.assert(
    fc.asyncProperty(task, switches, fc.boolean(), async (task, switches, traced) => {
      // An answer with neither a done event nor [DONE] cannot be told from one that was cut off.
      const options = { ...switches, finalDone: switches.finalDone || !switches.sendsDone };
      const unlimited = { ...task, steps: task.steps.map((step) => ({ ...step, limitAfter: false })) };
      const lifecycle = options.lifecycle === "double" ? "full" : options.lifecycle;
      const direct = await simulator({ ...options, lifecycle, task: () => unlimited });
      const upstream = await simulator({ ...options, task: () => task });
      const proxy = await gateway(upstream);
      const request = ask("Q3?", { databricks_options: { return_trace: traced } });

      const [expected, actual] = await Promise.all([direct.post(request), proxy.post(request)]);
      await proxy.stop();

      expect(comparable(actual.events, options)).toEqual(comparable(expected.events, options));
      expect(upstream.stepsRun()).toEqual(task.steps.map((_, index) => index + 1));
      expect(sequenceOf(actual.events)).toEqual(actual.events.map((_, index) => index));
      expect(new Set(actual.events.map((event) => event.id ?? event.response?.id ?? actual.id))).toEqual(
        new Set([actual.id]),
      );
      expect(
        rises(actual.events.flatMap((event, index) => (event.step ? event.step * 1e6 + index : []))),
      ).toBe(true);
      expect(actual.text.match(/^data: \[DONE\]$/gm)).toHaveLength(1);
    }),
    { seed: 4, numRuns: 120 },
  );
});
