/** One gateway in front of several upstreams. */
import { expect, test } from "vitest";
import { ask, clientOf, INVOCATIONS, saidIn } from "../support/client.ts";
import { ended, onRedis, redis, replicaProcess } from "../support/fleet.ts";
import { at, gateway, scripted, simulator, status } from "../support/stage.ts";

const ADA = { authorization: "Bearer ada" };

function under({ url }, name, headers = ADA) {
  const { call } = clientOf(url, headers);
  return {
    post: (body = ask(), more = {}) => call("POST", `/${name}${INVOCATIONS}`, body, more),
    retrieve: (id) => call("GET", `/${name}/v1/responses/${id}`),
  };
}

async function three(env = {}) {
  const [main, sales, legal] = await Promise.all([1, 2, 3].map(() => simulator({ steps: 3 })));
  const named = { THROUGHLINE_UPSTREAM_SALES_URL: sales.url, THROUGHLINE_UPSTREAM_LEGAL_EU_URL: legal.url };
  return { main, sales, legal, proxy: await gateway(main, { ...named, ...env }) };
}

test("each is served under its name, in any letter case, and never sees that name", async () => {
  const { main, sales, legal, proxy } = await three();
  for (const name of ["sales", "Legal_EU"]) {
    expect(saidIn((await under(proxy, name).post()).items)).toEqual(sales.whole());
  }
  expect([main, sales, legal].map(({ requests }) => requests.map(({ url }) => url))).toEqual([
    [],
    [INVOCATIONS, INVOCATIONS],
    [INVOCATIONS, INVOCATIONS],
  ]);
  await proxy.post();
  expect(main.requests).toHaveLength(2);
});

test("runs, keys and conversations of one mean nothing under another", async () => {
  const { legal, proxy } = await three({ THROUGHLINE_STEERING: "queue" });
  const [sales, law] = [under(proxy, "sales"), under(proxy, "legal_eu")];
  const key = { "idempotency-key": "k" };
  const { id } = await sales.post(ask("secret", { conversation: "c" }), key);
  const statuses = [sales, law, proxy.as("ada")].map(async (client) => (await client.retrieve(id)).status);
  expect(await Promise.all(statuses)).toEqual([200, 404, 404]);
  expect((await law.post(ask("next", { previous_response_id: id }))).status).toBe(400);
  expect((await law.post(ask("other", { conversation: "c" }), key)).status).toBe(200);
  expect(legal.requests.map(({ text }) => text).join()).not.toContain("secret");
});

test("a token is only ever shown to the upstream that it was sent for", async () => {
  const [main, other] = [await scripted(status(200)), await simulator({ steps: 1 })];
  const proxy = await gateway(main, { THROUGHLINE_UPSTREAM_OTHER_URL: other.url });
  const { id } = await under(proxy, "other", { authorization: "Bearer ada.1" }).post();
  expect((await under(proxy, "other", { authorization: "Bearer ada.2" }).retrieve(id)).status).toBe(200);
  expect(main.sockets.size).toBe(0);
});

test("without a default upstream, other paths are 404 with the names, and the rest is passed through", async () => {
  const upstream = await scripted(status(200, { ok: true }));
  const env = { THROUGHLINE_UPSTREAM_A_URL: `${upstream.url}/prefix/`, THROUGHLINE_BASE_PATH: "/api" };
  const proxy = await gateway({ url: "" }, env);
  const lost = await proxy.post();
  expect([lost.status, lost.json.error.code, lost.json.message]).toEqual([
    404,
    "upstream_not_found",
    expect.stringContaining("/a/"),
  ]);
  for (const path of ["/api/a/models?x=1", "/a", "/a/../a/x", "/a/%2e%2e/y", "/ab/x"])
    await proxy.call("GET", path);
  expect(upstream.requests.map(({ url }) => url)).toEqual(["/prefix/models?x=1", "/prefix/", "/prefix/x"]);
  expect((await proxy.call("GET", "/readyz")).status).toBe(200);
});

test("a run goes on under any name that its upstream has, and its reader is told where to resume", async () => {
  const [main, sales, store] = await Promise.all([simulator(), simulator(), redis()]);
  const first = await replicaProcess(main, store, {
    THROUGHLINE_UPSTREAM_SALES_URL: sales.url,
    THROUGHLINE_DRAIN: "0s",
  });
  const hold = sales.hold(at.toolResult(1));
  const answer = under(first, "sales").post();
  await hold.reached;
  await first.kill("SIGTERM");
  const { id, error } = await answer;
  expect(error.message).toContain(`GET /sales/serving-endpoints/agent/responses/${id}?`);
  const second = await gateway(main, onRedis(store, { THROUGHLINE_UPSTREAM_SHOP_URL: sales.url }));
  expect([saidIn((await ended(under(second, "shop"), id)).output), main.requests]).toEqual([
    sales.whole(),
    [],
  ]);
});

test("the log, the metrics and the operator's list name the upstream", async () => {
  const { sales, proxy } = await three({ ADMIN_PORT: "0" });
  await under(proxy, "sales").post();
  const admin = clientOf(proxy.admin);
  expect(proxy.logs.find(({ msg }) => msg === "listening").upstreams).toContainEqual({
    name: "sales",
    kind: "databricks",
    url: `${sales.url}/`,
  });
  expect(new Set(proxy.logs.filter(({ run }) => run).map(({ upstream }) => upstream))).toEqual(
    new Set(["sales"]),
  );
  expect((await admin.call("GET", "/metrics")).text).toContain(
    'runs_total{upstream="sales",outcome="completed"} 1',
  );
  expect((await admin.call("GET", "/api/runs")).json.runs).toMatchObject([{ upstream: "sales" }]);
});
