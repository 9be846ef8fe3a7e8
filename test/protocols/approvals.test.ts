import { expect, test } from "vitest";
import { mayApprove } from "../../src/protocols/supervisor/calls.ts";

const TYPE = "mcp_approval_response";
const requestWith = (type) => Buffer.from(`{"input":[{"text":"caf\\u00e9"},{"type":"${type}"}]}`);

test("an approval is noticed, whichever of its letters is written as an escape", () => {
  const spellings = [...TYPE].map(
    (letter, at) => `${TYPE.slice(0, at)}\\u00${letter.charCodeAt(0).toString(16)}${TYPE.slice(at + 1)}`,
  );
  expect([TYPE, ...spellings].filter((type) => !mayApprove(requestWith(type)))).toEqual([]);
});

test("a request with other escapes and no approval need not be parsed again", () => {
  expect(mayApprove(requestWith("message"))).toBe(false);
});
