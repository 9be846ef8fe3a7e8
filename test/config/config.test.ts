import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { loadConfig } from "../../src/config/config.ts";
import { scratch } from "../support/processes.ts";
import { SECRET } from "../support/stage.ts";

const load = (env) => loadConfig({ UPSTREAM_URL: "example.test", ...env });

function faults(env) {
  try {
    loadConfig(env);
    return [];
  } catch (error) {
    return error.faults;
  }
}

test("every fault is reported at once", () => {
  const env = {
    PORT: "eighty",
    THROUGHLINE_HEARTBEAT: "15",
    THROUGHLINE_HARTBEAT: "1s",
    REDIS_URL: "redis://localhost",
  };
  expect(faults(env).map((fault) => fault.split(" ")[0])).toEqual([
    "THROUGHLINE_HARTBEAT",
    "PORT",
    "THROUGHLINE_HEARTBEAT",
    "UPSTREAM_URL",
    "THROUGHLINE_SECRET",
  ]);
});

test("values are read as people write them", () => {
  const config = load({
    THROUGHLINE_HEARTBEAT: " 1.5 S\r",
    THROUGHLINE_STEERING: "Steer",
    THROUGHLINE_MAX_BODY_SIZE: "2 mib",
    THROUGHLINE_ENDPOINTS: " a-*, b ,",
    THROUGHLINE_LEASE: "",
  });
  expect(config).toMatchObject({
    heartbeat: 1500,
    steering: "steer",
    maxBodyBytes: 2 ** 21,
    endpoints: ["a-*", "b"],
    lease: 5000,
  });
});

test("DATABRICKS_HOST stands in for UPSTREAM_URL, even when copied from a browser", () => {
  expect(loadConfig({ DATABRICKS_HOST: "dbc.example.test/?o=123" }).upstreams[0].url.href).toBe(
    "https://dbc.example.test/",
  );
  expect(load({ DATABRICKS_HOST: "not a host" }).upstreams[0].url.href).toBe("https://example.test/");
});

test("a fault never quotes a secret", () => {
  const env = {
    UPSTREAM_URL: "https://me:hunter2@example.test",
    REDIS_URL: "http://:hunter2@x",
    THROUGHLINE_SECRET: "hunter2",
  };
  expect(faults(env)).toHaveLength(3);
  expect(faults(env).join()).not.toContain("hunter2");
});

test("secrets can come from files", () => {
  const file = join(scratch(), "secret");
  writeFileSync(file, `${SECRET}\r\n`);
  expect(load({ THROUGHLINE_SECRET_FILE: file }).secrets).toEqual([SECRET]);
  expect(() => load({ THROUGHLINE_SECRET_FILE: `${file}.missing` })).toThrow(/cannot be read/);
  expect(() => load({ THROUGHLINE_SECRET_FILE: file, THROUGHLINE_SECRET: SECRET })).toThrow(/both set/);
});

test("the variables that Kubernetes makes for a Service named throughline are not misspellings", () => {
  const links = {
    THROUGHLINE_PORT: "tcp://127.0.0.1:80",
    THROUGHLINE_SERVICE_HOST: "127.0.0.1",
    THROUGHLINE_REDIS_SERVICE_PORT: "6379",
    THROUGHLINE_PORT_80_TCP_PROTO: "tcp",
  };
  expect(faults({ UPSTREAM_URL: "example.test", ...links })).toEqual([]);
  expect(faults({ UPSTREAM_URL: "example.test", THROUGHLINE_PORT: "80" })).toHaveLength(1);
});

test("a duration too long for a timer is refused, since it would fire at once", () => {
  expect(() => load({ THROUGHLINE_RUN_TIMEOUT: "30d" })).toThrow(/from 1ms to 24d/);
});

test("named upstreams need no default one", () => {
  const { upstreams } = loadConfig({
    THROUGHLINE_UPSTREAM_Sales_EU_URL: " sales.example.test/ ",
    THROUGHLINE_UPSTREAM_Sales_EU_KIND: "Databricks",
    THROUGHLINE_UPSTREAM_UNSET_URL: "",
  });
  expect(upstreams).toEqual([
    { name: "sales_eu", kind: "databricks", url: new URL("https://sales.example.test/") },
  ]);
});

test.each([
  [
    "THROUGHLINE_UPSTREAM_OPENAI_URL needs another name",
    { UPSTREAM_KIND: "openai", THROUGHLINE_UPSTREAM_OPENAI_URL: "a.test" },
  ],
  ["UPSTREAM_KIND must be one of: databricks, anthropic, openai", { UPSTREAM_KIND: "gemini" }],
  [
    "UPSTREAM_AUTH=service cannot be used with the kind anthropic",
    { UPSTREAM_KIND: "Anthropic", UPSTREAM_AUTH: "service" },
  ],
  [
    "THROUGHLINE_UPSTREAM_A_KIND must be one of",
    { THROUGHLINE_UPSTREAM_A_URL: "a.test", THROUGHLINE_UPSTREAM_A_KIND: "constructor" },
  ],
  [
    "THROUGHLINE_UPSTREAM_A_KIND needs THROUGHLINE_UPSTREAM_A_URL",
    { THROUGHLINE_UPSTREAM_A_KIND: "databricks" },
  ],
  ["THROUGHLINE_UPSTREAM_A_URL must be an http", { THROUGHLINE_UPSTREAM_A_URL: "ftp://a.test" }],
  ["THROUGHLINE_UPSTREAM_A_HOST is not a setting", { THROUGHLINE_UPSTREAM_A_HOST: "a.test" }],
  ["THROUGHLINE_UPSTREAM_URL is not a setting", { THROUGHLINE_UPSTREAM_URL: "a.test" }],
  ["THROUGHLINE_UPSTREAM_A-B_URL must have a name of", { "THROUGHLINE_UPSTREAM_A-B_URL": "a.test" }],
  [
    "THROUGHLINE_UPSTREAM_a_URL names an upstream that is set twice",
    { THROUGHLINE_UPSTREAM_A_URL: "a.test", THROUGHLINE_UPSTREAM_a_URL: "b.test" },
  ],
  [
    "UPSTREAM_AUTH=service cannot be used",
    { THROUGHLINE_UPSTREAM_A_URL: "a.test", UPSTREAM_AUTH: "service" },
  ],
  ...["V1", "API", "HEALTHZ", "READYZ"].map((name) => [
    `THROUGHLINE_UPSTREAM_${name}_URL needs another name`,
    { [`THROUGHLINE_UPSTREAM_${name}_URL`]: "a.test" },
  ]),
])("%s", (fault, env) => {
  expect(() => load(env)).toThrow(fault);
});

test.each([
  ["https://API.anthropic.com./", "anthropic"],
  ["api.openai.com", "openai"],
  ["mine.openai.azure.com", "openai"],
  ["https://mine.services.ai.azure.com/api/projects/one", "openai"],
  ["api.anthropic.com.example.test", "databricks"],
])("%s is of the kind %s", (UPSTREAM_URL, kind) => {
  expect(loadConfig({ UPSTREAM_URL }).upstreams[0].kind).toBe(kind);
});

test("an edge has pools and nothing else", () => {
  const edge = { UPSTREAM_URL: "http://pool:8787/", UPSTREAM_KIND: " Throughline " };
  expect(loadConfig(edge)).toMatchObject({ upstreams: [], pools: [{ kind: "throughline" }] });
  expect(faults({ ...edge, THROUGHLINE_UPSTREAM_CLAUDE_URL: "api.anthropic.com" })).toEqual([
    expect.stringContaining("name the other upstreams at the pool"),
  ]);
});

test.each([
  ["https://dbc.example.test/login.html?o=42", "https://dbc.example.test/", "42"],
  ["https://dbc.example.test/ml/endpoints/agent?o=42#overview", "https://dbc.example.test/", "42"],
  ["ADB-1.2.azuredatabricks.net/browse/folders", "https://adb-1.2.azuredatabricks.net/", undefined],
  [
    "https://a.cloud.databricks.com/serving-endpoints/?o=42",
    "https://a.cloud.databricks.com/serving-endpoints/",
    "42",
  ],
  [
    "https://a.cloud.databricks.com/driver-proxy-api/o/0/cluster/7777",
    "https://a.cloud.databricks.com/driver-proxy-api/o/0/cluster/7777",
    undefined,
  ],
  ["https://proxy.example.test/databricks", "https://proxy.example.test/databricks", undefined],
])("the workspace %s is %s, with the id %s", (DATABRICKS_HOST, href, id) => {
  const [{ url, workspaceId }] = loadConfig({ DATABRICKS_HOST }).upstreams;
  expect([url.href, workspaceId]).toEqual([href, id]);
});

test.each([
  [{}, undefined, []],
  [
    { OTEL_TRACES_EXPORTER: "otlp", OTEL_EXPORTER_OTLP_HEADERS: "Authorization: Basic a" },
    { protocol: "http/json" },
    ["OTEL_EXPORTER_OTLP_HEADERS"],
  ],
  [{ OTEL_TRACES_EXPORTER: "OTLP" }, { protocol: "http/json" }, []],
  [
    { OTEL_EXPORTER_OTLP_ENDPOINT: "http://c:4318/a/" },
    { protocol: "http/json", url: "http://c:4318/a/v1/traces" },
    [],
  ],
  [
    {
      OTEL_EXPORTER_OTLP_ENDPOINT: "http://c",
      OTEL_EXPORTER_OTLP_TRACES_ENDPOINT: "http://t/in",
      OTEL_EXPORTER_OTLP_PROTOCOL: "grpc",
      OTEL_EXPORTER_OTLP_TRACES_PROTOCOL: "http/protobuf",
    },
    { protocol: "http/protobuf", url: "http://t/in" },
    [],
  ],
  [{ OTEL_EXPORTER_OTLP_ENDPOINT: "unix:///x", OTEL_SDK_DISABLED: "TRUE" }, undefined, []],
  [{ OTEL_EXPORTER_OTLP_ENDPOINT: "http://c", OTEL_TRACES_EXPORTER: "none" }, undefined, []],
  [
    { OTEL_EXPORTER_OTLP_ENDPOINT: "http://c", OTEL_TRACES_EXPORTER: "zipkin" },
    undefined,
    ["OTEL_TRACES_EXPORTER"],
  ],
  [
    { OTEL_EXPORTER_OTLP_ENDPOINT: "http://c", OTEL_EXPORTER_OTLP_PROTOCOL: "grpc" },
    undefined,
    ["OTEL_EXPORTER_OTLP_PROTOCOL"],
  ],
  [
    {
      OTEL_TRACES_EXPORTER: "otlp, console",
      OTEL_PROPAGATORS: "b3",
      OTEL_EXPORTER_OTLP_CERTIFICATE: "/no/such",
    },
    { protocol: "http/json" },
    ["OTEL_TRACES_EXPORTER", "OTEL_PROPAGATORS", "OTEL_EXPORTER_OTLP_CERTIFICATE"],
  ],
])("tracing under %j", (env, tracing, named) => {
  const config = load(env);
  expect([config.tracing, config.warnings.map((warning) => warning.split(" ")[0])]).toEqual([tracing, named]);
});
