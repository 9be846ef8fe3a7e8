import fc from "fast-check";
import { expect, test, vi } from "vitest";
import { Template } from "../../src/json/template.ts";
import { Core, FIRST_IN_LINE } from "../support/core.ts";

const literal = fc.oneof(
  { weight: 60, arbitrary: fc.string({ unit: "binary" }).map((text) => JSON.stringify(text)) },
  // Each of these fits between a template's two ends and is not one plain string.
  fc.constantFrom(
    '"a","step":9,"x":"b"',
    '"',
    '"a\\"',
    "7",
    "null",
    ' "a"',
    '"a" ',
    '"\\u00e9"',
    '"\t"',
    '"\u0001"',
    "",
  ),
);
const TYPE = '"type":"response.output_text.delta"';
const shapes = [
  (delta) => `{${TYPE},"item_id":"m","delta":${delta},"id":"resp_leg","step":1}`,
  (delta) => `{"type": "response.output_text.delta", "item_id": "m", "id": "resp_leg", "delta": ${delta}}`,
  (delta) => `{"delta":${delta},${TYPE},"item_id":"n","output_index":4,"n":1.0}`,
  (delta) => `{"x":{"delta":"decoy"},${TYPE},"delta":${delta},"error":null}`,
  (delta, n) => `{${TYPE},"sequence_number":${n},"item_id":"m","delta":${delta},"obfuscation":"x${n}"}`,
  (delta, n) =>
    `{"obfuscation":${delta},"delta":"first",${TYPE},"delta":"${n}","sequence_number":0${n % 5 || ""}}`,
  (delta) => `{"type":"response.refusal.delta","item_id":"m","delta":${delta}}`,
  () => '{"type":"response.output_item.done","item":{"type":"message","id":"m","content":[]}}',
];
const stretch = fc.tuple(
  fc.constantFrom(...shapes),
  fc.array(literal, { minLength: 1, maxLength: 8 }),
  fc.constantFrom(undefined, "name"),
);

function read(events, dialect) {
  const core = new Core({ headers: { "x-throughline-dialect": dialect } });
  const opening = [
    { is: "arrived", how: "created", place: FIRST_IN_LINE },
    { is: "prepared", replica: "a" },
    { is: "stream" },
  ];
  const inputs = [...opening, ...events.map(([data, name]) => ({ is: "frame", data, name }))];
  const frames = inputs.map((input) => core.step(input).frames).join("");
  core.store();
  const replayed = core.replay();
  expect([replayed.frames, replayed.playback.response()]).toEqual([
    frames,
    core.recorder.playback.response(),
  ]);
  return { frames, writes: core.writes };
}

test("the fast path sends and stores the same bytes as the general one, and both replay as they were sent", () => {
  const match = vi.spyOn(Template.prototype, "match");
  fc.assert(
    fc.property(fc.array(stretch), fc.constantFrom("upstream", "openai"), (stretches, dialect) => {
      const events = stretches.flatMap(([shape, literals, name]) =>
        literals.map((one, n) => [shape(one, n + 8), name]),
      );
      const quick = read(events, dialect);
      match.withImplementation(
        () => undefined,
        () => expect(read(events, dialect)).toEqual(quick),
      );
    }),
    { seed: 3, numRuns: 400 },
  );
  expect(match.mock.results.filter(({ value }) => value).length).toBeGreaterThan(1000);
});
