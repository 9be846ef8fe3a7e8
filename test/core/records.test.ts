import fc from "fast-check";
import { expect, test } from "vitest";
import { RecordParser, record } from "../../src/core/envelope/records.ts";

const text = fc.oneof(fc.string({ unit: "grapheme" }), fc.constant(":3 end\nabc"));

test("records come out as they went in, whatever they hold and wherever they are cut", () => {
  const property = fc.property(fc.array(fc.array(text)), fc.array(fc.nat(20)), (bodies, steps) => {
    const parts = bodies.flatMap((body, n) =>
      record(
        "frames",
        body.map((part, at) => (at % 2 ? Buffer.from(part) : part)),
        `${n}.1`,
      ),
    );
    let bytes = Buffer.concat(parts.map((part) => Buffer.from(part)));
    const got = [];
    const parser = new RecordParser((name, body, position) => got.push([name, body.toString(), position]));
    for (const step of [...steps, Infinity]) {
      parser.feed(bytes.subarray(0, step));
      bytes = bytes.subarray(step);
    }
    expect(got).toEqual(bodies.map((body, n) => ["frames", body.join(""), `${n}.1`]));
  });
  fc.assert(property, { seed: 14 });
});

test.each(["data: {}\n\n", "x".repeat(300)])("what is no record is refused", (bytes) => {
  expect(() => new RecordParser(() => {}).feed(Buffer.from(bytes))).toThrow("Not a record");
});
