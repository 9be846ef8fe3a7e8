/** What the page says when things go wrong: with a run, with Redis, or with the gateway itself. */
import { expect, test } from "vitest";
import { ask } from "../support/client.ts";
import { fleet, onRedis, PATIENT, redis, replicaProcess } from "../support/fleet.ts";
import { ADMIN, apiOf, browsing, inBackground, sees } from "../support/operator.ts";
import { at, FIRST_LEG, gateway, LAST_LEG, scripted, simulator, sse, status } from "../support/stage.ts";

const visit = browsing();

test("without Redis, or without the secret, it says that it cannot know", async () => {
  const { upstream, store, a, add } = await fleet({ size: 1, env: ADMIN });
  const held = upstream.hold(at.toolResult(1));
  const { id } = await inBackground(a, "agent");
  await held.reached;

  const stranger = await add({ THROUGHLINE_SECRET: "another-secret-of-more-than-thirty-two-characters" });
  const page = await visit(`${stranger.admin}/#${id}`);
  await sees(page, "#notices", "lacks the secret or the upstream of 1 run");
  await sees(page, "#statuses", "1 live");
  await sees(page, "#runs", "Cannot be read here: secret_mismatch");
  await sees(page, "#detail", "THROUGHLINE_SECRET does not list");

  await store.kill();
  await sees(page, "#notices", "cannot know which runs there are");
  await sees(page, "#statuses", "? live");
  expect(await page.locator("body").innerText()).not.toMatch(/No runs yet|0 live/);
  await page.goto(`${a.admin}/#${id}`);
  await sees(page, "#runs", "running");
  await sees(page, "#detail", "from the memory of the replica that drives it");
});

test("it says how old its data is while the gateway is frozen, and once it is dead", async () => {
  const replica = await replicaProcess(await simulator(), await redis(), { ...ADMIN, ...PATIENT });
  const page = await visit("about:blank");
  await page.clock.install();
  await page.goto(replica.admin);
  await page.locator("#fleet .up").first().waitFor();
  replica.child.kill("SIGSTOP");
  await expect
    .poll(async () => {
      await page.clock.fastForward(6000);
      return page.locator("#notices").innerText();
    })
    .toMatch(/does not answer. What you see is [\d.]+ s old/);
  expect(await page.locator("#fleet .up").count()).toBe(0);
  replica.child.kill("SIGCONT");
  await page.locator("#fleet .up").first().waitFor();
  await replica.kill();
  await sees(page, "#notices", /does not answer. What you see is .+ old/);
});

const IDS = { "x-request-id": "req-42", "request-id": "req-42" };
const inStream = (event) => (response) =>
  response.writeHead(200, { "content-type": "text/event-stream", ...IDS }).end(sse(event));

const KINDS = {
  databricks: {
    request: ["/v1/responses", ask("private", { model: "agent" })],
    body: (code) => ({ error_code: code, message: "private" }),
    event: (code) => ({ type: "error", code, message: "private" }),
  },
  anthropic: {
    request: [
      "/v1/messages",
      { model: "agent", max_tokens: 9, stream: true, messages: [{ role: "user", content: "private" }] },
    ],
    body: (type) => ({ type: "error", error: { type, message: "private" } }),
    event: (type) => ({ type: "error", error: { type, message: "private" } }),
  },
  openai: {
    request: ["/v1/responses", ask("private", { model: "agent" })],
    body: (code) => ({ error: { code, message: "private" } }),
    event: (code) => ({
      type: "response.failed",
      sequence_number: 0,
      response: { id: "resp_1", status: "failed", output: [], error: { code, message: "private" } },
    }),
  },
};

test.each(Object.keys(KINDS))(
  "a failure of the kind %s has its status, code, request id and next step",
  async (kind) => {
    const { request, body, event } = KINDS[kind];
    const cases = [
      [
        status(404, body("not_found"), IDS),
        "404",
        "not_found",
        `Check the ${kind === "databricks" ? "endpoint" : "model"}'s name`,
      ],
      [status(429, body("slow_down"), IDS), "429", "slow_down", "rate limit"],
      [status(500, body("a private sentence"), IDS), "500", "Withheld", "failed or was away"],
      [inStream(event("tool_broke")), "200", "tool_broke", "reported an error in its answer"],
    ];
    const proxy = await gateway(await scripted(...cases.map(([reply]) => reply)), {
      ...ADMIN,
      UPSTREAM_KIND: kind,
    });
    const page = await visit(proxy.admin, { permissions: ["clipboard-read", "clipboard-write"] });
    for (const [, answer, code, advice] of cases) {
      const { id } = await proxy.call("POST", ...request);
      await page.getByRole("searchbox").fill(id);
      await sees(page, "#verdict", advice);
      expect(await page.locator("#facts").textContent()).toMatch(
        new RegExp(`${kind}.*status${answer}Upstream's code${code}.*req-42`),
      );
      expect(JSON.stringify([await apiOf(proxy, `runs/${id}`), await apiOf(proxy, "runs")])).not.toContain(
        "private",
      );
    }
    await page.getByRole("button", { name: "Copy the request id" }).click();
    expect(await page.evaluate(() => navigator.clipboard.readText())).toBe("req-42");
  },
);

test("it says who cancelled, whichever replica was asked", async () => {
  const { upstream, a, b } = await fleet({
    env: { ...ADMIN, THROUGHLINE_ABANDON_AFTER: "100ms", THROUGHLINE_LEASE: "1s" },
  });
  const held = upstream.hold(at.toolResult(1), 3);
  const runs = [await inBackground(a, "one"), await inBackground(a, "two"), await a.start()];
  await held.reached;
  await b.cancel(runs[0].id);
  await fetch(`${b.admin}/api/runs/${runs[1].id}/cancel`, { method: "POST" });
  runs[2].leave();
  const page = await visit(b.admin);
  for (const [index, who] of ["by its caller", "by an operator", "because nobody was reading"].entries()) {
    await page.getByRole("searchbox").fill(runs[index].id);
    await sees(page, "#verdict", `Cancelled ${who}`);
  }
});

test("the timeline of a refused run, and of one with store: false, outlasts the run but not a DELETE", async () => {
  const store = await redis();
  const upstream = await scripted(status(404, {}), inStream(KINDS.databricks.event("tool_broke")));
  const proxy = await gateway(upstream, onRedis(store, { ...ADMIN, ...PATIENT }));
  const unstored = () => proxy.post(ask("private", { store: false }));
  const [refused, failed, deleted] = [await proxy.post(), await unstored(), await unstored()];
  await expect.poll(async () => (await apiOf(proxy, "runs")).counts.failed).toBe(3);
  await proxy.delete(deleted.id);
  expect(await store.client.keys(`*${deleted.id}`)).toEqual([]);
  for (const key of await store.client.keys("*:run:*")) await store.client.pexpire(key, 0);
  for (const key of await store.client.keys("*:report:*"))
    expect(await store.client.pttl(key)).toBeGreaterThan(600_000);

  const page = await visit(`${proxy.admin}/#${refused.id}`);
  await sees(page, "#verdict", "Refused before any work: 404");
  await sees(page, "#tally", "2 runs");
  await page.locator(`#runs a[href="#${failed.id}"]`).click();
  await sees(page, "#verdict", "tool_broke");
  await sees(page, "#detail", "has been erased");
  expect(await page.locator(".bar.work").count()).toBe(1);
  expect((await proxy.retrieve(failed.id)).status).toBe(404);
});

test("the time that Retry-After asks for is a wait, and no work", async () => {
  const upstream = await scripted(FIRST_LEG, status(429, {}, { "retry-after": "1" }), LAST_LEG);
  const proxy = await gateway(upstream, ADMIN);
  const { id } = await proxy.post();
  const { spans } = await apiOf(proxy, `runs/${id}`);
  const wait = spans.find(({ why }) => why === "429");
  expect([wait.is, wait.to - wait.from >= 1000]).toEqual(["wait", true]);
  const page = await visit(`${proxy.admin}/#${id}`);
  await sees(page, "#story", "Waiting to send again (429)");
  expect(await page.locator(".pauses [title*='429']").count()).toBe(1);
});
