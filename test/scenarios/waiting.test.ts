/** A client that does not stream, and whose answer takes longer than a status may be held back. */
import { expect, test } from "vitest";
import { nextHop, patienceOf, waitIn } from "../../src/core/run/waiting.ts";
import { ask, INVOCATIONS, open, saidIn } from "../support/client.ts";
import { balancer } from "../support/edge.ts";
import { fleet } from "../support/fleet.ts";
import { at, openaiOf, stage } from "../support/stage.ts";

const SOON = { THROUGHLINE_COMMIT_AFTER: "50ms", THROUGHLINE_HEARTBEAT: "50ms" };
const SDK = { "user-agent": "OpenAI/Python 2.29.0" };
const PLAIN = ask("Q3?", { stream: false });
const ASKING = { model: "agent", input: "Q3?" };

test("the openai client survives kill -9 after the commit time", async () => {
  const { upstream, a, b } = await fleet({ processes: true, env: { THROUGHLINE_COMMIT_AFTER: "700ms" } });
  const hold = upstream.hold(at.delta(3));
  const reachable = [a];
  const network = await balancer(reachable);
  const answer = openaiOf(network, { maxRetries: 2 }).responses.create(ASKING);
  await hold.reached;
  await expect.poll(() => network.carried).toBeGreaterThan(0);
  reachable[0] = b;
  await a.kill();
  expect(saidIn((await answer).output)).toEqual(upstream.whole());
  expect(upstream.requests.filter(({ history }) => history.length === 1)).toHaveLength(1);
});

test("a hop keeps the query, works on any replica and for its caller alone, and the last commits", async () => {
  const { upstream, a, b } = await fleet({ env: SOON });
  const hold = upstream.hold(at.delta(1));
  let answer = await a
    .as("ada")
    .start(PLAIN, SDK)
    .then(({ ended }) => ended);
  expect((await b.as("eve").call("GET", INVOCATIONS + answer.headers.location, undefined, SDK)).status).toBe(
    404,
  );
  let hops = 0;
  for (let query = `?a=%20&${answer.headers.location.slice(1)}`; answer.status === 303; hops++) {
    answer = await open([a, b][hops % 2].url, "GET", INVOCATIONS + query, undefined, {
      ...SDK,
      authorization: "Bearer ada",
    });
    query = answer.headers.location ?? query;
    expect(query).toMatch(/^\?a=%20&throughline-wait=[^&]+$/);
  }
  hold.release();
  expect([hops, saidIn((await answer.ended).json.output)]).toEqual([19, upstream.whole()]);
});

test("an SDK whose HTTP client follows no redirects retries once, and is then served as any other", async () => {
  const { upstream, a } = await fleet({ size: 1, env: SOON });
  const hold = upstream.hold(at.delta(1));
  const statuses = [];
  const watching = async (url, init) => {
    const response = await fetch(url, { ...init, redirect: "manual" });
    if (statuses.push(response.status) === 2) hold.release();
    return response;
  };
  const { output } = await openaiOf(a, { maxRetries: 1, fetch: watching }).responses.create(ASKING);
  expect([statuses, saidIn(output)]).toEqual([[303, 200], upstream.whole()]);
  expect(upstream.requests.filter(({ history }) => history.length === 1)).toHaveLength(1);
});

test("other clients, streams, a gateway without Redis and one that is told not to, send 200 as ever", async () => {
  const { upstream, a, add } = await fleet({ size: 1, env: SOON });
  const alone = await stage({}, SOON);
  for (const one of [upstream, alone.upstream]) one.hold(at.delta(1), 10);
  const answers = await Promise.all([
    a.start(PLAIN, { "user-agent": "curl/8.5.0" }),
    a.start(ask(), SDK),
    alone.proxy.start(PLAIN, SDK),
    (await add({ THROUGHLINE_REDIRECTS: "false" })).start(PLAIN, SDK),
  ]);
  expect(answers.map(({ status }) => status)).toEqual([200, 200, 200, 200]);
});

test("a replica that drains alone keeps its client, which a hop would have nowhere to take", async () => {
  const { upstream, a } = await fleet({
    size: 1,
    env: { THROUGHLINE_COMMIT_AFTER: "2s", THROUGHLINE_DRAIN: "60s" },
  });
  const hold = upstream.hold(at.delta(1));
  const starting = a.start(PLAIN, SDK);
  await hold.reached;
  a.stop();
  const answer = await starting;
  hold.release();
  expect(saidIn((await answer.ended).json.output)).toEqual(upstream.whole());
});

test.each([
  ["OpenAI/JS 6.49.0", undefined, 10],
  ["AzureOpenAI/JS 6.49.0", "120", 1],
  ["OpenAI/JS 6.49.0", "60", 0],
  ["AsyncOpenAI/Python 2.29.0", undefined, 19],
  ["OpenAI/Go 3.0.0", undefined, 0],
  ["Anthropic/JS 1.25.0", undefined, 0],
])("%s with a time-out of %s s is sent on %i times", (agent, timeout, expected) => {
  let wait = { run: "resp_1", hops: 0, waited: 0 };
  for (let query = ""; query !== undefined; wait = waitIn(query ?? "") ?? wait) {
    query = nextHop(query, { ...wait, waited: wait.waited + 50_000 }, 50_000, patienceOf(agent, timeout));
  }
  expect(wait.hops).toBe(expected);
});
