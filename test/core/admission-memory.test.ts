import { setImmediate } from "node:timers/promises";
import { expect, test } from "vitest";
import { RequestBody } from "../../src/core/json/request-body.ts";
import { Core } from "../support/core.ts";
import { collectGarbage } from "../support/garbage.ts";

test("a Supervisor's admission, which lasts as long as its run, keeps neither the parsed request nor the sent one", async () => {
  const { protocol, config } = new Core();
  const admit = () => {
    const body = { input: [{ role: "user", content: "Q" }] };
    const sent = new RequestBody(JSON.stringify(body));
    const admission = protocol.admit({ path: "/agent/invocations", sent, body, header() {} }, config);
    return { admission, references: [new WeakRef(body), new WeakRef(sent)] };
  };
  const { admission, references } = admit();
  await setImmediate();
  collectGarbage();
  expect([admission.model, ...references.map((one) => one.deref())]).toEqual(["agent", undefined, undefined]);
});
