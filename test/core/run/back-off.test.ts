import { expect, test } from "vitest";
import { askedDelay, backOff } from "../../../src/core/run/back-off.ts";

const NOW = Date.parse("2027-01-01T00:00:00Z");

test("the delay doubles up to a ceiling, and jitter spreads it over the upper half", () => {
  expect([0, 1, 2, 20].map((refusals) => backOff(refusals, askedDelay(undefined, NOW), 0))).toEqual([
    125, 250, 500, 15_000,
  ]);
  expect(backOff(20, askedDelay(undefined, NOW), 0.999_999)).toBe(30_000);
});

test.each([
  ["7", 7125],
  ["Fri, 01 Jan 2027 00:00:09 GMT", 9125],
  ["Thu, 31 Dec 2026 00:00:00 GMT", 125],
  ["soon", 125],
])("Retry-After: %s", (header, delay) => {
  expect(backOff(0, askedDelay(header, NOW), 0)).toBe(delay);
});
