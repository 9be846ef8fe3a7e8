/** One upstream serves every protocol, and the path says which a request speaks. */
import { describe, expect, test } from "vitest";
import { anthropicOf, asking, leg, post, saying, textIn, whole } from "../support/claude.ts";
import { saidIn } from "../support/client.ts";
import { FIRST_LEG, gateway, LAST_LEG, scripted, status } from "../support/stage.ts";

const PAUSED = leg("pause_turn", [saying("One. ")]);
const FINISHED = leg("end_turn", [saying("Two.")]);
const RUN_ID = "x-throughline-response-id";
const AT_WORKSPACE = "/serving-endpoints/anthropic/v1/messages";
const AT_VERTEX = "/v1/projects/p/locations/global/publishers/anthropic/models";

test("one gateway with only UPSTREAM_URL continues a Supervisor's checkpoint and a pause of Claude's", async () => {
  const proxy = await gateway(await scripted(FIRST_LEG, LAST_LEG, PAUSED, FINISHED));
  expect(saidIn((await proxy.post()).items)).toEqual(["one", "two"]);
  const claude = anthropicOf({ url: `${proxy.url}/serving-endpoints/anthropic` });
  const message = await whole(claude, true);
  expect([textIn(message), message.stop_reason]).toEqual(["One. Two.", "end_turn"]);
});

describe.each(["databricks", "anthropic", "openai"])("on the kind %s", (kind) => {
  const { model: _, ...forVertex } = asking("Q", { anthropic_version: "vertex-2023-10-16" });

  test.each([
    ["Foundry's path", "/anthropic/v1/messages", asking("Q", { stream: true })],
    ["Vertex's path", `${AT_VERTEX}/claude@2026:streamRawPredict`, { ...forVertex, stream: true }],
    ["Vertex's path with no stream", `${AT_VERTEX}/claude%3ArawPredict`, forVertex],
  ])("a pause at %s is continued there", async (_, path, body) => {
    const upstream = await scripted(PAUSED, FINISHED);
    const reply = await post(await gateway(upstream, { UPSTREAM_KIND: kind }), body, {}, path);
    expect(await reply.text()).toMatch(/One\. .*Two\..*end_turn/s);
    expect(upstream.requests.map(({ url, body }) => [url, body.messages.length])).toEqual([
      [path, 1],
      [path, 2],
    ]);
  });

  test.each([
    [
      "Vertex's count of tokens",
      `${AT_VERTEX}/count-tokens:rawPredict`,
      { model: "claude", messages: [] },
      {},
    ],
    ["a message for a thread", "/v1/threads/t/messages", { role: "user", content: "Q" }, {}],
    ["a signed request", "/v1/messages", asking(), { authorization: "AWS4-HMAC-SHA256 Credential=a" }],
    ["a request signed in its query", "/v1/messages?X-Amz-Signature=0a", asking(), {}],
  ])("%s is passed through", async (_, path, body, headers) => {
    const proxy = await gateway(await scripted(status(200, { ok: true })), { UPSTREAM_KIND: kind });
    const reply = await post(proxy, body, headers, path);
    expect([reply.headers.get(RUN_ID), await reply.json()]).toEqual([null, { ok: true }]);
  });
});

test.each([
  [{ THROUGHLINE_PROTOCOLS: " Supervisor, responses" }, false],
  [{ THROUGHLINE_PROTOCOLS: "messages" }, true],
  [{ THROUGHLINE_ENDPOINTS: "mas-*" }, false],
  [{ THROUGHLINE_ENDPOINTS: "mas-*,CLAUDE" }, true],
])("with %o, a request to a workspace's Claude becomes a run: %s", async (env, isRun) => {
  const proxy = await gateway(await scripted(FINISHED), env);
  const reply = await post(proxy, asking("Q", { stream: true }), {}, AT_WORKSPACE);
  expect([reply.headers.has(RUN_ID), await reply.text()]).toEqual([isRun, expect.stringContaining("Two.")]);
});

test("a protocol that is left out is not taken for another on the same path", async () => {
  const upstream = await scripted(FIRST_LEG);
  const proxy = await gateway(upstream, { THROUGHLINE_PROTOCOLS: "responses" });
  const body = { model: "agent", input: [], stream: true };
  const reply = await post(proxy, body, {}, "/serving-endpoints/responses");
  await reply.text();
  expect([reply.headers.has(RUN_ID), upstream.requests.map((one) => one.body)]).toEqual([false, [body]]);
});

test("the gateway's own errors have the shape of the route's protocol", async () => {
  const upstream = await scripted(FINISHED);
  const proxy = await gateway({ url: upstream.url }, { THROUGHLINE_MAX_BODY_SIZE: "1KiB" });
  await (await post(proxy, asking(), { "idempotency-key": "k" }, AT_WORKSPACE)).text();
  const reply = await post(proxy, asking("Another"), { "idempotency-key": "k" }, AT_WORKSPACE);
  expect(await reply.json()).toMatchObject({ type: "error", error: { type: "invalid_request_error" } });
});

test.each(["Q", "Q".repeat(2000)])(
  "service credentials never reach Claude, whatever the request's size",
  async (text) => {
    const upstream = await scripted(FINISHED);
    const key = "a-key-of-sixteen-characters";
    const env = { UPSTREAM_AUTH: "service", THROUGHLINE_API_KEYS: key, DATABRICKS_TOKEN: "own" };
    const proxy = await gateway(upstream, { ...env, THROUGHLINE_MAX_BODY_SIZE: "1KiB" });
    const reply = await post(proxy, asking(text), { "x-api-key": key }, AT_WORKSPACE);
    expect([reply.status, upstream.requests]).toEqual([403, []]);
  },
);
