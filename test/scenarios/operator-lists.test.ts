/** The lists behind the page: whole, true, and no dearer for what they do not show. */
import { randomBytes } from "node:crypto";
import { expect, test } from "vitest";
import { accepting } from "../../src/core/run/conversation.ts";
import { runId } from "../../src/core/run/id.ts";
import { Records } from "../../src/store/records.ts";
import { cluster, fleet } from "../support/fleet.ts";
import { ADMIN, apiOf, browsing, inBackground, rowsOn, sees } from "../support/operator.ts";
import { at, gateway, SECRET, scripted, status } from "../support/stage.ts";

const visit = browsing();

const COUNTS = { legs: 1, checkpoints: 0, interruptions: 0, takeovers: 0 };
const hex = (bytes) => randomBytes(bytes).toString("hex");

/** Stores and files runs as a driver does, without the seconds that driving them would take. */
async function keep(gateway, count, endpoint, status) {
  const { replica, keyring, lists } = gateway.runtimes.at(-1);
  const { runs, catalog } = replica.store;
  const one = async () => {
    const id = runId(hex(12), hex(16));
    const records = new Records(keyring, id);
    const spec = { id, createdAt: Date.now(), model: endpoint };
    const summary = { status, counts: COUNTS, endedAt: status === "running" ? undefined : Date.now() };
    const header = records.seal("header", { spec });
    const run = {
      id,
      replica: replica.id,
      header,
      request: header,
      credential: header,
      delivery: "{}",
      slot: 1,
    };
    const write = { index: 0, entry: header, summary: records.seal("summary", summary) };
    const fence = { replica: replica.id, epoch: 1 };
    await runs.create(run, accepting(undefined, { id, steers: false }));
    await (summary.endedAt
      ? runs.end(id, fence, write, { keepFor: 600_000 })
      : runs.append(id, fence, write));
    await catalog.refile(lists.indexUpdateOf({ ...spec, ...summary, endpoint }));
    return id;
  };
  const ids = [];
  while (ids.length < count)
    ids.push(...(await Promise.all(Array.from({ length: Math.min(100, count - ids.length) }, one))));
  return ids;
}

/** How many commands Redis runs for it, those inside scripts included. */
async function commandsFor({ client }, act) {
  await client.config("RESETSTAT");
  await act();
  const calls = (await client.info("commandstats")).matchAll(/^cmdstat_(?!config)[^:]+:calls=(\d+)/gm);
  return [...calls].reduce((sum, [, count]) => sum + Number(count), 0);
}

test("among 10,000 runs, one endpoint's failures are all found, at the same cost as among 200", async () => {
  const { a, store } = await fleet({ size: 1, env: ADMIN });
  // Its renewals would be counted too.
  await a.runtimes.at(-1).replica.lease.stop();
  const failures = await keep(a, 120, "sales", "failed");
  await keep(a, 80, "support", "running");
  const queries = ["runs", "runs?status=live", "runs?status=failed&endpoint=sales"];
  const cost = () => commandsFor(store, () => Promise.all(queries.map((query) => apiOf(a, query))));
  await cost();
  const amongFew = await cost();
  await keep(a, 371, "support", "running");
  await keep(a, 1000, "support", "failed");
  await keep(a, 8429, "sales", "completed");
  expect(await cost()).toBe(amongFew);
  expect(amongFew / queries.length).toBeGreaterThan(50);
  expect(amongFew / queries.length).toBeLessThan(350);
  expect((await store.client.keys("*{roster}*")).join()).not.toMatch(/sales|support/);

  const page = await visit(a.admin);
  await sees(page, "#statuses", "10,000 all451 live1,120 failed");
  await page.getByRole("radio", { name: "failed" }).check();
  await page.getByLabel("Endpoint").fill("sales");
  await page.keyboard.press("Enter");
  const found = [];
  for (const last of [false, false, true]) {
    await sees(page, "#tally", "120 failed runs");
    found.push(...(await rowsOn(page)));
    if (!last) await page.getByRole("button", { name: "Older" }).click();
  }
  expect(found.sort()).toEqual(failures.sort());
});

test("on a Cluster, and through a rotation of the secret, each run is counted once", async () => {
  const { upstream, a, add } = await fleet({ size: 1, store: await cluster(), env: ADMIN });
  await a.post();
  const b = await add({ THROUGHLINE_SECRET: `a-newer-secret-of-more-than-thirty-two-characters,${SECRET}` });
  const held = upstream.hold(at.toolResult(1));
  await inBackground(b, "agent");
  await held.reached;
  const counts = async () => (await apiOf(b, "runs?endpoint=agent&upstream=(default)")).counts;
  await expect.poll(counts).toMatchObject({ live: 1, completed: 1 });
  held.release();
  await expect.poll(counts).toMatchObject({ live: 0, completed: 2 });
});

test("a run whose driver died between ending and filing it is filed by a survivor", async () => {
  const { a, b, store } = await fleet({ env: { ...ADMIN, THROUGHLINE_LEASE: "1s" } });
  const { replica } = a.runtimes.at(-1);
  replica.store.catalog.close = async () => {};
  const { id } = await a.post();
  await a.stop();
  await expect
    .poll(async () => (await store.client.keys("*:list:*")).sort())
    .toEqual(
      [
        ...Array(3).fill(":completed:"),
        ":figure:protected",
        ":figure:rescued",
        ":figure:rescued:checkpoint",
      ].map((name) => expect.stringContaining(name)),
    );
  expect((await apiOf(b, "runs?status=completed&endpoint=agent")).runs).toMatchObject([{ id }]);
});

test("a run that was filed under an ending which Redis then lost is counted once", async () => {
  const { a } = await fleet({ size: 1, env: ADMIN });
  const { replica, lists } = a.runtimes.at(-1);
  for (const status of ["running", "completed"]) {
    const [id] = await keep(a, 1, "agent", status);
    const lost = { id, endpoint: "agent", status: "failed", endedAt: Date.now() };
    await replica.store.catalog.refile(lists.indexUpdateOf(lost));
  }
  for (const query of ["runs", "runs?endpoint=agent"])
    expect((await apiOf(a, query)).counts).toMatchObject({ live: 1, completed: 1, failed: 0 });
});

test("a model's name of any length costs the page no more than a short one", async () => {
  const upstream = await scripted(status(404));
  const proxy = await gateway(upstream, { ...ADMIN, UPSTREAM_KIND: "anthropic" });
  const model = "private ".repeat(100_000);
  await proxy.call("POST", "/v1/messages", { model, messages: [] });
  expect(upstream.requests[0].body.model).toBe(model);
  await expect
    .poll(async () => (await apiOf(proxy, "runs")).runs.map(({ endpoint }) => endpoint.slice(0, 20)))
    .toEqual(["(withheld)"]);
});

test("it tells of runs that an earlier release stored, and drops those that one has deleted", async () => {
  const { a, store } = await fleet({ size: 1, env: ADMIN });
  const [earlier, deleted] = await keep(a, 2, "agent", "completed");
  const lists = await store.client.keys("*:list:*");
  for (const list of lists) await store.client.zrem(list, earlier);
  await store.client.zadd(lists[0].replace(/list:.*/, "recent"), Date.now() - 1000, earlier);
  await store.client.del(await store.client.keys(`*:run:${deleted}`));
  const page = await visit(a.admin);
  await sees(page, "#empty", "None among the runs that this replica can list");
  await sees(page, "#tally", "0 runs");
  await page.getByRole("link", { name: "List its newest 1" }).click();
  await expect.poll(() => rowsOn(page)).toEqual([earlier]);
});

test("a filter that makes no sense is refused by name", async () => {
  const { a } = await fleet({ size: 1, env: ADMIN });
  for (const param of ["status", "after", "held"]) {
    expect((await apiOf(a, `runs?${param}=nonsense`)).error).toMatchObject({
      code: "invalid_request",
      param,
    });
  }
});
