/** Background mode changes what a vendor keeps, so it is only used on evidence. */

import { AzureOpenAI } from "openai";
import { describe, expect, test } from "vitest";
import { loadConfig } from "../../src/config/config.ts";
import { EDGE, edgeHeader } from "../../src/core/envelope/headers.ts";
import { RequestBody } from "../../src/core/json/request-body.ts";
import { ANSWER } from "../../src/simulator/responses/simulator.ts";
import { Routes } from "../../src/upstream/routes.ts";
import {
  ASKING,
  background,
  backgroundStage,
  eventsOf,
  holding,
  KIND,
  openaiAt,
} from "../support/background.ts";
import { Core, FIRST_IN_LINE } from "../support/core.ts";
import { edgeTo } from "../support/edge.ts";
import { onRedis, PATIENT, redis } from "../support/fleet.ts";
import { call, done, gateway, message, scripted, status } from "../support/stage.ts";

const IF_STORED = { THROUGHLINE_BACKGROUND: "if-stored" };
const createsOf = ({ requests }) =>
  requests.filter(({ method }) => method === "POST").map(({ body }) => body);
const backgroundsOf = (upstream) => createsOf(upstream).map((body) => body.background === true);

test.each([
  ["api.openai.com", true],
  ["EU.api.openai.com.", true],
  ["jp.api.openai.com", true],
  ["mine.openai.azure.com", false],
  ["mine.openai.azure.us", false],
])("%s is of the kind openai, and needs evidence: %s", (host, needsEvidence) => {
  const config = loadConfig({ UPSTREAM_URL: host });
  const [upstream] = config.upstreams;
  const candidate = { path: "/v1/responses", body: {}, sent: new RequestBody("{}") };
  const api = new Routes(config, upstream).at(candidate.path);
  const { inBackground } = api.protocol.admit(candidate, api.config);
  expect(inBackground.needsEvidence).toBe(needsEvidence);
});

test("a background create asks to be stored, and with never there is none", async () => {
  const sent = [];
  for (const env of [{}, { THROUGHLINE_BACKGROUND: "Never" }]) {
    const { client, upstream } = await backgroundStage({}, env);
    await client.responses.create(ASKING);
    sent.push(...createsOf(upstream));
  }
  expect(sent).toEqual([{ ...ASKING, background: true, stream: true, store: true }, ASKING]);
});

describe("with if-stored,", () => {
  test.each([{ store: true }, { conversation: "conv_1" }, { previous_response_id: "resp_1" }])(
    "%j is evidence",
    async (more) => {
      const { client, upstream } = await backgroundStage({}, IF_STORED);
      await client.responses.create({ ...ASKING, ...more }).catch(() => {});
      expect(backgroundsOf(upstream)[0]).toBe(true);
    },
  );

  test.each([true, false])(
    "so is a response that was stored, on any replica, for its caller and project, with stream: %s",
    async (streams) => {
      const [upstream, store] = [await background(), await redis()];
      const [a, b] = await Promise.all(
        [0, 1].map(() => gateway(upstream, onRedis(store, { ...KIND, ...PATIENT, ...IF_STORED }))),
      );
      const ask = (client) => (streams ? eventsOf(client) : client.responses.create(ASKING));
      await ask(openaiAt(await edgeTo(a)));
      await expect.poll(() => store.client.keys("*:join:*")).toHaveLength(1);
      for (const options of [{}, { project: "other" }, { apiKey: "bob" }]) await ask(openaiAt(b, options));
      expect(backgroundsOf(upstream)).toEqual([false, true, false, false]);
    },
  );

  test("an edge's second attempt at a request is none", async () => {
    const upstream = await background();
    const { url } = await gateway(upstream, { ...KIND, ...IF_STORED });
    const attempt = edgeHeader({ key: "k".repeat(16), patience: 1000, resent: true });
    const reply = await fetch(`${url}/v1/responses`, {
      method: "POST",
      headers: { authorization: "Bearer alice", "content-type": "application/json", [EDGE]: attempt },
      body: JSON.stringify(ASKING),
    });
    expect(reply.headers.get(EDGE)).toBe("volatile");
    expect(createsOf(upstream)).toEqual([]);
  });

  test("an organisation with zero retention never gets a background response", async () => {
    const { client, upstream } = await backgroundStage({ zeroRetention: true }, IF_STORED);
    for (const _ of [1, 2, 3]) expect((await client.responses.create(ASKING)).output_text).toBe(ANSWER);
    expect(createsOf(upstream)).toEqual([ASKING, ASKING, ASKING]);
  });
});

test("a background response that was not stored turns background mode off for its caller", async () => {
  const { client, upstream } = await backgroundStage({ zeroRetention: true });
  for (const _ of [1, 2, 3])
    expect((await client.responses.create({ ...ASKING, store: true })).output_text).toBe(ANSWER);
  expect(backgroundsOf(upstream)).toEqual([true, false, false]);
});

test.each([400, 422])(
  "a create that gets %i, in any words, is sent once more as the client wrote it",
  async (status) => {
    const { client, upstream } = await backgroundStage({
      fault: ({ body }) => (body.background ? { status, message: "No." } : undefined),
    });
    expect((await client.responses.create(ASKING)).output_text).toBe(ANSWER);
    expect(createsOf(upstream).slice(1)).toEqual([ASKING]);
  },
);

test("deleting a response at the vendor erases the gateway's copy, on any replica", async () => {
  const [upstream, store] = [
    await background({
      fault: ({ headers }) => (headers.authorization === "Bearer bob" ? { status: 404 } : undefined),
    }),
    await redis(),
  ];
  const [a, b] = await Promise.all(
    [0, 1].map(() => gateway(upstream, onRedis(store, { ...KIND, ...PATIENT }))),
  );
  const { data, response } = await openaiAt(a).responses.create(ASKING).withResponse();
  const copy = async () =>
    (await a.as("ada").retrieve(response.headers.get("x-throughline-response-id"))).status;
  await expect(openaiAt(b, { apiKey: "bob" }).responses.delete(data.id)).rejects.toMatchObject({
    status: 404,
  });
  expect(await copy()).toBe(200);
  await openaiAt(b).responses.delete(data.id);
  await expect.poll(copy).toBe(404);
});

test("Azure's client, which follows no redirect with its key, waits past the commit time", async () => {
  const hold = holding(19);
  const upstream = await background(hold);
  const proxy = await gateway(
    upstream,
    onRedis(await redis(), { ...KIND, ...PATIENT, THROUGHLINE_COMMIT_AFTER: "20ms" }),
  );
  const followingNone = (url, init) => fetch(url, { ...init, redirect: "manual" }).finally(hold.release);
  const client = new AzureOpenAI({
    endpoint: proxy.url,
    apiKey: "k",
    apiVersion: "1",
    maxRetries: 0,
    fetch: followingNone,
  });
  expect((await client.responses.create(ASKING)).output_text).toBe(ANSWER);
});

describe("a server that keeps nothing", () => {
  const response = (output) => ({ id: "resp_1", object: "response", status: "completed", output });
  const events = (output) => [
    { type: "response.created", response: { ...response([]), status: "in_progress" } },
    { type: "response.completed", response: response(output) },
  ];

  test("and never ends its streams gets a retry as the client wrote it", async () => {
    const upstream = await scripted([done(message("Hi"))], status(200, response([message("Hi")])));
    const client = openaiAt(await gateway(upstream, KIND), { maxRetries: 1 });
    expect((await client.responses.create(ASKING)).output_text).toBe("Hi");
    expect(upstream.requests[1].body).toEqual(ASKING);
  });

  test("and names its response on each event is not waited for through 404s", async () => {
    const stamped = events([call("a")]).map((event) => ({ ...event, response_id: "resp_1" }));
    const client = openaiAt(await gateway(await scripted(stamped, status(404)), KIND));
    expect(await eventsOf(client)).toEqual(stamped);
  });

  test("is read on after a terminal event for as long as its stream's client would read", () => {
    const core = new Core({
      env: KIND,
      path: "/v1/responses",
      body: { ...ASKING, stream: true },
      spec: { streams: true },
    });
    const frames = events([message("Hi")]).map((event) => ({ is: "frame", data: JSON.stringify(event) }));
    const arrival = { is: "arrived", how: "created", place: FIRST_IN_LINE };
    for (const input of [arrival, { is: "prepared" }, { is: "left" }, { is: "stream" }, ...frames])
      core.step(input);
    const endingAt = (now) => {
      core.now = now;
      core.step({ is: "woken" });
      return core.state.ending?.status;
    };
    expect([599_000, 600_000].map(endingAt)).toEqual([undefined, "completed"]);
  });
});
