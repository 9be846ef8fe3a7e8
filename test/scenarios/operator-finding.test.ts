/** Finding a run by any id that a client or the page showed, and what the page says of the replicas. */
import { expect, test } from "vitest";
import { ASKING, background } from "../support/background.ts";
import { chatSimulator, TEXT_ONLY } from "../support/chat.ts";
import { asking, claude, MAY_PAUSE } from "../support/claude.ts";
import { ask } from "../support/client.ts";
import { fleet, logged, onRedis, PATIENT, redis, redisBehind, replicaProcess } from "../support/fleet.ts";
import { ADMIN, apiOf, browsing, inBackground, rowsOn, sees } from "../support/operator.ts";
import { at, gate, gateway, LAST_LEG, SECRET, scripted, sse, status } from "../support/stage.ts";

const visit = browsing();

const NEWER_SECRET = "a-newer-secret-of-more-than-thirty-two-characters";
const ADA = { authorization: "Bearer ada", "anthropic-version": "2023-06-01" };

const find = (replica, text) => apiOf(replica, `runs/${encodeURIComponent(text)}`);
const idFound = async (replica, text) => (await find(replica, text)).id;
const named = (name, { url }, kind) => ({
  [`THROUGHLINE_UPSTREAM_${name}_URL`]: url,
  [`THROUGHLINE_UPSTREAM_${name}_KIND`]: kind,
});
const withHeaders = (headers) => (response) =>
  response.writeHead(200, { "content-type": "text/event-stream", ...headers }).end(sse(...LAST_LEG));

/** The index's entries, as bytes. */
async function entriesIn({ client }) {
  const buckets = await client.keys("*:ids:*");
  return (await Promise.all(buckets.map((key) => client.zrangeBuffer(key, 0, -1)))).flat();
}

test("every id that a client of any protocol saw finds its run on another replica, however it is pasted", async () => {
  const env = {
    ...ADMIN,
    ...named("CLAUDE", await claude(), "anthropic"),
    ...named("OPENAI", await background(), "openai"),
    ...named("VLLM", await chatSimulator(), "vllm"),
    ...named(
      "SAME",
      await scripted(withHeaders({ "x-request-id": "same/1=", "apim-request-id": "Azure-1" })),
      "databricks",
    ),
  };
  const { a, add, store } = await fleet({ size: 1, env });
  const b = await add({ THROUGHLINE_SECRET: `${NEWER_SECRET},${SECRET}` });
  const answers = [
    await a.call("POST", "/claude/v1/messages", asking("Q", { stream: true }), ADA),
    await a.call("POST", "/openai/v1/responses", { ...ASKING, stream: true }, ADA),
    await a.call("POST", "/openai/v1/responses", { ...ASKING, stream: true, store: false }, ADA),
    await a.call("POST", "/vllm/v1/chat/completions", TEXT_ONLY, ADA),
    await a.post(),
    await a.call("POST", "/v1/responses", ask("Q4?", { model: "agent" }), {
      ...ADA,
      "x-throughline-dialect": "openai",
    }),
  ];
  await expect.poll(async () => (await apiOf(b, "runs")).counts.completed).toBe(answers.length);
  // Only its report is left of the run with `store: false`.
  expect(await store.client.keys(`*:run:*${answers[2].id}`)).toEqual([]);

  const entries = Buffer.concat(await entriesIn(store)).toString("latin1");
  const keys = (await store.client.keys("*")).join();
  for (const { id, text, events, headers } of answers) {
    const inBody = text.match(/(?<="id":\s?")(msg_|resp_|chatcmpl-)[^"]+/g) ?? [events[0].id];
    const requestId = headers["request-id"] ?? headers["x-request-id"] ?? [];
    for (const seen of new Set([...inBody, requestId, id.slice(-8)].flat())) {
      expect([seen, await idFound(b, seen)]).toEqual([seen, id]);
      if (!id.includes(seen)) expect(entries + keys).not.toContain(seen);
    }
  }

  const [ofClaude, ofOpenAi, , ofChat] = answers;
  const page = await visit(b.admin);
  await sees(page, "#runs", "vllm / qwen");
  for (const [text, { id }] of [
    [` "${ofClaude.events[0].message.id}", `, ofClaude],
    [`GET /v1/responses/${ofOpenAi.terminal.response.id}?stream=true 200`, ofOpenAi],
    [`Error: 500 (request_id=${ofClaude.headers["request-id"]}).`, ofClaude],
    [`“${ofChat.events[0].id.replace(/^.{12}/, "$& ")}”`, ofChat],
    [await page.locator(`#runs a[href="#${ofOpenAi.id}"] .id`).innerText(), ofOpenAi],
  ]) {
    await page.getByRole("searchbox").fill(text);
    await sees(page, "#detail-id", id);
  }
  await page.getByRole("searchbox").fill("msg_<b>0123456789");
  await sees(page, "#found", "No run has this id here");

  const sharing = [];
  while (sharing.length < 2)
    sharing.unshift(await a.call("POST", "/same/v1/responses", ask(undefined, { model: "agent" }), ADA));
  await expect.poll(async () => (await find(b, "AZURE-1")).sameId?.runs.length).toBe(1);
  await page.getByRole("searchbox").fill("same/1=");
  await sees(page, "#found", "2 runs have this id");
  await sees(page, "#detail-id", sharing[0].id);
  await page.locator("#found a").last().click();
  await sees(page, "#detail-id", sharing[1].id);
  expect(await page.locator("#found a").count()).toBe(2);
});

test("a live run is found on another replica, and after a takeover under a new secret, until it is deleted", async () => {
  const { upstream, a, add, store } = await fleet({
    size: 1,
    env: { ...ADMIN, THROUGHLINE_RETENTION: "1h" },
  });
  const b = await add({ THROUGHLINE_SECRET: `${NEWER_SECRET},${SECRET}`, THROUGHLINE_LEASE: "1s" });
  const held = upstream.hold(at.toolResult(1));
  const { id } = await inBackground(a, "agent");
  await held.reached;
  await expect.poll(async () => (await apiOf(a, `runs/${id}`)).legs[0]?.requestId).toBeDefined();
  const ids = [(await apiOf(a, `runs/${id}`)).legs[0].requestId, id.slice(-8)];
  const foundOn = (replica) => Promise.all(ids.map((one) => idFound(replica, one)));
  expect(await foundOn(a)).toEqual([id, id]);
  await expect.poll(() => foundOn(b)).toEqual([id, id]);

  await a.runtimes.at(-1).close();
  held.release();
  await expect.poll(async () => (await apiOf(b, "runs?status=completed")).counts.completed).toBe(1);
  await expect.poll(() => store.client.keys("*{roster}:runs:*")).toEqual([]);
  expect(await foundOn(b)).toEqual([id, id]);
  for (const key of await store.client.keys("*:ids:*"))
    expect(await store.client.pttl(key)).toSatisfy((left) => left > 3_000_000 && left <= 3_601_000);
  await b.delete(id);
  expect(await entriesIn(store)).toEqual([]);
});

test("a replica that got SIGTERM shows as draining, with only the runs that it still drives", async () => {
  const { upstream, store, a } = await fleet({ size: 1, env: ADMIN });
  const leaving = await replicaProcess(upstream, store, { ...PATIENT, THROUGHLINE_DRAIN: "60s" });
  const holds = [];
  while (holds.length < 2) {
    holds.push(upstream.hold(at.toolResult(1)));
    await inBackground(leaving, "agent", `Question ${holds.length}`);
    await holds.at(-1).reached;
  }
  upstream.hold(at.answerDelta, Infinity);
  const page = await visit(a.admin);
  await sees(page, "#fleet .up", `${leaving.replica} · 2 live`);
  leaving.child.kill("SIGTERM");
  await logged(leaving, "draining");
  holds[0].release();
  await sees(page, "#fleet .draining", `${leaving.replica} · draining · 1 live`);
  await sees(page, "#fleet .up", `${a.runtimes.at(-1).id} · 1 live`);
});

test("after a run has failed during an outage of Redis, every replica says why the counts differ", async () => {
  const store = await redis();
  const upstream = await scripted(status(400, {}, { "request-id": "req_outage" }));
  const env = onRedis(store, { ...ADMIN, ...PATIENT, UPSTREAM_KIND: "anthropic" });
  const [a, b] = await Promise.all([gateway(upstream, env), gateway(upstream, env)]);
  await store.kill();
  await expect.poll(() => a.runtimes.at(-1).replica.lease.healthy).toBe(false);
  const { id } = await a.call("POST", "/v1/messages", asking("Q", { stream: true }), ADA);
  await expect.poll(() => idFound(a, "req_outage")).toBe(id);
  expect((await find(b, "req_outage")).error.code).toBe("store_unavailable");
  await store.restart();

  const notice = `Replica ${a.runtimes.at(-1).id} keeps 1 run in its own memory`;
  const page = await visit(b.admin);
  await sees(page, "#notices", new RegExp(`${notice}.*Only that replica's page`));
  await sees(page, "#statuses", "0 failed");
  await page.goto(a.admin);
  await sees(page, "#notices", new RegExp(`${notice}.*this page lists and counts`));
  await sees(page, "#statuses", "1 failed");
  expect(await rowsOn(page)).toEqual([id]);
});

test.each([
  ["kept it", { a: 1, b: 1, inMemory: 0 }],
  ["lost it", { a: 1, b: 0, inMemory: 1 }],
])("a stored run that fails during an outage is counted once, if Redis has %s", async (fate, expected) => {
  const [store, outage] = [await redis(), gate()];
  let isAway = false;
  const network = await redisBehind(store, (_chunk, _direction, socket) => !isAway || !socket.destroy());
  const upstream = await scripted((response) => outage.opened.then(() => status(400, {})(response)));
  const env = { ...ADMIN, ...PATIENT, UPSTREAM_KIND: "anthropic" };
  const [a, b] = await Promise.all([network, store].map((one) => gateway(upstream, onRedis(one, env))));
  const answer = a.call("POST", "/v1/messages", { ...MAY_PAUSE, stream: true }, ADA);
  await expect
    .poll(async () => [upstream.requests.length, (await apiOf(b, "runs")).counts.live])
    .toEqual([1, 1]);
  isAway = true;
  network.cut();
  outage.open();
  expect((await answer).status).toBe(400);
  if (fate === "lost it") await store.client.del(await store.client.keys("*:run:*"));
  isAway = false;

  const seen = async () => {
    // A filter that shows no row also corrects no stale entry.
    const [onA, onB] = await Promise.all([a, b].map((replica) => apiOf(replica, "runs?status=cancelled")));
    const inMemory = onB.replicas.reduce((sum, { runsInMemory }) => sum + runsInMemory, 0);
    return { a: onA.counts?.failed, b: onB.counts.failed, live: onB.counts.live, inMemory };
  };
  await expect.poll(seen).toEqual({ ...expected, live: 0 });
});
