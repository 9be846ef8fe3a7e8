/** Module hooks. They put the files in `stand-ins/` in place of what the built gateway and the campaign import. */
const DIST = new URL("../../dist/", import.meta.url).href;
const CAMPAIGN = new URL("../chaos/", import.meta.url).href;

const STAND_INS = {
  "node:http": "http.js",
  "@hono/node-server": "http.js",
  undici: "undici.js",
  "lru-cache": "lru-cache.js",
  [`${CAMPAIGN}task.js`]: "task.js",
};

let edit;

export function initialize(data) {
  edit = data.edit;
}

export function resolve(specifier, context, next) {
  const { parentURL = "" } = context;
  const name = specifier.startsWith(".") ? new URL(specifier, parentURL).href : specifier;
  const standIn = (parentURL.startsWith(DIST) || parentURL.startsWith(CAMPAIGN)) && STAND_INS[name];
  return next(standIn ? new URL(`stand-ins/${standIn}`, import.meta.url).href : specifier, context);
}

export async function load(url, context, next) {
  const loaded = await next(url, context);
  if (!edit || url !== DIST + edit.file) return loaded;
  const source = String(loaded.source);
  if (!edit.from.test(source)) throw new Error(`${edit.file} has no ${edit.from}`);
  return { ...loaded, source: source.replace(edit.from, edit.to) };
}
