/**
 * Each fixture is all that Redis held when a released build was killed. They must never be recorded
 * again. A change that makes these tests fail needs a new format or a new view, and a reader for the old.
 */
import { describe, expect, test, vi } from "vitest";
import * as upstreamSettings from "../../src/config/upstreams.ts";
import { ask, clientOf, rises, saidIn, sequenceOf, textOf } from "../support/client.ts";
import { FIXTURE_UPSTREAMS } from "../support/fixture-upstreams.js";
import { ended, onRedis } from "../support/fleet.ts";
import { restored } from "../support/restored.ts";
import { at, gateway, simulator } from "../support/stage.ts";

/** One conversation with a finished turn, one in mid-message after a checkpoint, and one queued. */
test("data of format 1 opens whole, and its runs go on", async () => {
  const upstream = await simulator({ steps: 3 });
  const { store, finished, live, queued } = await restored("format-1.json");
  const client = (await gateway(upstream, onRedis(store, { THROUGHLINE_STEERING: "queue" }))).as("ada.2");

  for (const [id, prompt] of [
    [live, "live"],
    [queued, "queued"],
  ]) {
    expect(saidIn((await ended(client, id)).output)).toEqual(upstream.whole(prompt));
  }
  expect(upstream.stepsRun("live")).toEqual([3]);
  expect((await client.resume(finished.id)).text).toBe(finished.stream);
  expect((await client.retrieve(finished.id)).json).toMatchObject({
    ...JSON.parse(finished.response),
    throughline: {},
  });
  const again = await client.post(ask("finished 日本語", { conversation: "kept" }), {
    "idempotency-key": "key",
  });
  expect(again.id).toBe(finished.id);

  await client.post(ask("next", { conversation: "kept" }));
  const prompts = upstream.requests
    .at(-1)
    .history.filter((item) => item.role === "user")
    .map(textOf);
  expect(prompts).toEqual(["finished 日本語", "live", "queued", "next"]);
});

test("the operator page opens and lists a run of format 1", async () => {
  const { store, finished } = await restored("format-1.json");
  const { admin } = await gateway(await simulator({ steps: 3 }), onRedis(store, { ADMIN_PORT: "0" }));
  const api = async (path) => (await fetch(`${admin}/api/${path}`)).json();
  const run = await api(`runs/${finished.id}`);
  expect(run.spans.filter(({ is }) => is === "work").map(({ leg }) => leg)).toEqual(
    run.legs.map(({ number }) => number),
  );
  expect((await api("runs?status=earlier")).runs).toContainEqual(
    expect.objectContaining({ id: finished.id, status: "completed" }),
  );
});

/** A finished turn by a caller with an API key, and a live run whose client has lost its connection. */
test("callers reach what was stored before API keys, upstreams and headers counted", async () => {
  const upstream = await simulator({ steps: 1 });
  const { store, keyed, waiting } = await restored("format-1-callers.json");
  const hold = upstream.hold(at.answerDelta, 2);
  const proxy = await gateway(upstream, onRedis(store));

  const retry = (cookie) => proxy.as("ada").start(ask("waiting"), { cookie });
  expect((await retry("session=2")).id).not.toBe(waiting);
  const joined = await retry("session=1");
  hold.release();
  expect([joined.id, saidIn((await joined.ended).items)]).toEqual([waiting, upstream.whole("waiting")]);

  const withKey = (key) => clientOf(proxy.url, { "api-key": key, "x-throughline-steering": "queue" });
  const turn = (prompt) => ask(prompt, { conversation: "kept" });
  expect(saidIn((await withKey("one").retrieve(keyed)).json.output)).toEqual(upstream.whole("keyed"));
  expect((await withKey("one").post(turn("keyed"), { "idempotency-key": "key" })).id).toBe(keyed);
  const next = await withKey("one").post({ ...turn("next"), store: false });
  expect(upstream.requests.at(-1).text).toMatch(/keyed.*next/);
  await store.client.del(await store.client.keys(`*:run:${next.id}`));
  await withKey("two").post(turn("other"));
  expect(upstream.requests.at(-1).history).toHaveLength(1);
  await withKey("one").post(turn("last"));
  expect(upstream.requests.at(-1).text).toMatch(/keyed.*next.*last/);
});

describe.each([
  ["format 1, as release 0.1.0 wrote it", "format-1-everything"],
  ["format 1, with upstreams and fingerprints", "format-1-scoped"],
  ["format 2", "format-2"],
])("%s,", (_, name) => {
  test.each(Object.keys(FIXTURE_UPSTREAMS))("from a %s upstream, opens whole and goes on", async (shape) => {
    const upstream = await simulator(FIXTURE_UPSTREAMS[shape]);
    const { store, upstreams } = await restored(`${name}.json.gz`);
    const { url, runs } = upstreams[shape];
    // The simulator has another port today.
    const identity = upstreamSettings.identityOf({ kind: "databricks", url: new URL(url) }, []);
    vi.spyOn(upstreamSettings, "identityOf").mockReturnValueOnce(identity);
    const client = (await gateway(upstream, onRedis(store, { THROUGHLINE_REDIS_PREFIX: shape }))).as("ada.2");

    for (const { id, prompt, stream, live } of runs.filter((run) => run.live)) {
      const { text, events, items } = await client.resume(id);
      expect([live, text.startsWith(stream), rises(sequenceOf(events))]).toEqual([true, true, true]);
      expect(saidIn((await ended(client, id)).output).at(-1)).toBe(upstream.whole(prompt).at(-1));
      expect(new Set(saidIn(items))).toEqual(new Set(upstream.whole(prompt)));
    }
    // No step that had its result is done again, in either dialect.
    if (runs.some((run) => run.live)) {
      expect(["at a checkpoint", "in the answer"].map(upstream.stepsRun)).toEqual([[2, 2], []]);
    }

    for (const { id, stream, response } of runs.filter((run) => !run.live)) {
      expect([(await client.resume(id)).text, (await client.retrieve(id)).text]).toEqual([
        stream,
        response.replace(/(?<="pending_input_count":)1/, "0"),
      ]);
      for (const { 0: ending, 1: cursor, index } of stream.matchAll(/"sequence_number":(\d+)}\n\n/g)) {
        expect((await client.resume(id, cursor)).text).toBe(stream.slice(index + ending.length));
      }
    }
    for (const { id, body, headers } of runs) expect((await client.post(body, headers)).id).toBe(id);

    for (const conversation of ["upstream", "openai"]) {
      await client.post(ask("next", { conversation }), { "x-throughline-steering": "queue" });
      const { history } = upstream.requests.findLast((request) => request.prompt === "next");
      const turns = runs.filter((run) => run.body.conversation === conversation).map((run) => run.prompt);
      expect(history.filter((item) => item.role === "user").map(textOf)).toEqual([...turns, "next"]);
    }
  });
});
