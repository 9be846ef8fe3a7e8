/** A model's stream that nobody can come back to stays out of Redis, and operators still see it. */
import { once } from "node:events";
import { request } from "node:http";
import { expect, onTestFinished, test, vi } from "vitest";
import { GatewayError } from "../../src/core/errors.ts";
import { background } from "../support/background.ts";
import { chatSimulator, TEXT_ONLY } from "../support/chat.ts";
import { asking, claude, eventsThrough, KIND, MAY_PAUSE } from "../support/claude.ts";
import { clientOf, open } from "../support/client.ts";
import { onRedis, PATIENT, redis, replicaProcess } from "../support/fleet.ts";
import { ADMIN, apiOf } from "../support/operator.ts";
import { cutAfter, gate, gateway, scripted, sse, streaming } from "../support/stage.ts";
import { STATELESS } from "../support/stateless.ts";

const ADA = { authorization: "Bearer ada", "anthropic-version": "2023-06-01" };
const STREAM = asking("Q", { stream: true });

const storedRuns = ({ client }) => client.keys("*:run:*");
const detailAt = (replica, { id }) => apiOf(replica, `runs/${id}`);
async function heldUntil(until) {
  const holdAfter = await eventsThrough("text_delta", 0);
  return claude({ fault: (_, index) => (index === 0 ? { holdAfter, until } : undefined) });
}

const startOn = async (replica) =>
  (await open(replica.url, "POST", "/v1/messages", STREAM, ADA)).until("text_delta");

async function twoReplicas(upstream, env = KIND) {
  const store = await redis();
  const add = () => gateway(upstream, onRedis(store, { ...PATIENT, ...ADMIN, ...env }));
  return { store, a: await add(), b: await add() };
}

test.each([
  ["Messages", claude, "anthropic", "/v1/messages", STREAM],
  ["Chat Completions", chatSimulator, "vllm", "/v1/chat/completions", TEXT_ONLY],
  ["stateless Responses", background, "openai", "/v1/responses", STATELESS],
])("a stream of %s leaves only its report, unless it has a key", async (_, start, kind, path, body) => {
  const { store, a, b } = await twoReplicas(await start(), { UPSTREAM_KIND: kind });
  const answer = await a.call("POST", path, body, ADA);
  await expect.poll(() => detailAt(b, answer)).toMatchObject({ status: "completed", source: "report" });
  expect([answer.whole, await storedRuns(store)]).toEqual([true, []]);
  expect((await apiOf(b, "runs")).runs.map(({ id }) => id)).toEqual([answer.id]);

  const keyed = await a.call("POST", path, body, { ...ADA, "idempotency-key": "k" });
  expect(await storedRuns(store)).toEqual([expect.stringContaining(keyed.id)]);
});

test("a stream of Claude's with server tools is stored, since it may pause", async () => {
  const { store, a } = await twoReplicas(await claude());
  const { id } = await a.call("POST", "/v1/messages", { ...MAY_PAUSE, stream: true }, ADA);
  expect(await storedRuns(store)).toEqual([expect.stringContaining(id)]);
});

test("another replica lists it while it runs, and an operator can cancel it there", async () => {
  const { a, b } = await twoReplicas(await heldUntil(gate().opened));
  const answer = await startOn(a);
  await expect.poll(async () => (await apiOf(b, "runs?status=live")).runs).toMatchObject([{ id: answer.id }]);
  const cancel = () => clientOf(b.admin).call("POST", `/api/runs/${answer.id}/cancel`, {});
  expect((await cancel()).json).toEqual({ id: answer.id, status: "cancelled" });
  expect((await answer.ended).text).not.toContain("message_stop");
  expect((await cancel()).json.error.code).toBe("run_already_ended");
  await expect.poll(async () => (await apiOf(b, "runs")).counts).toMatchObject({ live: 0, cancelled: 1 });
});

test("if its replica dies, it is listed as lost, and the upstream is not asked again", async () => {
  const [upstream, store] = await Promise.all([heldUntil(gate().opened), redis()]);
  const [a, b] = await Promise.all([
    replicaProcess(upstream, store, KIND),
    gateway(upstream, onRedis(store, { ...ADMIN, ...KIND })),
  ]);
  const answer = await startOn(a);
  await expect.poll(async () => (await apiOf(b, "runs")).counts.live).toBe(1);
  await a.kill();
  await expect.poll(() => detailAt(b, answer)).toMatchObject({ status: "failed", reason: "run_log_lost" });
  await expect.poll(async () => (await apiOf(b, "runs")).counts).toMatchObject({ live: 0, failed: 1 });
  expect([(await answer.ended).whole, upstream.requests.length]).toEqual([false, 1]);
});

test.each([
  ["finishes on a replica that drains", "60s", true],
  ["breaks visibly at the end of the drain", "0s", false],
])("it %s", async (_, drain, isWhole) => {
  const { open: release, opened } = gate();
  const { a, b } = await twoReplicas(await heldUntil(opened), { ...KIND, THROUGHLINE_DRAIN: drain });
  const answer = await startOn(a);
  const stopped = a.stop();
  if (isWhole) release();
  await Promise.all([stopped, answer.ended]);
  expect([answer.whole, answer.text.includes("message_stop")]).toEqual([isWhole, isWhole]);
  expect(await detailAt(b, answer)).toMatchObject({ status: isWhole ? "completed" : "failed" });
});

test("a client that stops reading slows the upstream, and then gets the whole answer", async () => {
  const chunk = (delta, finish_reason = null) => ({ id: "c", choices: [{ index: 0, delta, finish_reason }] });
  const [piece, count] = [sse(chunk({ content: "x".repeat(16_000) })), 3000];
  const blocked = gate();
  let sent = 0;
  const upstream = await scripted(async (response) => {
    streaming(response).write(sse(chunk({ role: "assistant" })));
    for (; sent < count; sent++) {
      if (response.write(piece)) continue;
      // Nothing tells a writer that its reader has stopped, but that it gets no further.
      const timer = setTimeout(blocked.open, 500);
      await once(response, "drain");
      clearTimeout(timer);
    }
    response.end(sse(chunk({}, "stop"), "[DONE]"));
    blocked.open();
  });
  const proxy = await gateway(upstream, { UPSTREAM_KIND: "vllm" });
  const asked = request(`${proxy.url}/v1/chat/completions`, { method: "POST", headers: ADA });
  onTestFinished(() => void asked.destroy());
  const [response] = await once(asked.end(JSON.stringify(TEXT_ONLY)), "response");
  await blocked.opened;
  expect(sent).toBeLessThan(count);
  const text = Buffer.concat(await response.toArray()).toString();
  expect([text.split(piece).length - 1, text.endsWith("data: [DONE]\n\n")]).toEqual([count, true]);
});

const CHAT = ["POST", "/v1/chat/completions"];
const VLLM = { UPSTREAM_KIND: "vllm" };
const saying = (content) => ({ id: "c", choices: [{ index: 0, delta: { content }, finish_reason: null }] });
const STOPPED = [{ id: "c", choices: [{ index: 0, delta: {}, finish_reason: "stop" }] }, "[DONE]"];

test("a client that is still reading when its run ends asks the store for nothing", async () => {
  const answer = sse(saying("x".repeat(16_000))).repeat(400) + sse(...STOPPED);
  const { a } = await twoReplicas(await scripted((response) => streaming(response).end(answer)), VLLM);
  const { drivers, replica } = a.runtimes[1];
  const inspect = vi.spyOn(replica.store.runs, "inspect");
  const asked = request(a.url + CHAT[1], { method: "POST", headers: ADA });
  const [response] = await once(asked.end(JSON.stringify(TEXT_ONLY)), "response");
  // Reads no more than it takes for the run to end, since sockets hold more on some systems than on others.
  const parts = [];
  await expect.poll(() => parts.push(response.read() ?? Buffer.alloc(0)) && drivers.size).toBe(0);
  expect(Buffer.concat([...parts, ...(await response.toArray())]).toString() === answer).toBe(true);
  expect(inspect).not.toHaveBeenCalled();
});

test("a run that ends in an outage longer than the store's patience does not stay listed as live", async () => {
  const end = gate();
  const env = { ...KIND, THROUGHLINE_STORE_PATIENCE: "1ms" };
  const { a, b } = await twoReplicas(await heldUntil(end.opened), env);
  const answer = await startOn(a);
  await expect.poll(async () => (await apiOf(b, "runs")).counts.live).toBe(1);
  const put = vi.spyOn(a.runtimes[1].replica.store.runs, "putReport");
  const away = new GatewayError({ code: "store_unavailable", message: "Away." });
  for (let tries = 0; tries < 6; tries++) put.mockRejectedValueOnce(away);
  end.open();
  await answer.ended;
  await expect.poll(() => detailAt(b, answer)).toMatchObject({ status: "completed" });
});

test("a chat request whose tools are no list is mended", async () => {
  const upstream = await scripted(cutAfter(saying("")), [saying("Hi"), ...STOPPED]);
  const answer = await (await gateway(upstream, VLLM)).call(...CHAT, { ...TEXT_ONLY, tools: {} }, ADA);
  expect([answer.whole, upstream.requests.length]).toEqual([true, 2]);
});
