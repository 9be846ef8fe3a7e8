/** The files in deploy/ and the docs name only what exists, and the docs name all that an operator can meet. */
import { readdirSync, readFileSync, statSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { SETTINGS } from "../../src/config/settings.ts";
import { STATUS_OF } from "../../src/core/errors.ts";
import { RESCUES } from "../../src/core/log/account.ts";
import { UNPROTECTED_REASONS } from "../../src/core/run/unprotected.ts";
import { EdgeMetrics } from "../../src/server/edge/metrics.ts";
import { Metrics } from "../../src/telemetry/metrics.ts";

const read = (path) => readFileSync(path, "utf8");
const under = (folder) =>
  readdirSync(folder, { recursive: true })
    .map((path) => join(folder, path))
    .filter((path) => statSync(path).isFile() && !path.endsWith(".png"));
const prose = [...under("deploy"), ...under("docs"), "README.md"].map(read).join("\n");
const operations = read("docs/monitoring.md") + read("docs/errors.md");

function metricNames() {
  const metrics = new Metrics();
  metrics.watch(() => ({}));
  const registries = [metrics.registry, new EdgeMetrics([], () => 0).registry];
  return registries.flatMap((registry) => registry.getMetricsAsArray().map(({ name }) => name));
}

test("every variable named is a setting", () => {
  const known = Object.values(SETTINGS).flatMap(({ name, secret }) =>
    secret ? [name, `${name}_FILE`] : name,
  );
  const named = new Set(prose.match(/\b(THROUGHLINE|REDIS|ADMIN|UPSTREAM|DATABRICKS)_[A-Z_]+\b/g));
  expect([
    named.size > 20,
    [...named].filter((name) => !known.includes(name) && !name.startsWith("THROUGHLINE_UPSTREAM_")),
  ]).toEqual([true, []]);
});

test("every metric named exists", () => {
  const named = new Set(prose.match(/\bthroughline_[a-z_]+/g).map((name) => name.replace(/_bucket$/, "")));
  expect(named).toEqual(new Set(metricNames()));
});

test("the page on accounts has every reason and every kind of rescue", () => {
  const page = read("docs/accounts.md");
  expect([...UNPROTECTED_REASONS, ...RESCUES].filter((name) => !page.includes(`\`${name}\``))).toEqual([]);
});

test("the manual covers every metric, alert and error code", () => {
  const alerts = read("deploy/monitoring/alerts.yaml").match(/(?<=alert: )\w+/g);
  const all = [...metricNames(), ...alerts, ...Object.keys(STATUS_OF)];
  expect(all.filter((name) => !operations.includes(`\`${name}\``))).toEqual([]);
});

test("the manifests, the manual and the changelog have the package's version", () => {
  const { version } = JSON.parse(read("package.json"));
  const named = prose.match(/(?<=newTag: |throughline:|throughline-gateway-)\d+\.\d+\.\d+/g);
  expect([named.length > 3, [...new Set(named)]]).toEqual([true, [version]]);
  expect(/^## (.*)/m.exec(read("docs/changelog.md"))[1]).toBe(version);
});
