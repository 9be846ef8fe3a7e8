import { rootCertificates } from "node:tls";
import fc from "fast-check";
import { expect, test } from "vitest";
import { loadConfig } from "../../src/config/config.ts";

const load = (env) =>
  loadConfig({ UPSTREAM_URL: "x.test", THROUGHLINE_SECRET: "s".repeat(32), REDIS_URL: "rediss://r", ...env });

function passwordIn(written) {
  const [url] = load({ REDIS_URL: `redis://ada:${written}@r:6380/2` }).redisUrls;
  expect([url.username, url.host, url.pathname]).toEqual(["ada", "r:6380", "/2"]);
  return decodeURIComponent(url.password);
}

test.each(["100%", "%zz%41", "%ff", "a/b+c==", "p@ss:w,rd", "a#b?c", "two words", "[ü]\\"])(
  "the password %s can be pasted into REDIS_URL as it is",
  (password) => expect(passwordIn(password)).toBe(password),
);

test("any password can be given URL-encoded", () => {
  fc.assert(
    fc.property(fc.string({ unit: "binary" }), (text) => passwordIn(encodeURIComponent(text)) === text),
  );
});

test.each([
  [{ REDIS_URL: "redis://:hunter2" }, "REDIS_URL must be redis://"],
  [{ REDIS_URL: "r:6380,password=hunter2,ssl=True" }, "REDIS_URL must be redis://"],
  [{ REDIS_URL: "redis://:hunter2@a,b" }, "REDIS_URL must be redis://"],
  [{ REDIS_URL: "redis://:hunter2@r/one" }, "REDIS_URL must be redis://"],
  [{ REDIS_URL: "redis://:hunter2@r?db=3" }, "REDIS_URL takes no options"],
  [{ REDIS_URL: "redis://:hunter2@r/1", REDIS_CLUSTER: "true" }, "REDIS_URL must name no database but 0"],
  [{ REDIS_URL: "redis://a,redis://b/1", REDIS_SENTINEL_MASTER: "m" }, "REDIS_URL must give its database"],
  [{ REDIS_SENTINEL_USERNAME: "ada" }, "REDIS_SENTINEL_USERNAME needs"],
  [{ REDIS_CA: "/etc/hunter2.pem" }, "REDIS_CA must hold PEM"],
  [{ REDIS_CA: "-----BEGIN CERTIFICATE-----hunter2" }, "REDIS_CA has a PEM certificate that is damaged"],
])("%o is refused by name, and not quoted", (env, fault) => {
  expect(() => load(env)).toThrow(fault);
  expect(() => load(env)).not.toThrow("hunter2");
});

test.each([" ", "\\n", "\r\n"])("REDIS_CA may have %j for its line breaks", (gap) => {
  const bundle = rootCertificates.slice(0, 2).join("\n");
  const { redisCa } = load({ REDIS_CA: bundle.replaceAll("\n", gap) });
  expect(redisCa.replaceAll("\n", "")).toBe(bundle.replaceAll("\n", ""));
});
