import { createHash, randomBytes } from "node:crypto";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { get } from "node:http";
import { createServer } from "node:https";
import { expect, test } from "vitest";
import { ask, saidIn } from "../support/client.ts";
import { serving } from "../support/processes.ts";
import { certificate } from "../support/redis-secured.ts";
import { DONE, delta, done, listen, message, sse, streaming } from "../support/stage.ts";

async function behindTls(reply) {
  const { key, cert } = certificate("IP:127.0.0.1");
  const { port } = await listen(createServer({ key: readFileSync(key), cert: readFileSync(cert) }, reply));
  return serving([], { UPSTREAM_URL: `https://127.0.0.1:${port}`, PORT: "0", NODE_EXTRA_CA_CERTS: cert });
}

test("runs that are read at once over TLS each keep their own words", async () => {
  const proxy = await behindTls(async (request, response) => {
    const word = request.headers["x-word"];
    if (!word) return response.writeHead(404).end();
    streaming(response);
    for (let sent = 0; sent < 200; sent++)
      await new Promise((written) => response.write(sse(delta(word)), written));
    response.end(sse(done(message(word.repeat(200))), DONE));
  });
  const words = Array.from({ length: 20 }, (_, n) => `${n}-${"ab".repeat(10 * n)}`);
  const answers = await Promise.all(words.map((word) => proxy.post(ask(word), { "x-word": word })));
  expect(
    answers.map(({ events, items }) => [events.map((event) => event.delta ?? "").join(""), saidIn(items)]),
  ).toEqual(words.map((word) => [word.repeat(200), [word.repeat(200)]]));
});

test("a download over TLS is held back for a client that does not read, and then arrives whole", async () => {
  const block = randomBytes(1024 * 1024);
  const blocks = 128;
  const sent = createHash("sha256");
  let written = 0;
  const proxy = await behindTls(async (_, response) => {
    for (; written < blocks; written++) {
      sent.update(block);
      if (!response.write(block)) await once(response, "drain");
    }
    response.end();
  });
  const [download] = await once(get(`${proxy.url}/files/large`), "response");
  // Each of these passes through the gateway's event loop, which could read on meanwhile.
  for (let turn = 0; turn < 100; turn++) await (await fetch(`${proxy.url}/healthz`)).text();
  expect(written).toBeLessThan(blocks / 2);

  const received = createHash("sha256");
  for await (const chunk of download) received.update(chunk);
  expect([written, received.digest("hex")]).toEqual([blocks, sent.digest("hex")]);
});
