import { randomBytes } from "node:crypto";
import { request } from "node:http";
import { expect, onTestFinished, test } from "vitest";
import { LogWriter } from "../../src/runtime/driver/log-writer.ts";
import { ask, INVOCATIONS } from "../support/client.ts";
import { logged, onRedis, PATIENT, redis } from "../support/fleet.ts";
import { collectGarbage } from "../support/garbage.ts";
import { done, gateway, message, scripted } from "../support/stage.ts";

test("a client that has stopped reading does not keep its ended run in memory", async () => {
  const { commit } = LogWriter.prototype;
  let writer: WeakRef<LogWriter> | undefined;
  // A spy would itself keep the writer.
  LogWriter.prototype.commit = function () {
    writer ??= new WeakRef(this);
    commit.call(this);
  };
  onTestFinished(() => {
    LogWriter.prototype.commit = commit;
  });
  const texts = Array.from({ length: 4 }, () => randomBytes(3_000_000).toString("hex"));
  const upstream = await scripted([...texts.map((text, n) => done(message(text, `m${n}`))), "[DONE]"]);
  const proxy = await gateway(upstream, onRedis(await redis(), PATIENT));
  const stalled = request(proxy.url + INVOCATIONS, {
    method: "POST",
    headers: { authorization: "Bearer a" },
  });
  stalled
    .on("response", () => {})
    .on("error", () => {})
    .end(JSON.stringify(ask()));
  onTestFinished(() => void stalled.destroy());
  await logged(proxy, "run ended");
  const isKept = () => {
    collectGarbage();
    return writer?.deref() !== undefined;
  };
  expect(writer).toBeDefined();
  await expect.poll(isKept, { interval: 200 }).toBe(false);
});
