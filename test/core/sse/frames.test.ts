import { expect, test } from "vitest";
import { FrameParser, frame } from "../../../src/core/sse/frames.ts";

function parse(chunks, limit = 1000) {
  const frames = [];
  const parser = new FrameParser(limit, {
    onFrame: (data, name) => frames.push(name ? [name, data] : data),
    onStrayLine: (line) => frames.push({ stray: line }),
    onOversizedFrame: () => frames.push("oversized"),
  });
  for (const chunk of chunks) parser.feed(Buffer.from(chunk));
  parser.end();
  return frames;
}

test.each(["\n", "\r\n", "\r"])(
  "a stream with %j line ends gives the same frames wherever it is cut",
  (end) => {
    const lines = [
      "data: 日本語🙂",
      "",
      ": comment",
      "event: named",
      'data:{"a":',
      "data: 1}",
      "",
      "data:",
      "",
      "data: last",
    ];
    const bytes = Buffer.from(lines.join(end));
    const expected = ["日本語🙂", ["named", '{"a":\n1}'], "last"];
    for (let cut = 0; cut <= bytes.length; cut++) {
      expect(parse([bytes.subarray(0, cut), bytes.subarray(cut)])).toEqual(expected);
    }
    expect(parse([...bytes].map((byte) => [byte]))).toEqual(expected);
  },
);

test("text with line breaks stays inside its frame", () => {
  expect(parse([frame("one\n\ndata: two")])).toEqual(["one\n\ndata: two"]);
});

test("an endless frame is reported once, without waiting for its end", () => {
  expect(parse(["data: ", ...Array(100).fill("x".repeat(100))])).toEqual(["oversized"]);
});

test.each([
  ["da", [{ stray: "da" }, { stray: "" }]],
  ["data:", [{ stray: "" }]],
  ["event: next\n", [{ stray: "" }]],
  ['data: {"ha', ['{"ha']],
  ["<h1>Oops</h1>\n\n", [{ stray: "<h1>Oops</h1>" }]],
  ["event: error\ndata:\n\n", [["error", ""]]],
  [": by", [{ stray: "" }]],
  [": bye\r\n ", []],
])("a body that ends in %j hides nothing", (tail, expected) => {
  expect(parse(["data: one\n\n", tail])).toEqual(["one", ...expected]);
});

test("a byte-order mark, even in pieces, costs no frame", () => {
  expect(parse([[0xef], [0xbb, 0xbf], "data: one\n\n"])).toEqual(["one"]);
});

test("a byte order mark is dropped at the start, wherever it is cut, and is text anywhere else", () => {
  const bytes = Buffer.from("\uFEFFdata: \uFEFFa\n\n");
  for (let cut = 0; cut < bytes.length; cut++)
    expect(parse([bytes.subarray(0, cut), bytes.subarray(cut)])).toEqual(["\uFEFFa"]);
});
