import { describe, expect, test } from "vitest";
import { ask, saidIn } from "../support/client.ts";
import { ended, fleet } from "../support/fleet.ts";
import { at, gate } from "../support/stage.ts";

const KEY = { "idempotency-key": "key-1" };
const RETRY = { "x-stainless-retry-count": "1" };

describe("an Idempotency-Key", () => {
  test("makes racing and later POSTs on any replica one run, each from its first event", async () => {
    const { upstream, a, b } = await fleet();
    const answers = await Promise.all([a, b, a, b].map((replica) => replica.post(ask(), KEY)));
    answers.push(await b.post(ask(), KEY));
    expect(new Set(answers.map(({ id, events }) => JSON.stringify([id, events]))).size).toBe(1);
    expect([saidIn(answers[0].items), upstream.stepsRun()]).toEqual([upstream.whole(), [1, 2, 3, 4, 5, 6]]);
  });

  test("is refused with another body, and means nothing to another caller", async () => {
    const { a, b } = await fleet();
    const first = await a.as("ada.1").post(ask(), KEY);
    const reused = await b.as("ada.2").post(ask("other"), KEY);
    expect([reused.status, reused.json.error.code]).toEqual([422, "idempotency_key_reused"]);
    expect((await b.as("bob").post(ask(), KEY)).id).not.toBe(first.id);
  });

  test("does not tie a retry to the upstream's refusal", async () => {
    const { upstream, a, b } = await fleet({
      onInvocation: ({ response }, count) => void (count === 1 && response.writeHead(429).end()),
    });
    expect((await a.post(ask(), KEY)).status).toBe(429);
    expect(saidIn((await b.post(ask(), KEY)).items)).toEqual(upstream.whole());
  });
});

describe("an identical POST without a key", () => {
  async function leftRun(request = ask()) {
    const set = await fleet({ env: { THROUGHLINE_COMMIT_AFTER: "50ms" } });
    const hold = set.upstream.hold(at.toolResult(1));
    const first = await set.a.start(request);
    await hold.reached;
    first.leave();
    const [key] = await set.store.client.keys("*:run:*");
    await expect.poll(() => set.store.client.hget(key, "delivery")).toContain("lost");
    return { ...set, hold, first };
  }

  test("is a new run while the first still has its reader, even if it is a retry", async () => {
    const { upstream, a, b } = await fleet();
    upstream.hold(at.toolResult(1));
    const first = await (await a.start()).until("function_call");
    const others = [await b.post(), await b.post(ask(), RETRY), await a.post(ask(), RETRY)];
    expect(new Set([first, ...others].map(({ id }) => id)).size).toBe(4);
  });

  test("is a new run after Stop, so that Regenerate gives a fresh answer", async () => {
    const { b, first } = await leftRun();
    expect((await b.post()).id).not.toBe(first.id);
  });

  test("joins a run that lost its reader if it is an SDK's retry, and only one of two retries does", async () => {
    const request = ask("Q3?", { stream: false });
    const { upstream, a, b, first, hold } = await leftRun(request);
    const retries = await Promise.all([a, b].map((replica) => replica.start(request, RETRY)));
    hold.release();
    const joined = retries.filter(({ id }) => id === first.id);
    expect(joined).toHaveLength(1);
    expect(saidIn((await joined[0].ended).json.output)).toEqual(upstream.whole());
  });

  test("joins neither a cancelled run nor another caller's", async () => {
    const { b, first } = await leftRun();
    expect((await b.as("bob").post(ask(), RETRY)).id).not.toBe(first.id);
    await b.cancel(first.id);
    expect((await b.post(ask(), RETRY)).id).not.toBe(first.id);
  });

  test("joins a background run whose reply was lost", async () => {
    const { upstream, a, b } = await fleet();
    const request = ask("Q3?", { background: true, stream: false });
    const [lost, retried] = [await a.post(request), await b.post(request, RETRY)];
    expect([retried.json.id, (await a.post(request, RETRY)).id]).toEqual([lost.id, lost.id]);
    await ended(b, lost.id);
    expect(upstream.stepsRun()).toHaveLength(6);
  });
});

test("a refusal reaches every request that has joined the run", async () => {
  const refusing = gate();
  const { a, b } = await fleet({
    onInvocation: async ({ response }) => void response.writeHead(await refusing.opened).end(),
  });
  const answers = [a, b].map((replica) => replica.post(ask(), KEY));
  await expect.poll(() => [a, b].map(({ runtimes }) => runtimes[1].readers.size)).toEqual([1, 1]);
  refusing.open(429);
  expect((await Promise.all(answers)).map(({ status }) => status)).toEqual([429, 429]);
});

test("Stop and Regenerate gives a fresh answer after a failover too", async () => {
  const { upstream, store, a, b } = await fleet({ processes: true });
  upstream.hold(at.toolResult(1), 2);
  const first = await (await a.start()).until("function_call");
  await a.kill();
  (await b.startResume(first.id, first.cursor)).leave();
  const [key] = await store.client.keys("*:run:*");
  await expect.poll(() => store.client.hget(key, "delivery")).toContain("client");
  expect((await b.start()).id).not.toBe(first.id);
});
