/** A run that makes the gateway throw fails alone, and its readers are told. */
import { expect, onTestFinished, test, vi } from "vitest";
import { Playback } from "../../src/core/log/playback.ts";
import { Keyring } from "../../src/store/keyring.ts";
import { ask, saidIn } from "../support/client.ts";
import { ended, fleet, onRedis } from "../support/fleet.ts";
import { at, gateway, SECRET } from "../support/stage.ts";

const inBackground = (prompt) => ask(prompt, { background: true, stream: false });
const sealed = (id, slot, text) => new Keyring([SECRET]).sealerFor(id).seal(slot, text);

/** Runs in mid-answer whose replica has been killed. `spoil` changes the first one in Redis. */
async function afterDeath(spoil) {
  const { upstream, store, a } = await fleet({ size: 1, processes: true, steps: 1 });
  const prompts = ["spoiled", "one", "two", "three"];
  const hold = upstream.hold(at.answerDelta, prompts.length);
  const ids = [];
  for (const prompt of prompts) ids.push((await a.post(inBackground(prompt))).id);
  await hold.reached;
  await a.kill();
  hold.release();
  const [spoiled, ...others] = ids;
  const [key] = await store.client.keys(`*:run:${spoiled}`);
  await spoil(store.client, key, spoiled);
  // A sweep comes to this dead replica first, so it must get past the spoiled run to reach the others.
  const owner = await store.client.hget(key, "replica");
  await store.client.smove(`throughline:{roster}:runs:${owner}`, "throughline:{roster}:runs:first", spoiled);
  await store.client.zadd("throughline:{roster}:leases", 0, "first");
  await store.client.hset(key, "replica", "first");
  return { upstream, store, key, spoiled, others, prompts: prompts.slice(1) };
}

async function expectOthersWhole(successor, { upstream, others, prompts }) {
  for (const [at, id] of others.entries()) {
    expect(saidIn((await ended(successor, id)).output).at(-1)).toBe(upstream.whole(prompts[at]).at(-1));
  }
}

const errorsIn = ({ logs }) => logs.filter(({ msg }) => msg === "internal error");

/** Stands in for a fault in a view: it throws once it has rendered a fact that `isFatal`. */
function breakRendering(isFatal) {
  const { play } = Playback.prototype;
  const spy = vi.spyOn(Playback.prototype, "play").mockImplementation(function (fact, out) {
    if (!isFatal(fact, out)) return play.call(this, fact, out);
    out?.add('data: {"half":"rendered"}\n\n');
    throw new TypeError("A fault in the view.");
  });
  onTestFinished(() => spy.mockRestore());
}

test.each([
  ["a log that cannot be played", "entry:0", "entry/0", "[[null]]"],
  ["a request that cannot be parsed", "request", "request", "{"],
])("a run with %s fails, and the others are taken over", async (_, field, slot, text) => {
  const scene = await afterDeath((client, key, id) => client.hset(key, field, sealed(id, slot, text)));
  const successor = await gateway(scene.upstream, onRedis(scene.store));
  await expectOthersWhole(successor, scene);
  await expect
    .poll(async () => (await successor.retrieve(scene.spoiled)).json)
    .toMatchObject({ status: "failed", error: { code: "internal_error" } });
  expect((await successor.resume(scene.spoiled)).text).toContain("internal_error");
  expect(errorsIn(successor)).toContainEqual(expect.objectContaining({ run: scene.spoiled }));
});

test("a run that cannot even be ended is logged once, and the others are taken over", async () => {
  const scene = await afterDeath((client, key, id) => client.hset(key, "header", sealed(id, "header", "{")));
  const successor = await gateway(scene.upstream, onRedis(scene.store));
  await expectOthersWhole(successor, scene);
  expect(errorsIn(successor).map(({ run }) => run)).toEqual([scene.spoiled]);
});

test("a run that Redis refuses to read holds up no other", async () => {
  const scene = await afterDeath(() => {});
  await scene.store.client.set(scene.key, "not a hash");
  await expectOthersWhole(await gateway(scene.upstream, onRedis(scene.store)), scene);
});

test("a fact whose rendering throws is neither stored nor shown, so the failed run can be read", async () => {
  const { a, b } = await fleet({ steps: 1 });
  breakRendering((fact) => fact.by === "event" && fact.text.includes("function_call_output"));
  const answer = await a.post();
  expect([answer.error.code, answer.text.includes("half")]).toEqual(["internal_error", false]);
  expect((await b.resume(answer.id)).text).toBe(answer.text);
  expect((await b.retrieve(answer.id)).json).toMatchObject({
    status: "failed",
    error: { code: "internal_error" },
  });
});

test("a run that one driver after another can neither carry on nor end is ended unread", async () => {
  const { a } = await fleet({ size: 1, steps: 1, env: { THROUGHLINE_LEASE: "1s" } });
  breakRendering((fact, out) => out !== undefined && ["item_finished", "run_ended"].includes(fact.type));
  const { id } = await a.post(inBackground("spoiled"));
  expect(await ended(a, id)).toMatchObject({ status: "failed", error: { code: "internal_error" } });
});
