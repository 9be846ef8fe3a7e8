/** The in-process store must hold no more memory than its size says. */
import { randomBytes } from "node:crypto";
import { setImmediate } from "node:timers/promises";
import { expect, onTestFinished, test, vi } from "vitest";
import { accepting } from "../../src/core/run/conversation.ts";
import { runId, tagOf } from "../../src/core/run/id.ts";
import { closeRun } from "../../src/store/closing.ts";
import { memoryStore } from "../../src/store/memory/store.ts";
import { collectGarbage } from "../support/garbage.ts";

const FENCE = { replica: "a", epoch: 1 };
const LONG = 600_000;
const hex = (length) => randomBytes(length / 2).toString("hex");

/** As sealing does, this cuts a small buffer from a slab that is otherwise filled with passing ones. */
function pooled(length) {
  Buffer.allocUnsafe(3000);
  return Buffer.allocUnsafe(length).fill(1);
}

function open(capacity) {
  const store = memoryStore(capacity);
  onTestFinished(store.close);
  return store;
}

async function begin({ runs }) {
  const id = runId(hex(24), hex(32));
  const revision = accepting(undefined, { id, steers: false });
  const sealed = { header: pooled(700), request: pooled(400), credential: pooled(80) };
  await runs.create({ id, replica: "a", delivery: "new", joinKey: hex(64), slot: 1, ...sealed }, revision);
  return id;
}

async function finish({ runs, joins, catalog }, id, report) {
  const stored = await runs.inspect(id);
  const write = { index: stored.length, entry: pooled(900), summary: pooled(200) };
  const turnResult = { history: "append", record: pooled(300), keepFor: LONG };
  await closeRun(runs, id, stored, write, { keepRunFor: LONG, turnResult, report });
  await joins.add(stored.joinKey, id, LONG);
  const addIds = [1, 2, 3].map((digit) => `${digit}${id.slice(-14)}`);
  await catalog.refile({ id, into: ["all", "upstream", "endpoint"], outOf: [], addIds, keepFor: LONG });
}

async function append({ runs }, id, writes) {
  for (let index = 0; index < writes; index++) await runs.append(id, FENCE, { index, entry: pooled(60) });
}

async function memoryInUse() {
  // A buffer's memory is given back a little after the collection that found it dead.
  for (let round = 0; round < 3; round++) await setImmediate(collectGarbage());
  const { heapUsed, arrayBuffers } = process.memoryUsage();
  return heapUsed + arrayBuffers;
}

test("nothing that it keeps shares its memory with other buffers", async () => {
  const store = open(2 ** 20);
  const { runs } = store;
  const id = await begin(store);
  await runs.amend(id, { spares: pooled(50) });
  const { header, credential, spares } = await runs.inspect(id);
  const kept = [header, credential, spares, await runs.request(id)];
  await runs.amend(id, { header: pooled(50) });
  await finish(store, id, { sealed: pooled(50), keepFor: LONG });
  const [ended, page, [turn]] = [
    await runs.inspect(id),
    await runs.read(id, 0),
    await runs.lineage(tagOf(id), 1),
  ];
  kept.push(ended.header, ended.summary, page.entries[0].sealed, turn.record, await runs.report(id));
  expect(kept.map(({ buffer }) => buffer.byteLength)).toEqual(kept.map(({ length }) => length));
});

test.each([
  ["summary", (runs, id, large) => runs.append(id, FENCE, { index: 0, entry: pooled(1), summary: large })],
  ["spare credentials", (runs, id, large) => runs.amend(id, { spares: large })],
  ["new header", (runs, id, large) => runs.amend(id, { header: large })],
  ["delivery state", (runs, id, large) => runs.swapDelivery(id, undefined, large.toString())],
])("a run's %s counts until the run is gone", async (_, enlarge) => {
  const store = open(100_000);
  const [large, other] = [await begin(store), await begin(store)];
  const grow = () => store.runs.append(other, FENCE, { index: 0, entry: Buffer.alloc(60_000) });
  await enlarge(store.runs, large, Buffer.alloc(60_000));
  await expect(grow()).rejects.toMatchObject({ code: "store_unavailable" });
  await finish(store, large);
  expect(await grow()).toBe("stored");
});

test.each([
  ["short runs", 0, undefined],
  ["runs with reports", 0, () => ({ sealed: pooled(500), keepFor: LONG })],
  ["runs of many small writes", 50, undefined],
])("full of %s, it holds about its size, and no more", async (_, writes, report) => {
  vi.useFakeTimers({ toFake: ["setInterval", "clearInterval"] });
  onTestFinished(() => vi.useRealTimers());
  const capacity = 32 * 2 ** 20;
  const before = await memoryInUse();
  const store = open(capacity);
  const first = await begin(store);
  await finish(store, first);
  let [count, untilFull] = [0, Infinity];
  // Twice as many as fit, so that whatever outlives an evicted run shows.
  while (count++ < 2 * untilFull) {
    const id = await begin(store);
    await append(store, id, writes);
    await finish(store, id, report?.());
    if (untilFull === Infinity && !(await store.runs.inspect(first))) untilFull = count;
  }
  vi.runOnlyPendingTimers();
  const share = ((await memoryInUse()) - before) / capacity;
  // What the allocator keeps for each buffer is counted too, and is not in these figures.
  expect(share).toBeGreaterThan(0.5);
  expect(share).toBeLessThan(1.05);
});
