import fc from "fast-check";
import { expect, test } from "vitest";
import { slicesOf } from "../../../src/core/json/slices.ts";

test("the slices of any value are its JSON, though a cut may fall inside a character", () => {
  const long = fc
    .tuple(fc.string({ unit: "binary", minLength: 1 }), fc.nat(3))
    .map(([text, shift]) => "x".repeat(shift) + `${text}😀`.repeat(20_000));
  const value = fc.array(
    fc.oneof(long, fc.record({ a: long, b: fc.constant(undefined), c: fc.array(fc.integer()) })),
    { maxLength: 3 },
  );
  fc.assert(
    fc.property(value, (one) => {
      const bytes = Buffer.concat([...slicesOf(one)].map((slice) => Buffer.from(slice)));
      expect(JSON.stringify(JSON.parse(bytes.toString())) === JSON.stringify(one)).toBe(true);
    }),
    { seed: 1, numRuns: 20 },
  );
});
