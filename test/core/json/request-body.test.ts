import { expect, test } from "vitest";
import { RequestBody } from "../../../src/core/json/request-body.ts";
import { escapedSlicesOf } from "../../../src/core/json/slices.ts";
import { isJson } from "../../../src/core/json/syntax.ts";
import { parsedSize, patch, Raw, splice } from "../../../src/core/json/text.ts";
import { parseJson, parseObject } from "../../../src/core/json/value.ts";

const SAMPLE = String.raw` { "a" : [1, -0.5e+3, {"b": "é\"]\\"}, [], {}], "\u0063":null,"a":{"d":[true,false]},
  "long": "${"語".repeat(20)}\\\" ${"x".repeat(40)}\\", "e": "\u00e9\n" } `;

/** The sample, and every text that differs from it in one character. */
function* variants() {
  yield* [
    SAMPLE,
    "",
    "{}",
    "{ }",
    "{1}",
    "[]",
    '"a"',
    "{}{}",
    '{"a":1}{"a":1}',
    '{"a"}',
    '{"a":1,}',
    '{"a":}',
  ];
  for (let at = 0; at < SAMPLE.length; at++) {
    for (const char of ["", ...'"\\{}[],:0e \n\u0001']) {
      yield SAMPLE.slice(0, at) + char + SAMPLE.slice(at + 1);
      yield SAMPLE.slice(0, at) + char + SAMPLE.slice(at);
    }
  }
}

test("a body is valid just when it parses as an object, and then has the same fields", () => {
  for (const text of variants()) {
    const [body, parsed] = [new RequestBody(text), parseObject(text)];
    expect(isJson(text), text).toBe(parseJson(text) !== undefined);
    expect(body.isValid, text).toBe(parsed !== undefined);
    if (!parsed) continue;
    const fields = Object.fromEntries(body.outline.members.map(([key]) => [key, body.fields[key]]));
    expect(fields, text).toEqual(parsed);
    expect(body.outline.parsedSize, text).toBe(parsedSize(text));
    const changes = { a: '"ü"', added: "1" };
    expect(body.with(changes).toString(), text).toBe(splice(text, changes));
    const rewritten = body.rewritten({ ...changes, e: undefined });
    expect(rewritten.text(), text).toBe(patch(text, { a: new Raw('"ü"'), added: 1, e: undefined }));
    expect(rewritten.outline.members, text).toEqual(new RequestBody(rewritten.bytes).outline.members);
  }
});

test("a malformed member is neither given out as JSON nor taken for a missing one", () => {
  const body = new RequestBody('{"stream":tru,"tools":[{"\\x":1}],"model":"m"}');
  expect([body.member("stream"), body.member("tools"), body.member("model")]).toEqual([
    undefined,
    undefined,
    '"m"',
  ]);
  expect([body.fields.stream, body.has("tools"), body.isMalformed("tools")]).toEqual(["tru", true, true]);
});

test("depth ignores brackets in strings, and survives broken text", () => {
  const texts = ['{"a":"[[[\\"[[["}', '{"a":[[1]]}', '{"a":"never closed [[[', '{"a":[[['];
  expect(texts.map((text) => new RequestBody(text).outline.depth)).toEqual([1, 3, 1, 4]);
});

test("a string with a million escapes is one valid member", () => {
  const body = new RequestBody(JSON.stringify({ a: '"\\'.repeat(500_000), b: 1 }));
  expect([body.fields.b, body.isValid]).toEqual([1, true]);
});

test("a body with very many members is too large to parse", () => {
  const withMembers = (count) => new RequestBody(`{${Array(count).fill('"a":1')}}`).outline.parsedSize;
  expect([4096, 4097, 100_000].map((count) => Number.isFinite(withMembers(count)))).toEqual([
    true,
    false,
    false,
  ]);
});

test("bytes are escaped as their text would be, wherever a slice ends", () => {
  const text = `${String.fromCharCode(...Array(256).keys())}語😀\u2028`.repeat(500) + "\0".repeat(200_000);
  const slices = [...escapedSlicesOf(Buffer.from(text))];
  expect(`"${Buffer.from(slices.join(""), "latin1")}"` === JSON.stringify(text)).toBe(true);
});
