import { readdirSync, readFileSync } from "node:fs";
import { dirname, join, normalize } from "node:path";
import { expect, test } from "vitest";
import { PROTOCOL_NAMES } from "../src/protocols/protocols.ts";

/** A file belongs to the longest of these that begins its path. It may import only from that one, and from those after it. */
const LAYERS = [
  "main.ts",
  "cli/",
  "server/gateway.ts",
  "server/edge/",
  "server/",
  "server/operator/",
  "server/routes/",
  "runtime/intake/",
  "runtime/readers/",
  "runtime/driver/",
  "runtime/cluster/",
  "store/",
  "upstream/",
  "telemetry/",
  "config/",
  "store/format-1/",
  "protocols/protocols.ts",
  ...PROTOCOL_NAMES.map((name) => `protocols/${name}/`),
  "protocols/responses-format/",
  "protocols/mending/",
  "core/envelope/",
  "core/run/",
  "core/log/",
  "core/sse/",
  "core/json/",
  "core/errors.ts",
  "simulator/",
];
const PURE = /^(core|protocols|store\/format-1)\//;

const files = readdirSync("src", { recursive: true })
  .filter((path) => path.endsWith(".ts"))
  .map((path) => {
    const source = readFileSync(join("src", path), "utf8");
    const targets = [...source.matchAll(/(?:from |import\()"([^"]+)"/g)].map(([, target]) => target);
    const imports = targets
      .filter((to) => to.startsWith("."))
      .map((to) => normalize(join(dirname(path), to)));
    const packages = targets.filter((to) => !to.startsWith("."));
    const code = source.replace(/\/\*.*?\*\/|(?<=^|\s)\/\/[^\n]*/gs, "");
    return { path, code, imports, packages };
  });

function rankOf(path) {
  const [layer] = LAYERS.filter((one) => path.startsWith(one)).sort((a, b) => b.length - a.length);
  return LAYERS.indexOf(layer);
}

const importsWhere = (isWrong) =>
  files.flatMap(({ path, imports }) =>
    imports.filter((to) => isWrong(path, to)).map((to) => `${path} -> ${to}`),
  );

const pathsWhere = (isWrong) => files.filter(isWrong).map(({ path }) => path);

test("imports point down the layers", () => {
  expect(pathsWhere(({ path }) => rankOf(path) < 0)).toEqual([]);
  expect(importsWhere((from, to) => rankOf(to) < rankOf(from))).toEqual([]);
});

test("no files import each other in a circle, not even for types", () => {
  const left = new Map(files.map(({ path, imports }) => [path, imports]));
  for (let before = Infinity; left.size < before; ) {
    before = left.size;
    for (const [path, imports] of left) if (!imports.some((to) => left.has(to))) left.delete(path);
  }
  expect([...left.keys()]).toEqual([]);
});

test.each(PROTOCOL_NAMES)("only the table, the stored formats and the command line name %s", (name) => {
  const folder = `protocols/${name}/`;
  // The simulators are the command line's, and share no code with the gateway.
  const mayName = (path) =>
    path.startsWith(folder) || /^(protocols\/protocols\.ts$|store\/format-1\/|cli\/|simulator\/)/.test(path);
  expect(importsWhere((from, to) => to.startsWith(folder) && !mayName(from))).toEqual([]);

  // `messages` is also a field of other protocols' requests, and `responses` the first segment of a path.
  const isExempt = (path) => mayName(path) || /^(protocols\/|config\/(upstreams|settings)\.ts$)/.test(path);
  const asName = new RegExp(`["'\`]${name}(-\\d+)?["'\`]|PROTOCOLS\\.${name}`);
  expect(pathsWhere(({ path, code }) => !isExempt(path) && asName.test(code))).toEqual([]);
});

test("the words of a protocol's wire stay in its folder", () => {
  const wire = /task_continue|pause_turn|message_(start|delta|stop)|content_block|output_item|finish_reason/;
  const mayKnow = /^(protocols\/(?!mending)|store\/format-1\/|cli\/|simulator\/)/;
  expect(pathsWhere(({ path, code }) => !mayKnow.test(path) && wire.test(code))).toEqual([]);
});

test("no protocol has an empty method", () => {
  const empty = /^\s+(?:\w+ )*(?!constructor)\b\w+\([^\n]*\)(: [^\n{]+)? \{\s*\}$/m;
  expect(pathsWhere(({ path, code }) => path.startsWith("protocols/") && empty.test(code))).toEqual([]);
});

test("nothing particular to Databricks lies outside its protocol, its credentials and the settings", () => {
  const mayKnow =
    /^(protocols\/supervisor|upstream\/databricks|store\/format-1|config|cli|simulator)\/|^(protocols\/protocols|upstream\/(upstreams|headers))\.ts$/;
  const particular = /databricks|supervisor|serving-endpoints/i;
  expect(pathsWhere(({ path, code }) => !mayKnow.test(path) && particular.test(code))).toEqual([]);
});

test("the simulators share nothing with the gateway, and only the command line uses them", () => {
  const isSimulator = (path) => path.startsWith("simulator/");
  expect(
    importsWhere((from, to) => isSimulator(from) !== isSimulator(to) && !from.startsWith("cli/")),
  ).toEqual([]);
});

test("the core and the protocols have no I/O, clock or randomness", () => {
  const pure = files.filter(({ path }) => PURE.test(path));
  expect(new Set(pure.flatMap(({ packages }) => packages))).toEqual(
    new Set(["eventsource-parser", "node:string_decoder"]),
  );
  const impure = /Date\.now|new Date|Math\.random|performance\.|process\.|setTimeout|\basync\b|\bawait\b/;
  expect(pathsWhere(({ path, code }) => PURE.test(path) && impure.test(code))).toEqual([]);
});
