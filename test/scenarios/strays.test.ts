/** Runs in a shared Redis that a replica must leave alone. */
import { expect, test } from "vitest";
import { ask, saidIn } from "../support/client.ts";
import { ended, fleet, logged, onRedis, PATIENT } from "../support/fleet.ts";
import { at, gateway, simulator } from "../support/stage.ts";

const BACKGROUND = ask("Q3?", { background: true, stream: false });
const KEY = { "idempotency-key": "k" };
const complaints = ({ logs }) =>
  logs.filter((line) => /^cannot take/.test(line.msg)).map((line) => line.code);

test.each(["SIGKILL", "SIGTERM"])(
  "after %s, a gateway for another upstream leaves the run alone and says why",
  async (signal) => {
    const { upstream, store, a, add } = await fleet({
      processes: true,
      size: 1,
      env: { THROUGHLINE_DRAIN: "0s" },
    });
    const elsewhere = await simulator();
    const other = await gateway(elsewhere, onRedis(store));
    upstream.hold(at.toolResult(1));
    const { id } = await (await a.as("ada").start()).until("function_call");
    await a.kill(signal);

    await expect.poll(() => complaints(other)).toEqual(["other_upstream"]);
    const client = other.as("ada");
    for (const act of [client.retrieve, client.resume, client.cancel])
      expect((await act(id)).status).toBe(404);
    expect(elsewhere.requests).toEqual([]);
    expect((await client.post()).id).not.toBe(id);

    const same = await add({ UPSTREAM_URL: `${upstream.url.toUpperCase()}/` });
    expect(saidIn((await ended(same.as("ada"), id)).output)).toEqual(upstream.whole());
    expect(complaints(other)).toHaveLength(1);
  },
);

test("keys and conversations of one upstream mean nothing to another, be it only another path", async () => {
  const { upstream, store, a } = await fleet({ size: 1, steps: 1 });
  const other = await gateway({ url: `${upstream.url}/other` }, onRedis(store, PATIENT));
  const headers = { ...KEY, "x-throughline-steering": "queue" };
  const [first, second] = [
    await a.post(ask("one", { conversation: "c" }), headers),
    await other.post(ask("two", { conversation: "c" }), headers),
  ];
  expect([second.status, upstream.requests.at(-1).history.length]).toEqual([200, 1]);
  expect((await other.post(ask("three", { previous_response_id: first.id }))).json.error.code).toBe(
    "previous_response_not_found",
  );
});

test.each([
  ["other_upstream", "/other", {}],
  ["secret_mismatch", "", { THROUGHLINE_SECRET: "another-secret-of-more-than-thirty-two-characters" }],
])(
  "a live run that nobody can take up (%s) has no expiry, and is removed after its time-out and retention",
  async (code, path, env) => {
    const limits = { THROUGHLINE_RUN_TIMEOUT: "6s", THROUGHLINE_RETENTION: "1s" };
    const { upstream, store, a } = await fleet({ processes: true, size: 1, env: limits });
    const hold = upstream.hold(at.toolResult(1));
    const startedAt = Date.now();
    await a.post(BACKGROUND, KEY);
    await hold.reached;
    await a.kill();
    const kept = async () =>
      (await store.client.keys("*")).filter((key) => !/\}:(leases|list:.*|tally:.*)$/.test(key));
    expect(await Promise.all((await kept()).map((key) => store.client.pttl(key)))).toEqual([-1, -1, -1, -1]);

    const other = await gateway({ url: upstream.url + path }, onRedis(store, env));
    await logged(other, "removed a run that no replica took up");
    expect([complaints(other), Date.now() - startedAt >= 7000]).toEqual([[code], true]);
    await expect.poll(kept).toEqual([]);
    await expect.poll(() => store.client.keys("*:list:*")).toEqual([]);
  },
);
