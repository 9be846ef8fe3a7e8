/** Who a caller is, as tokens come and go. */
import { createServer } from "node:http";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { ask, clientOf, saidIn } from "../support/client.ts";
import { ended, fleet, onRedis, PATIENT, portOf, redis, relay } from "../support/fleet.ts";
import { at, gateway, LAST_LEG, listen, simulator, sse, stage, streaming } from "../support/stage.ts";

const BACKGROUND = ask("Q3?", { background: true, stream: false });
const RETRY = { "x-stainless-retry-count": "1" };

/** Moves this process's clock on, and with it the simulator's. */
function skip(time) {
  vi.useFakeTimers({ toFake: ["Date"], now: Date.now() + time, shouldAdvanceTime: true });
  onTestFinished(() => vi.useRealTimers());
}

/** Replicas in front of a workspace whose identity service can be taken away. */
async function withIdentity(up) {
  const [upstream, store] = [await simulator({ steps: 1 }), await redis()];
  const identity = { up };
  const front = await relay(
    () => [portOf(upstream)],
    (chunk, _, socket) => identity.up || !(chunk.includes("/scim/") && socket.destroy()),
  );
  return { upstream, identity, add: () => gateway(front, onRedis(store, PATIENT)) };
}

test.each(["api-key", "x-api-key"])("each %s is a caller, and goes upstream", async (name) => {
  const { upstream, proxy } = await stage({ steps: 3 }, { THROUGHLINE_STEERING: "queue" });
  const [one, two] = ["one", "two"].map((key) =>
    clientOf(proxy.url, { [name]: key, "idempotency-key": "k" }),
  );
  const request = ask("Q3?", { conversation: "c" });
  const first = await one.post(request);
  await one.call("GET", "/api/2.0/serving-endpoints/agent");
  expect(upstream.requests.map(({ headers }) => headers[name])).toEqual(["one", "one"]);
  const statuses = await Promise.all(
    [one, two, proxy].map(async (client) => (await client.retrieve(first.id)).status),
  );
  expect([statuses, (await two.post(request)).id === first.id, upstream.requests[2].history.length]).toEqual([
    [200, 404, 404],
    false,
    1,
  ]);
});

describe("a retry without a key", () => {
  const ADA = {
    authorization: "Bearer shared",
    cookie: "session=ada; lb=1",
    "x-forwarded-email": "ada@example.com",
  };

  async function lostReply(env) {
    const { proxy } = await stage({ steps: 1 }, env);
    const { id } = await proxy.post(BACKGROUND, ADA);
    const joins = async (changes) =>
      (await proxy.post(BACKGROUND, { ...ADA, ...RETRY, ...changes })).id === id;
    return { proxy, joins };
  }

  test.each([
    ["cookie:session", { cookie: "session=bob; lb=1" }],
    ["cookie:", { cookie: "session=ada; lb=1; bob" }],
    ["cookie:", { cookie: "session=ada; lb=1; bob==" }],
    ["x-forwarded-email", { "x-forwarded-email": "bob@example.com" }],
    ["x-tenant", { "x-tenant": "bob" }],
  ])("that differs in %s is a run of its own, and the log names that alone", async (name, changes) => {
    const { proxy, joins } = await lostReply();
    expect([await joins(changes), proxy.logs.flatMap((line) => line.differs ?? [])]).toEqual([false, [name]]);
    expect(JSON.stringify(proxy.logs)).not.toMatch(/bob/);
  });

  test("joins if it differs only in what changes with each attempt", async () => {
    const changes = {
      cookie: "lb=1;session=ada",
      traceparent: "00-1-2-01",
      "x-request-id": "2",
      "x-forwarded-for": "::1",
    };
    expect(await (await lostReply()).joins(changes)).toBe(true);
  });

  test("joins if it differs in a header or cookie that a setting names", async () => {
    const { joins } = await lostReply({ THROUGHLINE_RETRY_IGNORES: " LB, X-Attempt" });
    expect(await joins({ cookie: "session=ada; lb=2", "x-attempt": "2" })).toBe(true);
    expect(await joins({ cookie: "session=bob; lb=2" })).toBe(false);
  });

  test("of another person does not get the run of one whose replica died", async () => {
    const { upstream, a, b } = await fleet({ processes: true });
    upstream.hold(at.toolResult(1));
    const first = await (await a.start(ask(), ADA)).until("function_call");
    await a.kill();
    expect((await b.post(ask(), { ...ADA, cookie: "session=bob" })).id).not.toBe(first.id);
    expect((await b.post(ask(), ADA)).id).toBe(first.id);
  });

  test.each(["retrieve", "resume"])("is a new run once the background run has had a %s", async (poll) => {
    const { a, b } = await fleet({ steps: 1, toolMs: 500 });
    const { id } = await a.post(BACKGROUND);
    await b[poll](id);
    expect((await a.post(BACKGROUND, RETRY)).id).not.toBe(id);
  });
});

test("a revoked token gets 401 once its identity is no longer remembered, and a fresh one reaches its runs", async () => {
  const { a, add } = await fleet({ size: 1, steps: 1 });
  const token = `ada.expires${Date.now() + 60_000}`;
  const [{ id }, scoped] = [await a.as(token).post(), await a.as("scoped.1").post()];
  skip(60_000);
  const b = await add();
  const revoked = b.as(token);
  const next = (id) => revoked.post(ask("Q4?", { previous_response_id: id }));
  for (const act of [revoked.retrieve, revoked.resume, revoked.cancel, revoked.delete, next]) {
    const { status, json } = await act(id);
    expect([status, json.error.code]).toEqual([401, "credential_refused"]);
  }
  const reached = [
    await a.as(token).retrieve(id),
    await b.as("ada.2").retrieve(id),
    await b.as("scoped.1").retrieve(scoped.id),
  ];
  expect(reached.map(({ status }) => status)).toEqual([200, 200, 200]);
});

test("while the workspace cannot be asked, a token reaches its live run and must wait for an old one", async () => {
  const { upstream, identity, add } = await withIdentity(true);
  const a = (await add()).as("ada");
  const old = await a.post();
  upstream.hold(at.toolResult(1));
  const live = await a.start();
  identity.up = false;
  skip(400_000);
  const b = (await add()).as("ada");
  expect([(await b.retrieve(live.id)).status, (await b.retrieve(old.id)).status]).toEqual([200, 503]);
});

test.each([
  ["made it", ["ada.long", "ada.short"]],
  ["came between two others", ["ada.short1", "ada.long", "ada.short2"]],
])("a run goes on with the token that lasts, if that %s", async (_, [maker, ...pollers]) => {
  const refuseShort = ({ headers, history, response }) =>
    void (history.length > 1 && headers.authorization.includes("short") && response.writeHead(403).end());
  const { upstream, a, b } = await fleet({ onInvocation: refuseShort });
  const hold = upstream.hold(at.toolResult(1));
  const answer = await a.as(maker).start();
  for (const token of pollers) await b.as(token).retrieve(answer.id);
  hold.release();
  expect([saidIn((await answer.ended).items), upstream.stepsRun()]).toEqual([
    upstream.whole(),
    [1, 2, 3, 4, 5, 6],
  ]);
  expect(upstream.requests).toHaveLength(5);
});

describe("a refreshed token reaches a run", () => {
  test("whose identity look-up got a 429", async () => {
    const { a, b } = await fleet({ identityFailures: 1, steps: 1 });
    const { id } = await a.as("ada.1").post();
    expect([(await b.as("ada.2").retrieve(id)).status, (await b.as("bob").retrieve(id)).status]).toEqual([
      200, 404,
    ]);
  });

  test("that began while the workspace could not be asked, and is live", async () => {
    const { upstream, identity, add } = await withIdentity(false);
    const [a, b] = [await add(), await add()];
    const hold = upstream.hold(at.toolResult(1));
    const { id } = await a.as("ada.1").post(BACKGROUND);
    identity.up = true;
    expect([(await b.as("bob").retrieve(id)).status, (await a.as("ada.2").retrieve(id)).status]).toEqual([
      404, 200,
    ]);
    hold.release();
    expect((await ended(b.as("ada.2"), id)).status).toBe("completed");
  });

  test("that also ended then, and is never told 404 meanwhile", async () => {
    const { identity, add } = await withIdentity(false);
    const [a, b] = [await add(), await add()];
    const { id } = await a.as("ada.1").post();
    identity.up = true;
    const statuses = new Set();
    await expect
      .poll(async () => statuses.add((await b.as("ada.2").retrieve(id)).status).has(200))
      .toBe(true);
    expect([statuses.has(404), (await b.as("bob").retrieve(id)).status]).toEqual([false, 404]);
  });
});

describe.each([
  [404, ""],
  [200, "<html>Sign in</html>"],
])("where the workspace answers a token with %i %s", (status, page) => {
  async function workspace() {
    const unknown = new Set();
    const server = createServer(({ url, headers }, response) => {
      if (!url.includes("/scim/")) streaming(response).end(sse(...LAST_LEG));
      else if (unknown.has(headers.authorization.split(" ")[1])) response.writeHead(status).end(page);
      else response.end('{"id":"ada"}');
    });
    const [upstream, store] = [await listen(server), await redis()];
    return { unknown, add: () => gateway(upstream, onRedis(store, PATIENT)) };
  }

  test("one that had a user is refused, for only as long as that lasts", async () => {
    const { unknown, add } = await workspace();
    const { id } = await (await add()).as("one").post();
    const b = (await add()).as("one");
    unknown.add("one");
    const refused = await b.retrieve(id);
    unknown.clear();
    expect([refused.status, (await b.retrieve(id)).status]).toEqual([401, 200]);
  });

  test("a run that it made becomes its user's once that is known", async () => {
    const { unknown, add } = await workspace();
    unknown.add("one");
    const { id } = await (await add()).as("one").post();
    unknown.clear();
    const b = await add();
    expect([(await b.as("one").retrieve(id)).status, (await b.as("two").retrieve(id)).status]).toEqual([
      200, 200,
    ]);
  });
});
