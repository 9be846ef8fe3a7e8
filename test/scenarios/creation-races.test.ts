import { setTimeout as sleep } from "node:timers/promises";
import { expect, test } from "vitest";
import { GatewayError } from "../../src/core/errors.ts";
import { memoryStore } from "../../src/store/memory/store.ts";
import { ask } from "../support/client.ts";
import { balancer, edgeTo } from "../support/edge.ts";
import { ended } from "../support/fleet.ts";
import { gate, gateway, SECRET, simulator } from "../support/stage.ts";

const ENV = { THROUGHLINE_SECRET: SECRET, THROUGHLINE_LEASE: "500ms" };
const post = (replica) =>
  replica.post({ ...ask(), stream: false, background: true }, { "idempotency-key": "k" });

/** Two replicas on one store. Each of their calls goes through `(name, call) => result`. */
async function pair(...intercepts) {
  const upstream = await simulator();
  const store = memoryStore(2 ** 26);
  const replicaWith = (intercept = (_, call) => call()) => {
    const through = (part) =>
      new Proxy(part, {
        get:
          (_, name) =>
          (...args) => {
            const call = () => part[name](...args);
            return name === "listen" || name === "watch" ? call() : intercept(name, call);
          },
      });
    const [runs, roster, joins] = [store.runs, store.roster, store.joins].map(through);
    return gateway(upstream, ENV, { store: { ...store, runs, roster, joins, shared: true } });
  };
  return { upstream, a: await replicaWith(intercepts[0]), b: await replicaWith(intercepts[1]) };
}

/** Stalls a maker after it has listed its key, and before it stores its run. */
function stall() {
  const [reached, released] = [gate(), gate()];
  let stalled;
  const intercept = async (name, call) => {
    if (name === "create") {
      stalled = released.opened;
      reached.open();
    }
    if (name !== "renew") await stalled;
    return call();
  };
  return { intercept, reached: reached.opened, release: released.open };
}

async function expectOneRun({ upstream, a, b }, first, second) {
  expect(first.id).toBe(second.id);
  await ended(b, second.id);
  await expect.poll(() => [...a.runtimes, ...b.runtimes].every(({ idle }) => idle)).toBe(true);
  expect(upstream.requests.filter(({ history }) => history.length === 1)).toHaveLength(1);
}

test("a maker that stalls until a retry has taken its key joins the retry's run", async () => {
  const maker = stall();
  const set = await pair(maker.intercept);
  const first = post(set.a);
  await maker.reached;
  const second = await post(set.b);
  maker.release();
  await expectOneRun(set, await first, second);
});

test("a retry that removes a key just after its maker has stored the run joins that run", async () => {
  const maker = stall();
  const set = await pair(maker.intercept, async (name, call) => {
    if (name !== "remove") return call();
    maker.release();
    await first;
    return call();
  });
  const first = post(set.a);
  await maker.reached;
  const second = await post(set.b);
  await expectOneRun(set, await first, second);
});

test("a creation in doubt is not withdrawn once a successor has begun the run", async () => {
  let link = "up";
  const set = await pair(async (name, call) => {
    const result = link === "cut" ? undefined : await call();
    if (name === "create" && link === "up") link = "cut";
    if (link === "cut") throw new GatewayError({ code: "store_unavailable", message: "It is away." });
    return result;
  });
  expect((await post(set.a)).status).toBe(503);
  await expect.poll(() => set.upstream.stepsRun()).toContain(6);
  link = "mended";
  await expect.poll(() => set.a.runtimes[1].idle).toBe(true);
  const { run } = set.b.logs.find(({ msg }) => msg === "takeover");
  await expectOneRun(set, { id: run }, await post(set.b));
});

test("an attempt that its edge has given up on does not run in the process when the store fails", async () => {
  const [reached, released] = [gate(), gate()];
  const { upstream, a, b } = await pair(async (name, call) => {
    if (name !== "list") return call();
    reached.open();
    await released.opened;
    throw new GatewayError({ code: "store_unavailable", message: "It is away." });
  });
  const replicas = [a];
  const network = await balancer(replicas);
  const answer = (await edgeTo(network)).post();
  await reached.opened;
  replicas[0] = b;
  network.cut();
  await answer;
  released.open();
  // Longer than a call to the store is retried for a client.
  await sleep(1500);
  expect(upstream.stepsRun()).toEqual([1, 2, 3, 4, 5, 6]);
});
