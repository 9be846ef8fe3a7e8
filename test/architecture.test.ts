import { readdirSync, readFileSync } from "node:fs";
import { dirname, join, normalize } from "node:path";
import { expect, test } from "vitest";

/** A layer may import only from itself and from those after it. */
const LAYERS = [
  "main.ts",
  "cli",
  "gateway.ts",
  "admin",
  "http",
  "driver",
  "store",
  "upstream",
  "telemetry",
  "config",
  "run",
  "supervisor",
  "responses",
  "sse",
  "json",
  "errors.ts",
];
const PURE = LAYERS.slice(LAYERS.indexOf("run"));

const files = readdirSync("src", { recursive: true })
  .filter((path) => path.endsWith(".ts"))
  .map((path) => {
    const source = readFileSync(join("src", path), "utf8");
    const imports = [...source.matchAll(/(?:from |import\()"([^"]+)"/g)].map(([, target]) => target);
    const layers = imports
      .filter((to) => to.startsWith("."))
      .map((to) => layerOf(normalize(join(dirname(path), to))));
    return {
      path,
      source,
      layer: layerOf(path),
      layers,
      packages: imports.filter((to) => !to.startsWith(".")),
    };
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

test("the simulator shares nothing with the gateway", () => {
  const used = files.filter(({ layer }) => layer === "simulator").flatMap(({ layers }) => layers);
  expect(new Set(used)).toEqual(new Set(["simulator"]));
});

test("the core has no I/O, clock or randomness", () => {
  const core = files.filter(({ layer }) => PURE.includes(layer));
  expect(new Set(core.flatMap(({ packages }) => packages))).toEqual(new Set(["eventsource-parser"]));
  const impure = /Date\.now|new Date|Math\.random|performance\.|process\.|setTimeout|\basync\b|\bawait\b/;
  expect(core.filter(({ source }) => impure.test(source)).map(({ path }) => path)).toEqual([]);
});
