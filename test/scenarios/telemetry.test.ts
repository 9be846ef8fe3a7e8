import { expect, test } from "vitest";
import { ask, clientOf } from "../support/client.ts";
import { ended, fleet, logged } from "../support/fleet.ts";
import { at, gateway, LAST_LEG, scripted, sse, stage, status, streaming } from "../support/stage.ts";

async function scrape({ admin }) {
  const { text } = await clientOf(admin).call("GET", "/metrics");
  const lines = text.split("\n").filter((line) => line && !line.startsWith("#"));
  return Object.fromEntries(
    lines
      .map((line) => line.replace("throughline_", "").split(" "))
      .map(([name, value]) => [name, Number(value)]),
  );
}

test("the metrics count what happened, with no label from a request", async () => {
  const { upstream, store, a } = await fleet({
    size: 1,
    env: { ADMIN_PORT: "0", THROUGHLINE_STEERING: "steer" },
  });
  const hold = upstream.hold(at.toolResult(1));
  await (await a.start(ask("Rome", { conversation: "marker" }))).until("function_call");
  const paris = await a.start(ask("Paris", { conversation: "marker" }));
  await logged(a, "steer");
  expect(await scrape(a)).toMatchObject({
    runs_in_progress: 2,
    queue_depth: 1,
    readers: 2,
    store_up: 1,
    steers_total: 1,
  });
  hold.release();
  await paris.ended;
  await a.retrieve(`resp_tl${"0".repeat(56)}`);

  const metrics = await scrape(a);
  expect(metrics).toMatchObject({
    'runs_total{outcome="steered"}': 1,
    'runs_total{outcome="completed"}': 1,
    'rejections_total{code="response_not_found"}': 1,
    checkpoints_total: 3,
    checkpoint_gap_seconds_count: 3,
    time_to_first_event_seconds_count: 1,
  });
  expect(Object.keys(metrics).join()).not.toMatch(/agent|marker|resp_/);
  await store.kill();
  await expect.poll(async () => (await scrape(a)).store_up).toBe(0);
});

test("an error inside a 200 is a failed run in the metrics too, and a relayed refusal is not", async () => {
  const { proxy } = await stage({ errorStep: 3 }, { ADMIN_PORT: "0" });
  await proxy.post();
  await proxy.post({ input: [{ role: "system", content: "no user" }] });
  expect(await scrape(proxy)).toMatchObject({
    'runs_total{outcome="failed"}': 1,
    'runs_total{outcome="refused"}': 1,
    'run_failures_total{code="upstream_error"}': 1,
  });
});

test("an upstream that is down shows in the metric that the alerts watch", async () => {
  const proxy = await gateway(await scripted(status(500), status(429)), { ADMIN_PORT: "0" });
  for (const _ of [1, 2]) await proxy.post();
  expect(await scrape(proxy)).toMatchObject({
    'rejections_total{code="upstream_error"}': 1,
    'runs_total{outcome="refused"}': 2,
  });
});

test("a run that is not sampled leaves no leg spans, and tells the upstream so", async () => {
  const collector = await scripted(status(200, {}));
  const env = { OTEL_EXPORTER_OTLP_ENDPOINT: collector.url, OTEL_TRACES_SAMPLER: "parentbased_always_off" };
  const { upstream, a } = await fleet({ processes: true, size: 1, env });
  await a.post();
  await a.kill("SIGTERM");
  expect([collector.requests, upstream.requests[0].headers.traceparent]).toEqual([
    [],
    expect.stringMatching(/-00$/),
  ]);
});

test("a run and its legs make one trace across a takeover", async () => {
  const collector = await scripted(status(200, {}));
  const env = { OTEL_EXPORTER_OTLP_ENDPOINT: `${collector.url}/`, OTEL_BSP_SCHEDULE_DELAY: "10" };
  const { upstream, a, b } = await fleet({ processes: true, steps: 4, env });
  const [traceId, parentId] = ["ab".repeat(16), "cd".repeat(8)];
  const spans = () => collector.requests.flatMap(({ body }) => body.resourceSpans[0].scopeSpans[0].spans);
  const hold = upstream.hold(at.delta(4));
  const { id } = await a.post(ask("private", { background: true, stream: false }), {
    traceparent: `00-${traceId}-${parentId}-01`,
  });
  await hold.reached;
  await expect.poll(spans).toHaveLength(1);
  await a.kill();
  await ended(b, id);
  await b.kill("SIGTERM");

  const [run, legs] = [
    spans().find(({ name }) => name === "run"),
    spans().filter(({ name }) => name === "leg"),
  ];
  expect(run).toMatchObject({ traceId, parentSpanId: parentId });
  expect(legs.map((leg) => [leg.traceId, leg.parentSpanId])).toEqual(Array(4).fill([traceId, run.spanId]));
  expect(upstream.requests.map(({ headers }) => headers.traceparent)).toEqual(
    legs.map(({ spanId }) => `00-${traceId}-${spanId}-01`),
  );
  expect([collector.requests[0].url, /private|checking/.test(JSON.stringify(spans()))]).toEqual([
    "/v1/traces",
    false,
  ]);
});

test("a request id that is not shaped like one stays out of the spans", async () => {
  const collector = await scripted(status(200, {}));
  const upstream = await scripted((response) =>
    streaming(response.setHeader("x-request-id", "for the private question")).end(sse(...LAST_LEG)),
  );
  const proxy = await gateway(upstream, { OTEL_EXPORTER_OTLP_ENDPOINT: collector.url });
  await proxy.post();
  await proxy.stop();
  const exported = collector.requests.map(({ text }) => text).join();
  expect([exported.includes("(withheld)"), exported.includes("private")]).toEqual([true, false]);
});

test("a collector that is down harms no run", async () => {
  const collector = await scripted((response) => response.destroy());
  const { upstream } = await stage();
  const proxy = await gateway(upstream, { OTEL_EXPORTER_OTLP_ENDPOINT: collector.url });
  expect((await proxy.post(ask("Q3?", { stream: false }))).json.status).toBe("completed");
  expect(upstream.requests[0].headers.traceparent).toMatch(/^00-[0-9a-f]{32}-[0-9a-f]{16}-01$/);
});

test("OpenTelemetry's own variables shape the export, and what goes wrong is logged", async () => {
  const collector = await scripted(status(200, {}), status(401));
  const env = {
    OTEL_EXPORTER_OTLP_TRACES_ENDPOINT: `${collector.url}/in`,
    OTEL_EXPORTER_OTLP_PROTOCOL: "http/protobuf",
    OTEL_EXPORTER_OTLP_HEADERS: "x-key=for-the-collector",
    OTEL_RESOURCE_ATTRIBUTES: "service.name=sales,region=north",
    OTEL_BSP_SCHEDULE_DELAY: "10",
    OTEL_TRACES_SAMPLER: "sometimes",
    OTEL_LOGS_EXPORTER: "otlp",
  };
  const { a } = await fleet({ processes: true, size: 1, env });
  expect(JSON.stringify(a.logs)).toMatch(/OTEL_LOGS_EXPORTER.*OTEL_TRACES_SAMPLER.*listening/);
  await a.post();
  await expect.poll(() => collector.requests).not.toEqual([]);
  const [{ url, headers, text }] = collector.requests;
  expect([url, headers["content-type"], headers["x-key"]]).toEqual([
    "/in",
    "application/x-protobuf",
    "for-the-collector",
  ]);
  expect(text).toMatch(/sales.*north/s);
  await a.post();
  await expect
    .poll(() => a.logs.find(({ msg }) => msg === "spans could not be exported")?.reason)
    .toContain("401");
});
