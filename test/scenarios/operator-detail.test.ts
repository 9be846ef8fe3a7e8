/** One run on the operator page: how it ended for its client, where its time went, and what to do about it. */
import { expect, test } from "vitest";
import { wire } from "../support/background.ts";
import { TEXT_ONLY } from "../support/chat.ts";
import {
  asking,
  calling,
  leg,
  opening,
  resetAfter,
  saying,
  silentAfter,
  start,
  text,
  thinking,
} from "../support/claude.ts";
import { ask, open } from "../support/client.ts";
import { fleet, logged, onRedis, PATIENT, portOf, redis, redisBehind, relay } from "../support/fleet.ts";
import { ADMIN, apiOf, browsing, sees } from "../support/operator.ts";
import {
  at,
  cutAfter,
  DONE,
  done,
  FIRST_LEG,
  gate,
  gateway,
  LAST_LEG,
  scripted,
  sse,
  status,
  streaming,
} from "../support/stage.ts";

const visit = browsing();

const CLAUDE = ["POST", "/v1/messages", asking("Q", { stream: true })];
const CHAT = ["POST", "/v1/chat/completions", TEXT_ONLY];
const OPENAI = ["POST", "/openai/v1/responses", ask("Q", { model: "gpt" })];
const AGENT = ["POST", "/v1/responses", ask("Q", { model: "agent" })];

const chunk = (delta, finish_reason = null) => ({ id: "c", choices: [{ index: 0, delta, finish_reason }] });
const BEGUN = wire.numbered(wire.lifecycle([wire.message("m", "Hi")], { background: true }));

/** A gateway for all four protocols. `next` sets the upstream's replies to the requests that follow. */
async function everyProtocol(env = {}) {
  let replies = [];
  const upstream = await scripted((response) => {
    const reply = replies.length > 1 ? replies.shift() : replies[0];
    return Array.isArray(reply) ? streaming(response).end(sse(...reply)) : reply(response);
  });
  const named = { THROUGHLINE_UPSTREAM_OPENAI_URL: upstream.url, THROUGHLINE_UPSTREAM_OPENAI_KIND: "openai" };
  const add = () => gateway(upstream, { ...ADMIN, ...named, ...env });
  const next = (...given) => {
    replies = given;
  };
  return { upstream, proxy: await add(), add, next };
}

/** Opens a run afresh, without waiting for the page's next poll. */
async function show(page, id) {
  await page.evaluate((hash) => location.assign(hash), `#${id}`);
  await sees(page, "#detail-id", id);
}

const outcomeOf = (proxy, id) => expect.poll(async () => (await apiOf(proxy, `runs/${id}`)).outcome);

test("it says how each run ended for its client, also once only the run's report is left", async () => {
  const store = await redis();
  const { proxy, next } = await everyProtocol({
    ...onRedis(store, PATIENT),
    THROUGHLINE_MAX_PAUSES: "1",
    THROUGHLINE_FALLBACKS: "big=small",
    THROUGHLINE_RETRY_FOR: "400ms",
  });
  const runs = [];
  const expecting = async (id, outcome, badge, ...texts) => {
    await outcomeOf(proxy, id).toBe(outcome);
    runs.push({ id, badge, texts });
  };
  const play = async (request, replies, ...expected) => {
    next(...replies);
    await expecting((await proxy.call(...request)).id, ...expected);
  };
  const pause = leg("pause_turn", [saying("One.")]);
  const approval = { type: "mcp_approval_request", id: "a", name: "drop", arguments: "{}" };
  const callChunk = chunk({ tool_calls: [{ index: 0, id: "c", function: { name: "f", arguments: "{}" } }] });
  const said = "The lake is large and it is deep.";

  await play(
    AGENT,
    [FIRST_LEG, [done(approval), DONE]],
    "awaits_approval",
    "awaits approval",
    "client's approval",
    "Follow-up to a checkpoint",
  );
  await play(
    CHAT,
    [[callChunk, chunk({}, "tool_calls"), DONE]],
    "awaits_tool",
    "awaits tool",
    "to run a tool",
  );
  await play(OPENAI, [wire.numbered(wire.lifecycle([wire.call("c")]))], "awaits_tool", "awaits tool");
  await play(
    CLAUDE,
    [resetAfter(start(), ...opening(calling("c"))), leg("tool_use", [calling("c")])],
    "awaits_tool",
    "awaits tool",
    "Hold: its unseen events were dropped",
    "Mend: the same request again",
    "as every run of this protocol is",
  );
  await play(
    CLAUDE,
    [resetAfter(start(), ...text(said)), leg("end_turn", [saying(`${said} Yes.`)])],
    "answered",
    "completed",
    "Answered in full",
    "Seam: asked for the rest",
  );
  await play(
    ["POST", CHAT[1], { ...TEXT_ONLY, model: "big" }],
    [status(400, { error: { message: "maximum context length" } }), [chunk({ content: "Hi" }, "stop"), DONE]],
    "answered",
    "completed",
    "Turned to the fallback model",
    "Fallback: asked small",
  );
  await play(
    CLAUDE,
    [pause],
    "paused",
    "paused",
    "reached THROUGHLINE_MAX_PAUSES",
    "Follow-up to a pause",
    "Paused by the upstream",
  );
  await play(
    CLAUDE,
    [pause, status(400, {})],
    "paused",
    "paused",
    "follow-up to a pause failed (status 400)",
  );
  await play(
    CLAUDE,
    [resetAfter(start(), ...opening(thinking("Hm").slice(0, 2)))],
    "broken",
    "failed",
    "as a broken connection",
    "THROUGHLINE_HOLD",
  );
  await play(
    OPENAI,
    [cutAfter(...BEGUN.slice(0, 5)), status(404, {})],
    "broken",
    "failed",
    "has lost the response",
    "Re-attach failed (404)",
  );

  // A client with a key may come back, so its run goes on without it.
  const mayEnd = gate();
  next((response) => {
    streaming(response).write(sse(chunk({ content: "Hi" })));
    mayEnd.opened.then(() => response.end(sse(chunk({}, "stop"), DONE)));
  });
  const leaving = await open(proxy.url, ...CHAT, { "idempotency-key": "k" });
  (await leaving.until("Hi")).leave();
  const [key] = await store.client.keys(`*:run:${leaving.id}`);
  await expect.poll(() => store.client.hget(key, "delivery")).toContain("lost");
  mayEnd.open();
  await expecting(leaving.id, "undelivered", "undelivered", "Never delivered", "closed the connection");

  // A client that closes as soon as it has the last event has had its answer.
  next((response) => streaming(response).write(sse(chunk({ content: "Hi" }, "stop"), DONE)));
  const hasty = await open(proxy.url, ...CHAT);
  (await hasty.until(DONE)).leave();
  await expecting(hasty.id, "answered", "completed");

  for (const report of await store.client.keys("*:report:*"))
    await store.client.del(report.replace(":report:", ":run:"));
  const page = await visit(proxy.admin);
  for (const { id, badge, texts } of runs) {
    await show(page, id);
    expect(await page.locator("#detail-title .badge").textContent()).toBe(badge);
    expect(await page.locator(`#runs a[href="#${id}"] .badge`).textContent()).toBe(badge);
    const shown = await page.locator("#detail").innerText();
    for (const words of texts) expect(shown).toContain(words);
    if (/Protocol\s+messages/.test(shown)) expect(shown).not.toMatch(/checkpoint|store: false/i);
  }
});

test("a stream that a drain cuts is blamed on the shutdown", async () => {
  const { proxy, add, next } = await everyProtocol({
    ...onRedis(await redis(), PATIENT),
    THROUGHLINE_ABANDON_AFTER: "100ms",
  });
  const other = await add();
  next(silentAfter(start(), ...opening(thinking("Hm").slice(0, 2))));
  const cut = await open(proxy.url, ...CLAUDE);
  await cut.until("Hm");
  await proxy.stop();
  await outcomeOf(other, cut.id).toBeDefined();
  const page = await visit(`${other.admin}/#${cut.id}`);
  await sees(page, "#verdict", /(shutdown|shut down) cut the .*THROUGHLINE_DRAIN/);
});

/** Forwards to the upstream, and notes when each request passed. */
async function tapped(upstream) {
  const requestedAt = [];
  const network = await relay(
    () => [portOf(upstream)],
    (bytes, direction) =>
      void (direction === "up" && /^(POST|GET) (?!.*scim)/.test(bytes) && requestedAt.push(Date.now())),
  );
  return { ...network, requestedAt };
}

const holds = ({ from, to }, time) => from <= time && time <= to;

test.each(["comes back", "has lost the run"])(
  "a wait for a Redis that %s is no work of the upstream's",
  async (fate) => {
    const [firstLeg, store] = [gate(), await redis()];
    const upstream = await scripted(firstLeg.open, LAST_LEG);
    const tap = await tapped(upstream);
    let isAway = false;
    const link = await redisBehind(store, (_, __, socket) => !isAway || !socket.destroy());
    const proxy = await gateway(tap, onRedis(link, { ...ADMIN, ...PATIENT }));
    const starting = proxy.start();
    const response = streaming(await firstLeg.opened);
    response.write(sse(FIRST_LEG[0]));
    const answer = await (await starting).until("one");
    const page = await visit(`${proxy.admin}/#${answer.id}`);

    isAway = true;
    link.cut();
    response.end(sse(...FIRST_LEG.slice(1)));
    await sees(page, "#story", /Waiting for the store: .* so far/);
    expect(await page.locator(".bar.work").count()).toBe(1);
    if (fate === "has lost the run") await store.client.del(await store.client.keys("*:run:*"));
    const backAt = Date.now();
    isAway = false;
    await answer.ended;

    await sees(page, "#story", "Ended: completed");
    await sees(page, "#story", /Waiting for the store: [\d.]+ m?s(?! so far)/);
    const { spans } = await apiOf(proxy, `runs/${answer.id}`);
    const work = spans.filter(({ is }) => is === "work");
    expect(tap.requestedAt.map((time) => work.findLastIndex((span) => holds(span, time)))).toEqual([0, 1]);
    expect(work[1].from).toBeGreaterThanOrEqual(backAt);
    expect(spans.find((span) => holds(span, backAt))).toMatchObject({ is: "wait", why: "store" });
  },
);

test("a re-attach that is refused leaves the streaming before it as the upstream's work", async () => {
  const created = gate();
  const upstream = await scripted(created.open, status(200, BEGUN.at(-1).response));
  const tap = await tapped(upstream);
  const proxy = await gateway(tap, { ...ADMIN, UPSTREAM_KIND: "openai" });
  const starting = open(proxy.url, "POST", "/v1/responses", OPENAI[2]);
  streaming(await created.opened).write(sse(...BEGUN.slice(0, 5)));
  const answer = await (await starting).until("Hi");
  const page = await visit(`${proxy.admin}/#${answer.id}`);

  const cutAt = Date.now();
  tap.server.close();
  tap.cut();
  await expect
    .poll(async () => (await apiOf(proxy, `runs/${answer.id}`)).marks)
    .toContainEqual(expect.objectContaining({ detail: "unsent" }));
  tap.server.listen(tap.port, "127.0.0.1");
  await answer.ended;

  await sees(page, "#story", "Re-attach failed (unsent)");
  const { spans, status: ending } = await apiOf(proxy, `runs/${answer.id}`);
  const work = spans.filter(({ is }) => is === "work");
  expect([ending, holds(work[0], tap.requestedAt[0]), holds(work[0], cutAt)]).toEqual([
    "completed",
    true,
    true,
  ]);
  expect(tap.requestedAt.filter((time) => !work.some((span) => holds(span, time)))).toEqual([]);
  expect(spans.find(({ why }) => why === "unsent").from).toBeGreaterThanOrEqual(cutAt);
});

test("a queued or steered turn and the other turn link to each other", async () => {
  const { upstream, a, b } = await fleet({ steps: 1, env: ADMIN });
  const page = await visit(b.admin);
  for (const [policy, forward, back] of [
    ["queue", "Kept waiting", "Queued behind"],
    ["steer", "Steered by", "Steered turn"],
  ]) {
    const turn = (replica) =>
      replica.post(ask("Q", { conversation: policy, background: true, stream: false }), {
        "x-throughline-steering": policy,
      });
    const held = upstream.hold(at.toolResult(1));
    const first = await turn(a);
    await held.reached;
    const second = await turn(b);
    if (policy === "steer") await logged(a, "steer");
    await show(page, second.id);
    await page.locator("#turns li").filter({ hasText: back }).getByRole("link").click();
    await sees(page, "#detail-id", first.id);
    await sees(page, "#turns", forward);

    held.release();
    await outcomeOf(b, second.id).toBeDefined();
    await sees(page, "#story", "Ended");
    await page.locator("#turns li").filter({ hasText: forward }).getByRole("link").click();
    await sees(page, "#detail-id", second.id);
  }
});
