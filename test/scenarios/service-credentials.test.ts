import { createServer } from "node:http";
import { connect } from "node:net";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { ask, INVOCATIONS, saidIn } from "../support/client.ts";
import { portOf, relay } from "../support/fleet.ts";
import { serving } from "../support/processes.ts";
import { gateway, LAST_LEG, listen, scripted, simulator, status } from "../support/stage.ts";

const [KEY, OTHER_KEY] = ["key-of-the-first-team", "key-of-the-second-team"];
const SERVICE = {
  UPSTREAM_AUTH: "service",
  THROUGHLINE_API_KEYS: `${KEY}, ${OTHER_KEY}`,
  THROUGHLINE_ENDPOINTS: "agent,mas-*",
};
const PRINCIPAL = { ...SERVICE, DATABRICKS_CLIENT_ID: "principal", DATABRICKS_CLIENT_SECRET: "secret" };
const TOKEN = { ...SERVICE, DATABRICKS_TOKEN: "service-token" };

async function countingTokens(options) {
  const upstream = await simulator(options);
  const counted = { tokens: 0 };
  const network = await relay(
    () => [portOf(upstream)],
    (chunk) => {
      if (chunk.includes("/oidc/v1/token")) counted.tokens++;
    },
  );
  return { upstream, counted, proxy: await gateway(network, PRINCIPAL) };
}

test("a run outlives three token lifetimes", async () => {
  const { upstream, proxy } = await countingTokens({ tokenMs: 1500, steps: 10, stepsPerLeg: 1, toolMs: 500 });
  expect(saidIn((await proxy.as(KEY).post()).items)).toEqual(upstream.whole());
  const tokens = new Set(upstream.requests.map(({ headers }) => headers.authorization));
  expect(tokens.size).toBeGreaterThan(3);
  for (const token of tokens) expect(token).toMatch(/^Bearer principal\./);
});

test("runs that wait for a token share one request for it", async () => {
  const { counted, proxy } = await countingTokens({ steps: 0 });
  const answers = await Promise.all(
    Array.from({ length: 20 }, (_, n) => proxy.as(KEY).post(ask(`run ${n}`))),
  );
  expect([new Set(answers.map((answer) => answer.status)), counted.tokens]).toEqual([new Set([200]), 1]);
});

test("a token that is refused before it expires is renewed, and the leg sent again", async () => {
  const onInvocation = ({ response }, count) => void (count === 2 && response.writeHead(403).end());
  const { upstream, proxy } = await countingTokens({ tokenMs: 5000, steps: 2, toolMs: 300, onInvocation });
  expect(saidIn((await proxy.as(KEY).post()).items)).toEqual(upstream.whole());
  expect(upstream.requests[2].headers.authorization).not.toBe(upstream.requests[1].headers.authorization);
});

test("an early renewal that fails is logged, and not tried again for every request", async () => {
  let asked = 0;
  const upstream = await scripted((response, { url }) => {
    if (!url.includes("oidc")) return status(200)(response);
    return (asked++ === 0 ? status(200, { access_token: "t", expires_in: 3600 }) : status(429))(response);
  });
  const proxy = await gateway(upstream, PRINCIPAL);
  const read = async () => (await proxy.as(KEY).call("GET", "/api/2.0/serving-endpoints/agent")).status;
  await read();
  vi.useFakeTimers({ toFake: ["Date"], now: Date.now() + 3_400_000 });
  onTestFinished(() => vi.useRealTimers());
  await read();
  await expect.poll(() => proxy.logs.filter(({ level }) => level === "warn")).toHaveLength(1);
  expect([await read(), await read(), asked]).toEqual([200, 200, 2]);
});

test.each(["/workspace", "/workspace/serving-endpoints"])(
  "under the prefix %s, the token is asked of the workspace's root",
  async (prefix) => {
    const upstream = await scripted(status(200, { access_token: "t" }), LAST_LEG);
    await (await gateway({ url: upstream.url + prefix }, PRINCIPAL)).as(KEY).post();
    expect(upstream.requests[0].url).toBe("/workspace/oidc/v1/token");
  },
);

test("a wrong client secret is named as the gateway's fault", async () => {
  const proxy = await gateway(await simulator(), { ...PRINCIPAL, DATABRICKS_CLIENT_SECRET: "wrong" });
  const { status, json } = await proxy.as(KEY).post();
  expect([status, json.error.code]).toEqual([502, "service_credentials_failed"]);
});

test("Databricks variables alone never lend their credentials", async () => {
  const upstream = await scripted(LAST_LEG);
  await (await gateway(upstream, { DATABRICKS_TOKEN: "service-token" })).post();
  expect(upstream.requests[0].headers.authorization).toBeUndefined();
});

test("without a key nothing is forwarded", async () => {
  const upstream = await scripted(LAST_LEG);
  const proxy = await gateway(upstream, TOKEN);
  for (const client of [proxy, proxy.as("wrong"), proxy.as(KEY.slice(0, -1)), proxy.as("service-token")]) {
    for (const answer of [
      await client.post(),
      await client.call("GET", "/api/2.0/serving-endpoints/agent"),
    ]) {
      expect([answer.status, answer.json.error.code]).toEqual([401, "invalid_api_key"]);
    }
  }
  expect([upstream.requests, (await proxy.call("GET", "/readyz")).status]).toEqual([[], 200]);
});

test("with a key, the listed endpoints are reachable, with the gateway's token and harmless headers only", async () => {
  const upstream = await scripted(LAST_LEG, LAST_LEG, status(200));
  const proxy = await gateway(upstream, TOKEN);
  const headers = {
    authorization: `bearer  ${KEY}`,
    "x-http-method-override": "DELETE",
    "x-forwarded-access-token": "t",
    cookie: "c",
  };
  const run = await proxy.call("POST", INVOCATIONS, ask(), headers);
  await proxy.call("POST", "/serving-endpoints/responses", ask("a", { model: "mas-1" }), headers);
  await proxy.call("POST", INVOCATIONS, { inputs: [1] }, headers);
  await proxy.call("GET", "/api/2.0/serving-endpoints/agent", undefined, headers);
  expect(upstream.requests.map((seen) => seen.headers.authorization)).toEqual(
    Array(4).fill("Bearer service-token"),
  );
  expect(JSON.stringify(upstream.requests.map((seen) => seen.headers))).not.toMatch(
    /override|forwarded|cookie|key-of/,
  );
  expect([
    (await proxy.as(KEY).retrieve(run.id)).status,
    (await proxy.as(OTHER_KEY).retrieve(run.id)).status,
  ]).toEqual([200, 404]);
});

test("with a key, nothing else is reachable, however it is spelt", async () => {
  const upstream = await scripted(LAST_LEG);
  const client = (await gateway(upstream, TOKEN)).as(KEY);
  const input = JSON.stringify(ask().input);
  const paths = [
    "/api/2.0/secrets/list",
    "/oidc/v1/token",
    "/serving-endpoints/other/invocations",
    "/serving-endpoints/AGENT/invocations",
    "/serving-endpoints/agent/../other/invocations",
    "/serving-endpoints/agent/%2e%2e/other/invocations",
    "/serving-endpoints/mas-%2f..%2fother/invocations",
    "/serving-endpoints/mas-\\..\\other/invocations",
    "/serving-endpoints/mas-;x/invocations",
    "//serving-endpoints/agent/invocations",
    "/api/2.0/jobs/agent/invocations",
    "/api/2.0/serving-endpoints/agent/config",
    "/api/2.0/serving-endpoints/agent/../../secrets/list",
    "/api/2.0/serving-endpoints",
    "/api/2.0/serving-endpoints/mas-%00",
    `${INVOCATIONS}?o=other`,
    "/v1/responses/resp_theirs",
  ];
  const bodies = [
    '"model":"other"',
    '"model":"other","model":"agent"',
    '"Model":"other","model":"agent"',
    '"model":"mas-/../x"',
    '"x":1',
  ];
  const requests = [
    ...paths.flatMap((path) => [
      ["GET", path],
      ["POST", path, ask()],
    ]),
    ...["DELETE", "PUT", "PATCH", "POST"].map((method) => [method, "/api/2.0/serving-endpoints/agent"]),
    ...bodies.map((fields) => ["POST", "/serving-endpoints/responses", `{${fields},"input":${input}}`]),
  ];
  for (const [method, path, body] of requests) {
    for (const headers of [{}, { "x-throughline-bypass": "true" }]) {
      // The HTTP server itself turns away an encoded dot segment or a backslash, with 400.
      const refusal = /%2e|\\/.test(path) ? 400 : 403;
      expect((await client.call(method, path, body, headers)).status, `${method} ${path} ${body}`).toBe(
        refusal,
      );
    }
  }
  expect(upstream.requests).toEqual([]);
});

describe("an outbound proxy", () => {
  async function through(env) {
    const [upstream, tunnels] = [await simulator({ steps: 2 }), []];
    const server = createServer().on("connect", (request, socket) => {
      tunnels.push(request.url);
      // Whatever is asked for, only the simulator is ever reached.
      const target = connect(portOf(upstream), "127.0.0.1", () => socket.write("HTTP/1.1 200 OK\r\n\r\n"));
      socket
        .on("error", () => {})
        .pipe(target.on("error", () => {}))
        .pipe(socket);
    });
    const { url } = await listen(server);
    const proxy = await serving([], { PORT: "0", ...env(url, upstream) });
    return { upstream, tunnels, answer: await proxy.post() };
  }

  test("carries every leg", async () => {
    const { upstream, tunnels, answer } = await through((url, { url: target }) => ({
      UPSTREAM_URL: target,
      HTTP_PROXY: url,
    }));
    expect([saidIn(answer.items), tunnels.length]).toEqual([upstream.whole(), 2]);
  });

  test("in HTTPS_PROXY is asked for an https upstream", async () => {
    const { upstream, tunnels } = await through((url, { url: target }) => ({
      UPSTREAM_URL: new URL(target).host,
      HTTPS_PROXY: url,
    }));
    expect(new Set(tunnels)).toEqual(new Set([new URL(upstream.url).host]));
  });

  test("is passed by for a host in NO_PROXY", async () => {
    const { upstream, tunnels, answer } = await through((url, { url: target }) => ({
      UPSTREAM_URL: target,
      HTTP_PROXY: url,
      NO_PROXY: "127.0.0.1",
    }));
    expect([saidIn(answer.items), tunnels]).toEqual([upstream.whole(), []]);
  });
});

test("a base path is taken off before a request goes upstream", async () => {
  const upstream = await scripted(LAST_LEG);
  const proxy = await gateway(upstream, { THROUGHLINE_BASE_PATH: "api/" });
  await proxy.call("POST", `/api${INVOCATIONS}`, ask());
  await proxy.call("GET", "/api/api/2.0/serving-endpoints/agent");
  expect(upstream.requests.map(({ url }) => url)).toEqual([INVOCATIONS, "/api/2.0/serving-endpoints/agent"]);
});

test("the key can come beside a platform's own Authorization, and neither goes upstream", async () => {
  const upstream = await scripted(LAST_LEG);
  const proxy = (await gateway(upstream, TOKEN)).as("the-platforms-token");
  const { id, status } = await proxy.post(ask(), { "x-api-key": KEY });
  expect([status, (await proxy.post()).status, (await proxy.as(KEY).retrieve(id)).status]).toEqual([
    200, 401, 200,
  ]);
  expect(JSON.stringify(upstream.requests[0].headers)).not.toMatch(/platform|first-team/);
});

test("a secret with narrow scopes asks for those, and the workspace's reason for a refusal is logged", async () => {
  const upstream = await scripted(
    status(403, { error: "access_denied", error_description: "Scope is not assigned" }),
  );
  const proxy = await gateway(
    { url: `${upstream.url}/login.html?o=42` },
    { ...PRINCIPAL, THROUGHLINE_OAUTH_SCOPES: "model-serving, sql" },
  );
  expect((await proxy.as(KEY).post()).json.error.message).toContain("access_denied");
  expect(proxy.logs.map(({ reason }) => reason)).toContain("access_denied: Scope is not assigned");
  const [{ url, text, headers }] = upstream.requests;
  expect([url, new URLSearchParams(text).get("scope"), headers["x-databricks-org-id"]]).toEqual([
    "/oidc/v1/token",
    "model-serving sql",
    "42",
  ]);
});
