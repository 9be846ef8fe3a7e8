import { expect, test } from "vitest";
import { CANCELLED, timedOut } from "../../../src/core/run/failures.ts";
import { Core, FIRST_IN_LINE } from "../../support/core.ts";

const created = { type: "response.created", response: { id: "r", status: "queued", output: [] } };

test.each([
  ["a failure", { is: "failed", failure: timedOut(1000) }, "failed"],
  ["a cancel", { is: "failed", failure: CANCELLED }, "cancelled"],
  ["a steer", { is: "placed", place: { waiting: 1, steered: true } }, "incomplete"],
])("%s cancels the work that the upstream keeps, and only then ends the run", (_, cause, status) => {
  const env = { UPSTREAM_KIND: "openai", THROUGHLINE_STEER_GRACE: "0s" };
  const core = new Core({ env, path: "/v1/responses", body: { input: "Q", stream: true } });
  const prepared = { is: "prepared", replica: "a" };
  core.step({ is: "arrived", how: "created", place: FIRST_IN_LINE });
  for (const input of [prepared, { is: "left" }, { is: "stream" }]) core.step(input);
  core.step({ is: "frame", data: JSON.stringify(created) });
  core.step(cause);
  core.step({ is: "woken" });

  expect(core.step(prepared).effects).toContainEqual({
    do: "resume",
    request: { method: "POST", path: "/v1/responses/r/cancel", query: [] },
  });
  expect(core.state.ending).toBeUndefined();
  core.step({ is: "left" });
  core.step({
    is: "reply",
    reply: { status: 200, headers: {}, body: Buffer.from('{"status":"cancelled"}') },
  });
  expect(core.state.ending.status).toBe(status);
});
