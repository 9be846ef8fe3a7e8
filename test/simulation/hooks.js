/** Module hooks. They put the files in `stand-ins/` in place of what the built gateway and the checker import. */
const DIST = new URL("../../dist/", import.meta.url).href;
const CAMPAIGN = new URL("../chaos/", import.meta.url).href;

const STAND_INS = {
  "node:http": "server.js",
  "@hono/node-server": "server.js",
  undici: "undici.js",
  "lru-cache": "lru-cache.js",
  "./task.js": "task.js",
};

let edit;

export function initialize(data) {
  edit = data.edit;
}

export function resolve(specifier, context, next) {
  const standIn =
    [DIST, CAMPAIGN].some((root) => context.parentURL?.startsWith(root)) && STAND_INS[specifier];
  return next(standIn ? new URL(`stand-ins/${standIn}`, import.meta.url).href : specifier, context);
}

export async function load(url, context, next) {
  const loaded = await next(url, context);
  if (!edit || url !== DIST + edit.file) return loaded;
  const source = String(loaded.source);
  if (!edit.from.test(source)) throw new Error(`${edit.file} has no ${edit.from}`);
  return { ...loaded, source: source.replace(edit.from, edit.to) };
}
