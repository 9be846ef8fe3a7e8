import fc from "fast-check";
import { expect, test } from "vitest";
import { elements, member, patch, Raw } from "../../../src/core/json/text.ts";

const spacing = fc.constantFrom(undefined, 1, "\t", "\r\n");

test("patching agrees with parsing, however the text is spaced", () => {
  const objects = fc.dictionary(fc.string(), fc.jsonValue());
  fc.assert(
    fc.property(objects, objects, spacing, (object, changes, space) => {
      const patched = patch(JSON.stringify(object, null, space), changes);
      expect(JSON.parse(patched)).toEqual(JSON.parse(JSON.stringify({ ...object, ...changes })));
    }),
    { seed: 1, numRuns: 500 },
  );
});

test("an array splits into its elements", () => {
  fc.assert(
    fc.property(fc.array(fc.jsonValue()), spacing, (array, space) => {
      const text = JSON.stringify(array, null, space);
      expect(elements(text).map((one) => JSON.parse(one))).toEqual(JSON.parse(text));
    }),
    { seed: 2, numRuns: 500 },
  );
});

test("numbers stay as they were written", () => {
  const patched = patch('{"big":9007199254740993,"one":[1.0,1e400],"gone":1}', {
    gone: undefined,
    raw: new Raw("2.50"),
  });
  expect(patched).toBe('{"big":9007199254740993,"one":[1.0,1e400],"raw":2.50}');
});

test("keys are read as JSON.parse reads them", () => {
  expect(member('{"a":1,"\\u0061":2}', "a")).toBe("2");
  expect(patch('{"__proto__":{"a":1}}', {})).toBe('{"__proto__":{"a":1}}');
});

test("a string with a million escapes is one value", () => {
  const value = JSON.stringify('"\\'.repeat(500_000));
  expect(elements(`[${value},1]`)).toEqual([value, "1"]);
});
