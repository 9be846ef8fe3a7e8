import { describe, expect, test } from "vitest";
import { ask, clientOf, saidIn } from "../support/client.ts";
import { ended, fleet, logged, onRedis, portOf, redis, redisBehind, relay } from "../support/fleet.ts";
import { at, gateway, SECRET, simulator } from "../support/stage.ts";

const BACKGROUND = { background: true, stream: false };
const STEER = { "x-throughline-steering": "steer" };
const OTHER_SECRET = "another-secret-of-more-than-thirty-two-characters";

test.each([
  ["another user", { authorization: "Bearer ada" }, { authorization: "Bearer bob" }],
  ["no credential", { authorization: "Bearer ada" }, {}],
  [
    "another token that may not ask who it is",
    { authorization: "Bearer scoped.1" },
    { authorization: "Bearer scoped.2" },
  ],
  [
    "another user of the same app",
    { authorization: "Bearer app", "x-forwarded-access-token": "ada" },
    { authorization: "Bearer app", "x-forwarded-access-token": "bob" },
  ],
])("to %s, a run does not exist", async (_, owner, stranger) => {
  const { upstream, a, b } = await fleet();
  const hold = upstream.hold(at.toolResult(1));
  const answer = await a.start(ask(), owner);
  const unknown = answer.id.replace(/.$/, (last) => (last === "0" ? "1" : "0"));
  for (const replica of [a, b]) {
    const client = clientOf(replica.url, stranger);
    const steer = (id) => client.post(ask("mine", { previous_response_id: id }), STEER);
    const outcomes = async (id) =>
      (
        await Promise.all(
          [client.retrieve, client.resume, client.cancel, client.delete, steer].map((act) => act(id)),
        )
      ).map(({ status, text }) => [status, text]);
    const seen = await outcomes(answer.id);
    expect(seen.map(([status]) => status)).toEqual([404, 404, 404, 404, 400]);
    expect(seen).toEqual(await outcomes(unknown));
  }
  hold.release();
  expect(saidIn((await answer.ended).items)).toEqual(upstream.whole());
  expect((await clientOf(b.url, owner).retrieve(answer.id)).status).toBe(200);
});

test("nothing sent to Redis holds a readable token, prompt, answer or name, and the credential goes with the run's end", async () => {
  const sent = [];
  const server = await redis();
  const { a, b } = await fleet({ store: await redisBehind(server, (chunk) => void sent.push(chunk)) });
  const headers = { ...STEER, "idempotency-key": "key-marker", "x-custom": "header-marker" };
  const first = await a
    .as("token-marker")
    .post(ask("prompt-marker", { conversation: "name-marker" }), headers);
  await b.as("token-marker.2").post(ask("again", { conversation: "name-marker" }), STEER);
  await b.as("token-marker.2").resume(first.id);

  const traffic = Buffer.concat(sent).toString("latin1");
  expect(traffic).toContain(first.id);
  expect(traffic).not.toMatch(/-marker|checking|Here is the answer|output_text|a-secret/);
  for (const key of await server.client.keys("*:run:*")) {
    expect(await server.client.hmget(key, "credential", "request")).toEqual([null, null]);
  }
});

describe("a caller's token", () => {
  test("that is refreshed still reaches the run, and replaces the stored one before a takeover", async () => {
    const { upstream, a, b } = await fleet({ processes: true });
    const hold = upstream.hold(at.delta(2));
    const { id } = await a.as("ada.old").post(ask("Q3?", BACKGROUND));
    await hold.reached;
    expect((await b.as("ada.new").retrieve(id)).status).toBe(200);
    await a.kill();
    expect((await ended(b.as("ada.old"), id)).status).toBe("completed");
    expect(new Set(upstream.requests.slice(1).map(({ headers }) => headers.authorization))).toEqual(
      new Set(["Bearer ada.new"]),
    );
  });

  test("that expires between legs fails the run clearly, unless a fresh one has come", async () => {
    const { upstream, a, b } = await fleet();
    const expiry = Date.now() + 3000;
    const hold = upstream.hold(at.toolResult(2), 2);
    const client = a.as(`ada.expires${expiry}`);
    const [stale, renewed] = [await client.start(ask("stale")), await client.start(ask("renewed"))];
    await b.as("ada.new").retrieve(renewed.id);
    await expect.poll(() => Date.now()).toBeGreaterThan(expiry);
    hold.release();
    expect([(await stale.ended).error.code, saidIn((await renewed.ended).items)]).toEqual([
      "credential_expired",
      upstream.whole("renewed"),
    ]);
  });

  test("that cannot be identified just now makes plain runs and reaches them, and gets 503 for the rest", async () => {
    const upstream = await simulator();
    const breakIdentity = (chunk, _, socket) => !(chunk.includes("/scim/") && socket.destroy());
    const proxy = await gateway(await relay(() => [portOf(upstream)], breakIdentity));
    const answer = await proxy.as("ada.1").post();
    expect([saidIn(answer.items), (await proxy.as("ada.1").retrieve(answer.id)).status]).toEqual([
      upstream.whole(),
      200,
    ]);
    const refused = [
      await proxy.as("ada.2").retrieve(answer.id),
      await proxy.as("ada.1").post(ask("a", { conversation: "c" }), STEER),
    ];
    expect(refused.map(({ status, json }) => [status, json.error.code])).toEqual(
      Array(2).fill([503, "identity_unavailable"]),
    );
  });
});

describe("the secret", () => {
  test("can be rotated without losing runs, conversations or idempotency keys", async () => {
    const { upstream, a, add } = await fleet({ size: 1, steps: 1 });
    const request = ask("Rome", { conversation: "trip" });
    const headers = { ...STEER, "idempotency-key": "k" };
    const first = await a.as("ada.1").post(request, headers);
    const rotated = (await add({ THROUGHLINE_SECRET: `${OTHER_SECRET}, ${SECRET}` })).as("ada.2");

    expect((await rotated.resume(first.id)).events).toEqual(first.events);
    expect((await rotated.post(request, headers)).id).toBe(first.id);
    await rotated.post(ask("Paris", { conversation: "trip" }), STEER);
    expect(upstream.requests.at(-1).text).toMatch(/Rome.*Paris/);
  });

  test("that is wrong gives a clear error and destroys nothing", async () => {
    const { upstream, a, add, store } = await fleet({ processes: true, size: 1 });
    const hold = upstream.hold(at.delta(2));
    const { id } = await a.post(ask("Q3?", BACKGROUND));
    await hold.reached;
    await a.kill();

    const wrong = await gateway(upstream, onRedis(store, { THROUGHLINE_SECRET: OTHER_SECRET }));
    for (const answer of [await wrong.retrieve(id), await wrong.cancel(id), await wrong.delete(id)]) {
      expect([answer.status, answer.json.error.code]).toEqual([500, "secret_mismatch"]);
    }
    await expect.poll(() => wrong.logs.filter((line) => line.code === "secret_mismatch")).toHaveLength(1);
    const right = await add();
    await logged(right, "takeover");
    expect(saidIn((await ended(right, id)).output)).toEqual(upstream.whole());
  });
});
