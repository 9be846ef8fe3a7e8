import { randomBytes } from "node:crypto";
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { accepting, expiringWith, historyIn } from "../../src/core/run/conversation.ts";
import { runId, tagOf } from "../../src/core/run/id.ts";
import { closeRun, eraseRun } from "../../src/store/closing.ts";
import { memoryStore } from "../../src/store/memory/store.ts";
import { redisStore } from "../../src/store/redis/store.ts";
import { inListOrder, JOIN_CANDIDATES, PAGE_BYTES } from "../../src/store/store.ts";
import { createLogger } from "../../src/telemetry/log.ts";
import { startRedis } from "../support/redis-server.js";

const hex = (length) => randomBytes(length / 2).toString("hex");
const newId = (tag = hex(24)) => runId(tag, hex(32));
const bytes = (text) => Buffer.concat([Buffer.of(0, 255), Buffer.from(text)]);
const A1 = { replica: "a", epoch: 1 };
const LONG = 600_000;
const ALONE = { head: "", queue: [], first: 1, last: 1 };
const write = (index, entry = bytes("x"), more = {}) => ({ index, entry, ...more });

/** Stores a run as the next turn of the conversation as it was `seen`. */
function create(runs, id, seen, { steers = false, ...more } = {}) {
  const revision = accepting(seen, { id, steers });
  const sealed = { header: bytes("header"), request: bytes("request"), credential: bytes("token") };
  const position = { slot: revision.to.last, previousHead: seen?.head };
  return runs.create({ id, replica: "a", delivery: "new", ...sealed, ...position, ...more }, revision);
}

let server;
beforeAll(async () => {
  server = await startRedis();
});
afterAll(() => server.stop());

const STORES = {
  "in-process": async () => memoryStore(2 ** 30),
  Redis: () => redisStore({ redisUrls: [new URL(server.url)], redisPrefix: hex(8) }, createLogger("silent")),
};

describe.each(Object.keys(STORES))("the %s store", (kind) => {
  async function open() {
    const store = await STORES[kind]();
    onTestFinished(() => store.close());
    const tag = hex(24);
    /** Accepts the conversation's next turn. */
    const turn = async (more) => {
      const id = newId(tag);
      await create(store.runs, id, await store.runs.conversation(tag), more);
      return id;
    };
    const end = async (id, { keepRunFor = LONG, ...turnResult } = {}) => {
      const closePlan = {
        keepRunFor,
        turnResult: { history: "append", record: bytes(id), keepFor: LONG, ...turnResult },
      };
      return closeRun(store.runs, id, await store.runs.inspect(id), write(0), closePlan);
    };
    const history = async (id) =>
      historyIn(await store.runs.lineage(tag, (await store.runs.inspect(id)).slot), id);
    const erase = async (id) => eraseRun(store.runs, id, (await store.runs.inspect(id)).slot);
    return { ...store, tag, turn, end, history, erase };
  }

  test("creates a run once, however often it is asked", async () => {
    const { runs } = await open();
    const id = newId();
    expect([await create(runs, id), await create(runs, id)]).toEqual([true, true]);
    expect(await runs.inspect(id)).toEqual({
      header: bytes("header"),
      credential: bytes("token"),
      fence: A1,
      length: 0,
      ended: false,
      cancelled: false,
      delivery: "new",
      unreadFor: expect.any(Number),
      slot: 1,
      conversation: { ...ALONE, head: id, queue: [{ id, steers: false }] },
    });
    expect(await runs.request(id)).toEqual(bytes("request"));
  });

  test("knows nothing of a run that it was never given", async () => {
    const { runs } = await open();
    const id = newId();
    await runs.amend(id, { cancelled: "caller" });
    const answers = [
      runs.inspect(id, true),
      runs.read(id, 0, true),
      runs.request(id),
      runs.conversation(tagOf(id)),
    ];
    expect(await Promise.all(answers)).toEqual(Array(4).fill(undefined));
    expect(await runs.lineage(tagOf(id), 1)).toEqual([]);
    expect([await runs.claim(id, 1, "b"), await runs.swapDelivery(id, undefined, "x")]).toEqual([
      false,
      false,
    ]);
    expect(await runs.append(id, A1, write(0))).toBe("lost");
  });

  test("tells the sizes of a conversation's records, and 0 for a turn that is live or erased", async () => {
    const { runs, tag, turn, end, erase } = await open();
    const ids = [await turn(), await turn(), await turn()];
    await end(ids[0]);
    await end(ids[1]);
    await erase(ids[0]);
    const sizes = [0, bytes(ids[1]).length, 0].map((size, at) => ({ id: ids[at], bytes: size }));
    expect([await runs.lineageSizes(tag, 3), await runs.lineageSizes(tag, 3, 1)]).toEqual([
      sizes,
      [sizes[2]],
    ]);
  });

  test("takes an append that is sent twice once, and notices one that follows a lost one", async () => {
    const { runs, turn } = await open();
    const id = await turn();
    const outcomes = [];
    for (const index of [0, 0, 1, 3]) {
      outcomes.push(await runs.append(id, A1, write(index, bytes(`entry ${index}`))));
    }
    expect(outcomes).toEqual(["stored", "stored", "stored", "lost"]);
    expect(await runs.read(id, 0)).toEqual({
      entries: [0, 1].map((index) => ({ index, sealed: bytes(`entry ${index}`) })),
      length: 2,
      ended: false,
    });
  });

  test("gives a run to exactly one claimant, and fences the rest", async () => {
    const { runs, turn } = await open();
    const id = await turn();
    expect(await Promise.all(["b", "c", "b"].map((replica) => runs.claim(id, 1, replica)))).toEqual([
      true,
      false,
      true,
    ]);
    const append = (replica, epoch) => runs.append(id, { replica, epoch }, write(0, bytes(replica)));
    expect([await append("a", 1), await append("c", 2), await append("b", 3), await append("b", 2)]).toEqual([
      "fenced",
      "fenced",
      "lost",
      "stored",
    ]);
    expect((await runs.read(id, 0)).entries).toEqual([{ index: 0, sealed: bytes("b") }]);
  });

  test("reads a long log in bounded pages", async () => {
    const { runs, turn } = await open();
    const id = await turn();
    for (let index = 0; index < 5; index++) {
      await runs.append(id, A1, write(index, Buffer.alloc(PAGE_BYTES / 2, index)));
    }
    expect((await runs.read(id, 1)).entries.map(({ sealed }) => sealed[0])).toEqual([1, 2]);
    expect(await runs.read(id, 9)).toEqual({ entries: [], length: 5, ended: false });
  });

  test("lets one entry replace those before it, for a reader at any of them", async () => {
    const { runs, turn } = await open();
    const id = await turn();
    for (const index of [0, 1, 2]) await runs.append(id, A1, write(index));
    await runs.append(id, A1, write(3, bytes("all"), { replaces: 2, summary: bytes("summary") }));
    await runs.append(id, A1, write(4));
    const from = async (index) => (await runs.read(id, index)).entries.map((entry) => entry.index);
    expect([await from(0), await from(2), (await runs.inspect(id)).summary]).toEqual([
      [0, 3, 4],
      [3, 4],
      bytes("summary"),
    ]);
  });

  test("takes and gives back values of many megabytes", async () => {
    const { runs, turn, end, history } = await open();
    const large = randomBytes(5_000_000);
    const [first, second] = [await turn(), await turn({ request: large })];
    await end(first, { record: large });
    for (const [index, entry] of [bytes("small"), large].entries())
      await runs.append(second, A1, write(index, entry));
    const got = [
      await runs.request(second),
      (await history(second))[0].record,
      (await runs.read(second, 1)).entries[0].sealed,
    ];
    expect(got.map((value) => value.equals(large))).toEqual([true, true, true]);
    expect((await runs.read(second, 0)).entries[0].sealed).toEqual(bytes("small"));
  });

  test("ends no run on a view of its conversation that is out of date", async () => {
    const { runs, turn, tag } = await open();
    const id = await turn();
    const known = await runs.inspect(id);
    const next = await turn();
    const stale = { keepFor: LONG, revision: { from: known.conversation, to: undefined } };
    expect([await runs.end(id, A1, write(0), stale), (await runs.inspect(id)).length]).toEqual(["moved", 0]);
    await closeRun(runs, id, known, write(0), {
      keepRunFor: LONG,
      turnResult: { history: "append", keepFor: 1 },
    });
    expect((await runs.conversation(tag)).queue).toEqual([{ id: next, steers: false }]);
  });

  test("ends a run for good, erasing its credential and promoting the next turn", async () => {
    const { runs, turn, end, tag } = await open();
    const [first, second] = [await turn(), await turn({ steers: true })];
    expect([await end(first), await end(first), await runs.append(first, A1, write(1))]).toEqual([
      "stored",
      "stored",
      "fenced",
    ]);
    await runs.amend(first, { credential: bytes("late") });
    expect(await runs.inspect(first)).toMatchObject({ ended: true, credential: undefined, length: 1 });
    expect([await runs.request(first), await runs.claim(first, 1, "b")]).toEqual([undefined, false]);
    expect(await runs.conversation(tag)).toMatchObject({
      head: second,
      queue: [{ id: second, steers: true }],
    });
  });

  test("lets exactly one of several turns have the head", async () => {
    const { runs, turn, tag } = await open();
    await turn();
    const seen = await runs.conversation(tag);
    const outcomes = await Promise.all([1, 2, 3].map(() => create(runs, newId(tag), seen)));
    expect(outcomes.filter(Boolean)).toHaveLength(1);
    expect((await runs.conversation(tag)).queue).toHaveLength(2);
  });

  test("keeps history in order of acceptance, and never gives a shorter one", async () => {
    const { runs, turn, end, history, erase } = await open();
    const ids = [await turn(), await turn(), await turn()];
    await end(ids[1]);
    expect(await history(ids[2])).toBeUndefined();
    await end(ids[0]);
    expect(await history(ids[2])).toEqual(ids.slice(0, 2).map((id) => ({ id, record: bytes(id) })));
    await runs.erase(ids[0]);
    expect(await history(ids[2])).toHaveLength(2);
    await erase(ids[1]);
    expect(await history(ids[2])).toBeUndefined();
  });

  test("drops the history before a turn that replaces it", async () => {
    const { turn, end, history } = await open();
    await end(await turn());
    const whole = await turn();
    await end(whole, { history: "replace" });
    expect(await history(await turn())).toEqual([{ id: whole, record: bytes(whole) }]);
  });

  test("withdraws a turn only while it is the head", async () => {
    const { runs, turn, end, tag, history } = await open();
    await end(await turn(), { history: "withdraw" });
    expect(await runs.conversation(tag)).toBeUndefined();
    const [first, second] = [await turn(), await turn()];
    await end(first, { history: "withdraw" });
    await end(second, { history: "withdraw" });
    expect(await runs.conversation(tag)).toEqual({ ...ALONE, head: first });
    expect(await history(await turn())).toEqual([{ id: first, record: bytes(first) }]);
  });

  test("erases only what has ended, and a conversation with its newest turn", async () => {
    const { runs, turn, end, tag, erase } = await open();
    const id = await turn();
    await runs.erase(id);
    expect(await runs.inspect(id)).toBeDefined();
    await end(id);
    await erase(id);
    expect([await runs.inspect(id), await runs.conversation(tag)]).toEqual([undefined, undefined]);
  });

  test("expires a finished run, and its conversation only once that is idle", async () => {
    const { runs, turn, end, tag, history } = await open();
    const [first, second] = [await turn(), await turn()];
    const brief = { keepRunFor: 1, keepFor: 1 };
    await end(first, brief);
    await expect.poll(() => runs.inspect(first)).toBeUndefined();
    expect(await history(second)).toHaveLength(1);
    await end(second, brief);
    await expect.poll(() => runs.conversation(tag)).toBeUndefined();
  });

  test("swaps a delivery state for one of two rivals, and counts time since the last reader", async () => {
    const { runs, turn } = await open();
    const id = await turn();
    expect(await Promise.all(["x", "y", "x"].map((next) => runs.swapDelivery(id, "new", next)))).toEqual([
      true,
      false,
      true,
    ]);
    await expect.poll(async () => (await runs.inspect(id)).unreadFor).toBeGreaterThan(20);
    expect((await runs.inspect(id, true)).unreadFor).toBeLessThan(2);
  });

  test("hints to a reader that the log has grown", async () => {
    const { runs, turn } = await open();
    const id = await turn();
    let [hints, index] = [0, 0];
    onTestFinished(runs.watch(id, () => hints++));
    await runs.read(id, 0, true);
    await expect.poll(() => runs.append(id, A1, write(index++)).then(() => hints)).toBeGreaterThan(0);
  });

  test("tells who has lapsed, and forgets a replica only when it has no runs", async () => {
    const { roster } = await open();
    expect(await roster.renew("a", LONG)).toEqual({
      unbroken: false,
      pokes: [],
      listed: 0,
      lapsed: [],
      nextLapse: LONG,
    });
    const end = await roster.leaseEnd("a");
    await roster.enlist("b", ["one"]);
    expect(await roster.renew("a", LONG)).toMatchObject({
      unbroken: true,
      pokes: [],
      listed: 0,
      lapsed: ["b"],
    });
    expect([(await roster.leaseEnd("a")) > end, await roster.leaseEnd("b")]).toEqual([true, undefined]);
    await Promise.all([roster.forget("a"), roster.forget("b")]);
    expect([await roster.runsOf("b"), await roster.presence("b")]).toEqual([["one"], { listed: 1 }]);
    expect((await roster.presence("a")).leaseLeft).toBeGreaterThan(0);
    await roster.renew("a", LONG, { drainingRuns: 0 });
    expect((await roster.presence("a")).drainingRuns).toBe(0);
    await roster.delist("b", "one");
    await roster.forget("b");
    expect(await roster.replicas()).toEqual(["a"]);
    await roster.resign("a");
    expect(await roster.leaseEnd("a")).toBeUndefined();
  });

  test("files a run as live only while the roster has it, and takes it off the roster as it ends", async () => {
    const { roster, catalog } = await open();
    const live = { id: "one", into: ["live"], outOf: [], keepFor: LONG };
    const ended = { id: "one", into: ["failed", "sales"], outOf: ["live"], keepFor: LONG };
    const counts = () => catalog.count(["live", "failed", "sales"]);
    await roster.enlist("a", ["one"]);
    await catalog.open("a", live);
    expect(await counts()).toEqual([1, 0, 0]);
    await catalog.close("a", ended);
    const place = await catalog.read(["failed"], 9);
    await catalog.close("a", { ...ended, keepFor: 2 * LONG });
    await catalog.open("a", live);
    expect([await counts(), await roster.runsOf("a"), await catalog.read(["failed"], 9)]).toEqual([
      [0, 1, 1],
      [],
      place,
    ]);
  });

  test("pages through a list in order, past ties and a bookmark that has gone, and lets entries expire", async () => {
    const { catalog } = await open();
    const file = (id, keepFor) => catalog.refile({ id, into: ["list"], outOf: [], keepFor });
    const ids = Array.from({ length: 60 }, () => newId());
    await Promise.all([...ids.map((id) => file(id, LONG)), file("brief", 1)]);
    await expect.poll(() => catalog.count(["list"])).toEqual([60]);
    const seen = [];
    for (let page = []; page.length > 0 || seen.length === 0; seen.push(...page)) {
      [page] = await catalog.read(["list"], 7, seen.at(-1));
      if (page.length > 0 && seen.length % 2 === 0)
        await catalog.refile({ id: page.at(-1).id, into: [], outOf: ["list"], keepFor: 0 });
    }
    expect(seen).toEqual(seen.toSorted(inListOrder));
    expect(seen.map(({ id }) => id).sort()).toEqual(ids.sort());
  });

  test("finds runs by the hash of an id, among many that share another, until they expire or are removed", async () => {
    const { catalog } = await open();
    const [rare, common, unknown] = ["1", "2", "3"].map((digit) => `abc${digit.repeat(12)}`);
    const file = (id, change, keepFor = LONG) =>
      catalog.refile({ id, into: [], outOf: [], ...change, keepFor });
    const found = async (hash) => (await catalog.find(hash, 3)).map(({ id }) => id);
    const [older, newer, ending] = [newId(), newId(), newId()];
    await file(older, { addIds: [rare] }, LONG / 4);
    await file(newer, { addIds: [rare] }, LONG / 2);
    await file(ending, { addIds: [rare] }, 2 * LONG);
    await Promise.all(Array.from({ length: 1100 }, () => file(newId(), { addIds: [common] })));
    expect([await found(rare), (await found(common)).length, await found(unknown)]).toEqual([
      [ending, newer, older],
      3,
      [],
    ]);
    await file(ending, { addIds: [rare] }, 1);
    await file(newer, { removeIds: [rare] }, 0);
    await expect.poll(() => found(rare)).toEqual([older]);
  });

  test("keeps a report for its own time, unless its run is erased, and says who cancelled", async () => {
    const { runs } = await open();
    const [expires, erased, brief] = [newId(), newId(), newId()];
    for (const [id, keepFor, reportFor] of [
      [expires, 1, LONG],
      [erased, LONG, LONG],
      [brief, LONG, 1],
    ]) {
      await create(runs, id);
      await runs.amend(id, { cancelled: "operator" });
      await runs.end(id, A1, write(0), { keepFor, report: { sealed: bytes("report"), keepFor: reportFor } });
    }
    expect((await runs.inspect(erased)).cancelled).toBe("operator");
    expect(await runs.reportedDelivery(erased)).toBe((await runs.inspect(erased)).delivery);
    await runs.swapDelivery(erased, undefined, "later");
    expect(await runs.reportedDelivery(erased)).toBe("later");
    await runs.erase(erased);
    expect(await runs.reportedDelivery(erased)).toBeUndefined();
    await expect
      .poll(() => Promise.all([runs.inspect(expires), runs.report(brief)]))
      .toEqual([undefined, undefined]);
    expect([await runs.report(expires), await runs.report(erased)]).toEqual([bytes("report"), undefined]);
  });

  test("keeps the latest report of a run that has no log", async () => {
    const { runs } = await open();
    const id = newId();
    await runs.putReport(id, { sealed: bytes("live"), keepFor: LONG }, "");
    await runs.putReport(id, { sealed: bytes("ended"), keepFor: LONG }, "delivered");
    const found = await Promise.all([runs.report(id), runs.reportedDelivery(id), runs.inspect(id)]);
    expect(found).toEqual([bytes("ended"), "delivered", undefined]);
    await runs.putReport(id, { sealed: bytes("brief"), keepFor: 1 }, "");
    await expect.poll(() => runs.report(id)).toBeUndefined();
  });

  test("keeps a poke until the next renewal", async () => {
    const { roster } = await open();
    await roster.renew("a", LONG);
    await roster.poke("a", "run");
    expect([(await roster.renew("a", LONG)).pokes, (await roster.renew("a", LONG)).pokes]).toEqual([
      ["run"],
      [],
    ]);
  });

  test("keeps what is needed to clear a run away, and spare credentials until it ends", async () => {
    const { runs, turn, end } = await open();
    const id = await turn({ joinKey: "key", usefulFor: LONG });
    await runs.amend(id, { spares: bytes("spares") });
    const live = await runs.inspect(id);
    expect([live.joinKey, live.spares, live.usefulFor > 0 && live.usefulFor <= LONG]).toEqual([
      "key",
      bytes("spares"),
      true,
    ]);
    await end(id);
    for (const field of ["spares", "header"]) await runs.amend(id, { [field]: bytes("late") });
    expect(await runs.inspect(id)).toMatchObject({ spares: undefined, header: bytes("late") });
  });

  test("moves the expiry of a run that has ended, only in the direction asked", async () => {
    const { runs, turn, end, tag } = await open();
    const keep = async (id, bound, time) => {
      await runs.keep(id, bound, time);
      const revision = bound === "at_most" && expiringWith(await runs.conversation(tag), id, time);
      if (revision) await runs.revise(tag, revision);
    };
    const [first, second] = [await turn(), await turn()];
    await keep(first, "at_most", 1);
    await end(first, { keepRunFor: 2000 });
    await end(second, { keepRunFor: 2000 });
    await keep(first, "at_least", LONG);
    await keep(first, "at_least", 1);
    await keep(second, "at_most", LONG);
    await expect.poll(() => runs.inspect(second)).toBeUndefined();
    expect([(await runs.inspect(first)).ended, (await runs.conversation(tag)).head]).toEqual([true, second]);
    await keep(first, "at_most", 1);
    await expect.poll(() => runs.inspect(first)).toBeUndefined();
    expect(await runs.conversation(tag)).toBeDefined();
    await keep(second, "at_most", 1);
    await expect.poll(() => runs.conversation(tag)).toBeUndefined();
  });

  test("lists a bounded number of runs under a join key, or one alone", async () => {
    const { joins } = await open();
    expect(await Promise.all(["x", "y", "x"].map((id) => joins.add("key", id, LONG, true)))).toEqual([
      true,
      false,
      true,
    ]);
    await joins.add("key", "x", 1);
    await expect.poll(() => joins.list("key")).toEqual([]);
    for (let n = 1; n <= 20; n++) await joins.add("key", `run${n}`, n * LONG);
    await joins.remove("key", "run20");
    const listed = await joins.list("key");
    expect([listed[0], listed.length]).toEqual(["run19", JOIN_CANDIDATES - 1]);
  });
});

test("the in-process store evicts finished runs first, and refuses when only live ones are left", async () => {
  const { runs, close } = memoryStore(100_000);
  onTestFinished(close);
  const [finished, live] = [newId(), newId()];
  for (const id of [finished, live]) await create(runs, id);
  await runs.end(finished, A1, write(0, Buffer.alloc(60_000)), { keepFor: LONG });
  await runs.append(live, A1, write(0, Buffer.alloc(60_000)));
  expect(await runs.inspect(finished)).toBeUndefined();
  await expect(runs.append(live, A1, write(1, Buffer.alloc(60_000)))).rejects.toMatchObject({
    code: "store_unavailable",
  });
  expect((await runs.inspect(live)).length).toBe(1);
});
