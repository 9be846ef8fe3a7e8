import { expect, test } from "vitest";
import { isAboutToStop } from "../../../src/core/run/join.ts";

const CLOSED = { state: "lost", by: "client", closed: "for_now" };

test.each([
  ["whose client closed a second ago", CLOSED, 1000, false],
  ["whose client closed nearly three seconds ago", CLOSED, 2900, true],
  ["whose client has polled since it closed", { ...CLOSED, polled: true }, 2900, false],
  ["that lost its reader by the gateway's doing", { state: "lost", by: "gateway" }, 20_000, false],
])("whether a model's run %s is about to stop", (_, delivery, unreadFor, expected) => {
  expect(isAboutToStop(delivery, unreadFor)).toBe(expected);
});
