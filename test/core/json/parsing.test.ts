import fc from "fast-check";
import { expect, test } from "vitest";
import { outlineOf } from "../../../src/core/json/outline.ts";
import { parsingObject } from "../../../src/core/json/parsing.ts";
import { parseObject } from "../../../src/core/json/value.ts";

function inSteps(text, skimming) {
  const bytes = Buffer.from(text);
  for (const parsing = parsingObject(bytes, outlineOf(bytes, 4), skimming); ; ) {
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
        expect(Boolean(inSteps(text, { list: "a", fields: [] })), text).toBe(Boolean(parseObject(text)));
      }
    },
  );
  fc.assert(property, { seed: 16, numRuns: 5000 });
});

test.each(['{"a":[     ,1]}', '{"a":[1111,,2]}', '{"a":[11111,]}', '{"a":[1111,2}}'])(
  "%s is invalid, although a cut falls at its comma",
  (text) => expect(inSteps(text)).toBeUndefined(),
);

test("a skimmed list keeps the named fields of its items, and every other member all of its text", () => {
  const input = [{ type: "message", content: '語 "\\ é' }, { id: "msg_1" }, "words"];
  const skim = (body) => inSteps(JSON.stringify(body), { list: "input", fields: ["type", "id"] });
  expect(skim({ before: "語", input, after: ["😀", "é"] })).toEqual({
    before: "語",
    input: [{ type: "message" }, { id: "msg_1" }, {}],
    after: ["😀", "é"],
  });
  expect(skim({ input: "語" })).toEqual({ input: "語" });
});
