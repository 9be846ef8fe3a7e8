import { expect, onTestFinished, test } from "vitest";
import { KINDS } from "../../src/config/kinds.ts";
import { ask, saidIn } from "../support/client.ts";
import { ended, onRedis, redis } from "../support/fleet.ts";
import { at, gateway, simulator } from "../support/stage.ts";

test("a host that has since been given another kind still reaches, and finishes, what it stored", async () => {
  const [upstream, store] = [await simulator(), await redis()];
  const before = await gateway(upstream, onRedis(store));
  const finished = await before.as("ada").post();
  const hold = upstream.hold(at.answerDelta);
  const live = await before.as("ada").post(ask("Live?", { background: true, stream: false }));
  await hold.reached;
  await before.stop();

  // Loopback stands in for a regional host.
  const { openai } = KINDS;
  const { hosts, laterHosts } = openai;
  onTestFinished(() => Object.assign(openai, { hosts, laterHosts }));
  Object.assign(openai, { hosts: /^127/, laterHosts: /^127/ });
  const after = await gateway(upstream, onRedis(store));
  expect(after.logs.find(({ msg }) => msg === "listening")).toMatchObject({
    upstreams: [{ kind: "openai" }],
  });
  expect((await after.as("ada").resume(finished.id)).text).toBe(finished.text);
  expect(saidIn((await ended(after.as("ada"), live.id)).output)).toEqual(upstream.whole("Live?"));
  expect((await after.as("bob").retrieve(finished.id)).status).toBe(404);
});
