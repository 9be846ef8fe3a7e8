/** Whatever points into the manual finds its page and its heading. */
import { existsSync, readdirSync, readFileSync, statSync } from "node:fs";
import { dirname, join } from "node:path";
import { expect, test } from "vitest";

const under = (folder) =>
  readdirSync(folder, { recursive: true })
    .map((path) => join(folder, path))
    .filter((path) => statSync(path).isFile());
const read = (path) => readFileSync(path, "utf8");
const outsideCode = (page) => read(page).replace(/```.*?```/gs, "");

/** As GitHub makes them. */
const anchorsOf = (page) =>
  [...outsideCode(page).matchAll(/^#+ (.+)$/gm)].map(([, heading]) =>
    heading
      .toLowerCase()
      .replace(/[^\w -]/g, "")
      .replaceAll(" ", "-"),
  );

function resolves(target) {
  const [path, anchor] = target.split("#");
  return existsSync(path) && (anchor === undefined || anchorsOf(path).includes(anchor));
}

const pages = ["README.md", ...under("docs").filter((path) => path.endsWith(".md"))];

test("every relative link in the README and the docs resolves", () => {
  const links = pages.flatMap((page) =>
    [...outsideCode(page).matchAll(/\]\((?!https?:)([^)]+)\)/g)].map(([, link]) => ({
      page,
      target: link.startsWith("#") ? page + link : join(dirname(page), link),
    })),
  );
  expect(links.length).toBeGreaterThan(pages.length);
  expect(links.filter(({ target }) => !resolves(target))).toEqual([]);
});

test("every page that the source or deploy/ names exists", () => {
  const named = [...under("src"), ...under("deploy")].flatMap(
    (path) => read(path).match(/\bdocs\/[\w/-]+\.md(#[\w-]+)?/g) ?? [],
  );
  expect(named).not.toEqual([]);
  expect(named.filter((target) => !resolves(target))).toEqual([]);
});

test("the README links to every page", () => {
  const readme = read("README.md");
  expect(pages.slice(1).filter((page) => !readme.includes(`](${page})`))).toEqual([]);
});
