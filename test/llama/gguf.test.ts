import { expect, test } from "vitest";
import { encodeGguf } from "./gguf.js";

test("a file has its header, and then each tensor at a multiple of 32 bytes", () => {
  const tensors = [
    { name: "a", shape: [1], values: [1] },
    { name: "b", shape: [1, 2], values: [-2, 0.5] },
  ];
  const long = (number) => number.toString(16).padStart(2, "0").padEnd(16, "0");
  const header = [
    `47475546 03000000 ${long(2)} ${long(1)}`,
    `${long(1)} 6b 09000000 08000000 ${long(1)} ${long(2)} c3a9`,
    `${long(1)} 61 01000000 ${long(1)} 00000000 ${long(0)}`,
    `${long(1)} 62 02000000 ${long(1)} ${long(2)} 00000000 ${long(32)}`,
  ];
  const padded = (hex, bytes) => hex.replaceAll(" ", "").padEnd(2 * bytes, "0");
  expect(encodeGguf([["k", "string", ["é"]]], tensors).toString("hex")).toBe(
    padded(header.join(""), 160) + padded("0000803f", 32) + padded("000000c0 0000003f", 32),
  );
});
