import fc from "fast-check";
import { expect, test } from "vitest";
import { Ledger } from "../../src/json/ledger.ts";
import { readEvent } from "../../src/responses/events.ts";
import { Outbox } from "../../src/responses/outbox.ts";
import { unpack } from "../../src/responses/packed.ts";
import { Stitcher } from "../../src/responses/stitcher.ts";

const literal = fc.oneof(
  { weight: 8, arbitrary: fc.string({ unit: "binary" }).map((text) => JSON.stringify(text)) },
  // Each of these fits between a template's two ends and is not one string.
  fc.constantFrom('"a","step":9,"x":"b"', '"', '"a\\"', "7", "null", ' "a"', '"a" ', '"\\u00e9"', '"\t"', ""),
);
const shapes = [
  (delta) => `{"type":"response.output_text.delta","item_id":"m","delta":${delta},"id":"resp_leg","step":1}`,
  (delta) => `{"type": "response.output_text.delta", "item_id": "m", "id": "resp_leg", "delta": ${delta}}`,
  (delta) => `{"delta":${delta},"type":"response.output_text.delta","item_id":"n","output_index":4,"n":1.0}`,
  (delta) => `{"x":{"delta":"decoy"},"type":"response.output_text.delta","delta":${delta},"error":null}`,
  () => '{"type":"response.output_item.done","item":{"type":"message","id":"m","content":[]}}',
];
const stretch = fc.tuple(
  fc.constantFrom(...shapes),
  fc.array(literal, { minLength: 1, maxLength: 8 }),
  fc.constantFrom(undefined, "name"),
);

function stitch(events, dialect, quickly) {
  const ledger = new Ledger();
  const outbox = new Outbox(ledger, dialect);
  const stitcher = new Stitcher(ledger, outbox, "resp_run", dialect);
  let taken = 0;
  const outputs = events.map(([data, name]) => {
    if (quickly && stitcher.receiveQuickly(data, name)) taken++;
    else stitcher.receive(readEvent(data, name), undefined);
    return outbox.take();
  });
  const frames = outputs.map(({ packed, ...output }) => output);
  const stored = unpack(outputs.map(({ packed }) => packed).join(""));
  return { taken, result: { frames, stored, state: ledger.takeChanges() } };
}

test("the fast path sends and stores the same bytes, and leaves the same state, as the general one", () => {
  let taken = 0;
  fc.assert(
    fc.property(fc.array(stretch), fc.constantFrom("upstream", "openai"), (stretches, dialect) => {
      const events = stretches.flatMap(([shape, literals, name]) =>
        literals.map((one) => [shape(one), name]),
      );
      const quick = stitch(events, dialect, true);
      taken += quick.taken;
      expect(quick.result).toEqual(stitch(events, dialect, false).result);
    }),
    { seed: 3, numRuns: 400 },
  );
  expect(taken).toBeGreaterThan(1000);
});
