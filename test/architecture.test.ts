import { readdirSync, readFileSync } from "node:fs";
import { dirname, join, normalize } from "node:path";
import { expect, test } from "vitest";

/** A layer may import only from itself and from those after it. */
const LAYERS = [
  "main.ts",
  "cli",
  "gateway.ts",
  "edge",
  "replica.ts",
  "admin",
  "http",
  "intake",
  "readers",
  "driver",
  "cluster",
  "store",
  "transport",
  "telemetry",
  "config",
  "format-1",
  "envelope",
  "kinds",
  "views",
  "responses",
  "messages",
  "run",
  "log",
  "sse",
  "json",
  "errors.ts",
];
const PURE = LAYERS.slice(LAYERS.indexOf("format-1"));

const files = readdirSync("src", { recursive: true })
  .filter((path) => path.endsWith(".ts"))
  .map((path) => {
    const source = readFileSync(join("src", path), "utf8");
    const targets = [...source.matchAll(/(?:from |import\()"([^"]+)"/g)].map(([, target]) => target);
    const imports = targets
      .filter((to) => to.startsWith("."))
      .map((to) => normalize(join(dirname(path), to)));
    const packages = targets.filter((to) => !to.startsWith("."));
    return { path, source, imports, packages, layer: layerOf(path), layers: imports.map(layerOf) };
  });

function layerOf(path) {
  return path.split("/")[0];
}

test("imports point down the layers", () => {
  const gateway = files.filter(({ layer }) => layer !== "simulator");
  expect(gateway.filter(({ layer }) => !LAYERS.includes(layer))).toEqual([]);
  const upward = gateway.flatMap(({ path, layer, layers }) =>
    layers
      .filter((to) => (to === "simulator" ? layer !== "cli" : LAYERS.indexOf(to) < LAYERS.indexOf(layer)))
      .map((to) => `${path} -> ${to}`),
  );
  expect(upward).toEqual([]);
});

test("no files import each other in a circle, not even for types", () => {
  const left = new Map(files.map(({ path, imports }) => [path, imports]));
  for (let before = Infinity; left.size < before; ) {
    before = left.size;
    for (const [path, imports] of left) if (!imports.some((to) => left.has(to))) left.delete(path);
  }
  expect([...left.keys()]).toEqual([]);
});

test("a kind or a view is reached through its table alone", () => {
  const folderOf = (path) => /^(kinds|views)\/[\w-]+\//.exec(path)?.[0];
  // The probe and the reader of format 1 are each about one kind.
  const others = files.filter(
    ({ path }) => !/^(kinds\/kinds|views\/views)\.ts$|^(cli\/probe|format-1)\//.test(path),
  );
  const reaching = others.flatMap(({ path, imports }) =>
    imports.filter((to) => folderOf(to) && folderOf(to) !== folderOf(path)).map((to) => `${path} -> ${to}`),
  );
  expect(reaching).toEqual([]);
});

test("nothing particular to Databricks lies outside its kind and its credentials", () => {
  const elsewhere =
    /^(kinds|transport)\/databricks\/|^(kinds\/kinds|transport\/(upstreams|headers)|errors)\.ts$|^(format-1|config|cli|simulator)\//;
  const naming = files.filter(
    ({ path, source }) =>
      !elsewhere.test(path) && /databricks|supervisor|task_continue|serving-endpoints/i.test(source),
  );
  expect(naming.map(({ path }) => path)).toEqual([]);
});

test("the simulator shares nothing with the gateway", () => {
  const used = files.filter(({ layer }) => layer === "simulator").flatMap(({ layers }) => layers);
  expect(new Set(used)).toEqual(new Set(["simulator"]));
});

test("the core has no I/O, clock or randomness", () => {
  const core = files.filter(({ layer }) => PURE.includes(layer));
  expect(new Set(core.flatMap(({ packages }) => packages))).toEqual(
    new Set(["eventsource-parser", "node:string_decoder"]),
  );
  const impure = /Date\.now|new Date|Math\.random|performance\.|process\.|setTimeout|\basync\b|\bawait\b/;
  expect(core.filter(({ source }) => impure.test(source)).map(({ path }) => path)).toEqual([]);
});
