import { expect, test } from "vitest";
import { underPrefix } from "../../src/config/upstreams.ts";
import { ANSWER } from "../../src/simulator/messages/simulator.ts";
import { anthropicOf, asking, claude, KIND, post, textIn, whole } from "../support/claude.ts";
import { logged } from "../support/fleet.ts";
import { serving } from "../support/processes.ts";
import { gateway, scripted } from "../support/stage.ts";

test.each([
  ["", "/v1/responses", "/v1/responses"],
  ["/v1", "/responses", "/v1/responses"],
  ["/v1", "/v1/responses?a=1", "/v1/responses?a=1"],
  ["/v1", "/v1beta/models", "/v1/v1beta/models"],
  ["/openai/v1", "/v1/responses", "/openai/v1/responses"],
  ["/openai/v1", "/openai/v1/responses", "/openai/v1/responses"],
  ["/team/v1beta", "/v1beta/models", "/team/v1beta/models"],
  ["/serving-endpoints", "/serving-endpoints/responses", "/serving-endpoints/responses"],
  ["/v1/account/openai", "/v1/responses", "/v1/account/openai/v1/responses"],
  ["/api", "/api/2.0/serving-endpoints/a", "/api/api/2.0/serving-endpoints/a"],
])("under the prefix %j, %s goes to %s", (prefix, path, expected) => {
  expect(underPrefix(prefix, path)).toBe(expected);
});

test("/v1 goes upstream once, though the client, the edge and the pool all add it", async () => {
  const up = await claude();
  const pool = await serving([], { ...KIND, PORT: "0", UPSTREAM_URL: `${up.url}/v1/` });
  const edge = await serving([], { UPSTREAM_KIND: "throughline", PORT: "0", UPSTREAM_URL: `${pool.url}/v1` });
  expect(textIn(await whole(anthropicOf(edge), true))).toBe(ANSWER);
  expect(up.requests.map(({ path }) => path)).toEqual(Array(3).fill("/v1/messages"));
});

test("a URL with no scheme, for a server with no TLS, gets a message that says so", async () => {
  const up = await claude();
  const reply = await post(await gateway({ url: up.url.replace("http://", "") }, KIND), asking());
  expect([reply.status, (await reply.json()).error.message]).toEqual([
    502,
    expect.stringContaining("http://"),
  ]);
});

test("the log has the status with which an upstream refuses a wrong path", async () => {
  const proxy = await gateway(await scripted((response) => response.writeHead(404).end()), KIND);
  expect((await post(proxy, asking(), {}, "/messages")).status).toBe(404);
  await logged(proxy, "run ended");
  expect(proxy.logs.find(({ msg }) => msg === "run ended").upstreamStatus).toBe(404);
});
