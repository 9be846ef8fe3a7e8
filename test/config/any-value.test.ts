/** Whatever a setting is given, there is a working gateway or a message that names the setting. */
import fc from "fast-check";
import { expect, test } from "vitest";
import { ConfigError, loadConfig } from "../../src/config/config.ts";
import { SETTINGS } from "../../src/config/settings.ts";
import { startEdge } from "../../src/server/edge/edge.ts";
import { startGateway } from "../../src/server/gateway.ts";
import { createLogger } from "../../src/telemetry/log.ts";
import { clientOf } from "../support/client.ts";
import { redis } from "../support/fleet.ts";
import { cli } from "../support/processes.ts";
import { SECRET, scripted } from "../support/stage.ts";

const NAMES = [
  ...Object.values(SETTINGS).flatMap(({ name, secret }) => (secret ? [name, `${name}_FILE`] : name)),
  ...["THROUGHLINE_UPSTREAM_A_URL", "THROUGHLINE_UPSTREAM_A_KIND", "HTTPS_PROXY", "http_proxy"],
];

const PIECES = [
  ...[
    "http://",
    "redis://",
    "rediss://",
    "127.0.0.1",
    "[::1]",
    ":1",
    ":99999",
    "user:p%@",
    "user:%E2@",
    "/",
    "/20",
    "?o=1",
  ],
  ...["0", "1", "-1", "1e9", "9".repeat(30), "0.1", "ms", "24d", "99999d", "KiB", "constructor", "__proto__"],
  ...[
    "true",
    "service",
    "throughline",
    "%",
    "%zz",
    ",",
    " ",
    "\n",
    '"',
    "\\",
    "(",
    "*",
    "{",
    "é",
    "😀",
    SECRET,
  ],
];
const values = fc.oneof(
  fc.array(fc.constantFrom(...PIECES), { minLength: 1, maxLength: 3 }).map((pieces) => pieces.join("")),
  fc.string({ unit: "grapheme", maxLength: 12 }),
);

function read(env, name) {
  try {
    return loadConfig(env);
  } catch (error) {
    if (!(error instanceof ConfigError)) throw error;
    expect(error.message).toContain(name.replace(/_FILE$/, ""));
  }
}

/** Any other would have the test look a name up, or reach for a port that is not its own. */
function staysHere(config, own) {
  const { host, port, adminHost, adminPort = 0, redisUrls = [], tracing } = config;
  const ownRedis = redisUrls.every(({ host }) => own.url.endsWith(host));
  return (
    [host, adminHost].every((one) => one === "127.0.0.1") && port + adminPort === 0 && ownRedis && !tracing
  );
}

test("no value of any setting gives a stack trace", async () => {
  const [upstream, store] = await Promise.all([scripted([]), redis()]);
  const base = { UPSTREAM_URL: upstream.url, PORT: "0", ADMIN_PORT: "0", THROUGHLINE_DRAIN: "0s" };
  const bases = [
    base,
    { ...base, REDIS_URL: store.url, THROUGHLINE_SECRET: SECRET },
    { ...base, UPSTREAM_AUTH: "service", THROUGHLINE_API_KEYS: SECRET, DATABRICKS_TOKEN: "token" },
  ];
  const started = new Map();
  const property = fc.asyncProperty(
    fc.constantFrom(...bases),
    fc.constantFrom(...NAMES),
    values,
    async (env, name, value) => {
      const config = read({ ...env, [name]: value }, name);
      if (!config || !staysHere(config, store) || started.get(name) >= 4) return;
      started.set(name, (started.get(name) ?? 0) + 1);
      const errors = [];
      const log = createLogger("error", { write: (line) => errors.push(line) });
      const gateway = await (config.pools.length > 0
        ? startEdge(config, log)
        : startGateway(config, { log }));
      const { status } = await clientOf(gateway.url).call("GET", "/readyz");
      await gateway.stop();
      expect([status, errors]).toEqual([200, []]);
    },
  );
  await fc.assert(property, { seed: 15, numRuns: 6000 });
  expect(started.size).toBeGreaterThan(25);
});

test("an address that cannot be listened on is named", async () => {
  const taken = await scripted([]);
  for (const UPSTREAM_KIND of ["databricks", "throughline"]) {
    const env = { UPSTREAM_URL: taken.url, UPSTREAM_KIND, PORT: "0", ADMIN_PORT: String(taken.port) };
    expect(await cli([], env)).toMatchObject({
      code: 2,
      stderr: expect.stringMatching(/ADMIN_PORT.*EADDRINUSE/),
    });
  }
});
