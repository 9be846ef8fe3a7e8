/** Installs the package outside the checkout in each way that the manual gives, and uses it as a reader would. */
import { execFile } from "node:child_process";
import { existsSync, mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { delimiter, dirname, join } from "node:path";
import { promisify } from "node:util";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { launch } from "../support/processes.ts";
import { ensure } from "../support/programs.js";

const folder = mkdtempSync(join(tmpdir(), "throughline-package-"));
const { name, version } = JSON.parse(readFileSync("package.json", "utf8"));
const programs = ["redis-server", "curl", "jq", "openssl"].map((program) => dirname(ensure(program)));
const pathWith = (bin) => [bin, process.env.PATH, ...programs].join(delimiter);

const SOURCES = {
  tarball: join(folder, `${name}-${version}.tgz`),
  // This one holds what is committed.
  "git URL": `git+file://${process.cwd()}`,
};

async function run(command, args, cwd, env = {}) {
  return (await promisify(execFile)(command, args, { cwd, env: { ...process.env, ...env } })).stdout;
}

async function install(source, where) {
  const place = mkdtempSync(join(folder, "install-"));
  const isGlobal = where === "globally";
  if (!isGlobal) writeFileSync(join(place, "package.json"), "{}");
  const flags = ["--prefer-offline", "--no-audit", "--no-fund", ...(isGlobal ? ["--global"] : [])];
  await run("npm", ["install", ...flags, source], place, isGlobal ? { npm_config_prefix: place } : {});
  return isGlobal
    ? { bin: join(place, "bin"), root: join(place, "lib/node_modules", name) }
    : { bin: join(place, "node_modules/.bin"), root: join(place, "node_modules", name) };
}

const WAYS = Object.keys(SOURCES).flatMap((source) =>
  ["globally", "in a project"].map((where) => [source, where]),
);
const installs = new Map();

beforeAll(async () => {
  await run("npm", ["pack", "--silent", "--pack-destination", folder]);
  // Those from git take a while, and go on beside the examples, which mostly wait.
  for (const [source, where] of WAYS) installs.set(`${source} ${where}`, install(SOURCES[source], where));
  // The test that awaits an install reports its failure.
  void Promise.allSettled(installs.values());
  await installs.get("tarball globally");
});

afterAll(async () => {
  await Promise.allSettled(installs.values());
  rmSync(folder, { recursive: true, force: true });
});

/** An example is a shell block with what it prints in the next block. */
const EXAMPLE = /```sh\n((?:(?!```).)*)```\n\n```text\n(.*?)```/gs;

/** The examples sleep while their servers start. Here they then also wait for each server's log, however long that takes. */
const PRELUDE = `
trap 'kill -9 $(jobs -p) 2> /dev/null' EXIT
sleep() {
  command sleep "$1"
  for log in *.log; do
    until grep -qE 'listening|Ready to accept' "$log"; do [ $SECONDS -lt 60 ] && command sleep 0.1 || exit 1; done
  done
}
`;

describe("the manual's examples, as written", () => {
  const pages = readdirSync("docs", { recursive: true }).filter((page) => page.endsWith(".md"));
  const read = (page) => readFileSync(join("docs", page), "utf8");
  const examples = pages.flatMap((page) =>
    [...read(page).matchAll(EXAMPLE)].map(([, script, prints], at) => ({
      page,
      nth: at + 1,
      script,
      prints,
    })),
  );

  test("each guide opens with one", () => {
    const guides = pages.filter((page) => page.startsWith("guides"));
    const opensWithOne = (page) => read(page).search(EXAMPLE) === read(page).indexOf("```sh");
    expect([guides.length, guides.filter((page) => !opensWithOne(page))]).toEqual([6, []]);
  });

  test.for(examples)("$page, example $nth, prints what it says", async ({ script, prints }) => {
    const { bin } = await installs.get("tarball globally");
    const { stdout, stderr } = await launch("bash", ["--norc", "-c", PRELUDE + script], {
      PATH: pathWith(bin),
    }).exited;
    expect(stdout, stderr).toBe(prints);
  });
});

test.concurrent.for(WAYS)("a %s installs %s, and runs the demo", async ([source, where], { expect }) => {
  const { bin, root } = await installs.get(`${source} ${where}`);
  const throughline = (...args) => run(join(bin, "throughline"), args, folder, { PATH: pathWith(bin) });
  const [number, demo] = await Promise.all([throughline("--version"), throughline("demo")]);
  expect([number, demo]).toEqual([`${version}\n`, expect.stringContaining("One completed response")]);
  const files = [
    "dist/server/operator/page/index.html",
    "dist/store/redis/scripts/append.lua",
    "docs/guides/operate.md",
    "deploy/nginx.conf",
  ];
  expect(files.filter((file) => !existsSync(join(root, file)))).toEqual([]);
});
