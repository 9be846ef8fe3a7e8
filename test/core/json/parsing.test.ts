import fc from "fast-check";
import { expect, test } from "vitest";
import { parsingObject } from "../../../src/core/json/parsing.ts";
import { parseObject } from "../../../src/core/json/value.ts";

function inSteps(text) {
  for (const parsing = parsingObject(text, 4); ; ) {
    const { done, value } = parsing.next();
    if (done) return value;
  }
}

test("parsing in steps agrees with parsing at once, on sound texts and on spoilt ones", () => {
  const keys = fc.constantFrom("a", "b", "__proto__");
  const members = fc.array(
    fc.tuple(keys, fc.oneof(fc.array(fc.jsonValue({ maxDepth: 2 })), fc.jsonValue({ maxDepth: 1 }))),
  );
  const flaws = fc.constantFrom("", "", ",", " ", "]", "[", "}", '"', "\\", ":", "1", ".5");
  const property = fc.property(
    members,
    fc.constantFrom(0, 1),
    fc.nat(),
    flaws,
    fc.nat(1),
    (pairs, space, place, flaw, cut) => {
      const sound = `{${pairs.map(([key, value]) => `"${key}":${JSON.stringify(value, null, space)}`)}}`;
      const at = place % sound.length;
      for (const text of [sound, sound.slice(0, at) + flaw + sound.slice(at + cut)]) {
        expect(JSON.stringify(inSteps(text)), text).toBe(JSON.stringify(parseObject(text)));
      }
    },
  );
  fc.assert(property, { seed: 16, numRuns: 5000 });
});
