import { once } from "node:events";
import { createServer } from "node:http";
import { expect, onTestFinished, test } from "vitest";
import { ClientReply } from "../../src/server/routes/reply.ts";

const TIMES = { heartbeat: 60_000, commitAfter: 60_000, modelCommitAfter: 0, idleTimeout: 60_000 };

test("frames that wait for a confirmation count as congestion, and are sent once it comes", async () => {
  const server = createServer().listen(0, "127.0.0.1");
  onTestFinished(() => server.close().closeAllConnections());
  await once(server, "listening");
  const received = fetch(`http://127.0.0.1:${server.address().port}`).then((reply) => reply.text());
  const [, response] = await once(server, "request");
  let confirm;
  const confirmation = new Promise((resolve) => {
    confirm = resolve;
  });
  const options = { streams: true, heartbeat: "", confirm: () => confirmation };
  const reply = new ClientReply(response, options, TIMES);

  const [first, second] = ["a".repeat(600_000), "b".repeat(600_000)];
  reply.write({ parts: [first] });
  expect(reply.congested).toBe(false);
  reply.write({ parts: [second] });
  expect([reply.congested, response.headersSent]).toEqual([true, false]);

  const uncongested = new Promise((resolve) => reply.onChange(() => reply.congested || resolve()));
  confirm(true);
  await uncongested;
  reply.end({ parts: [] });
  expect((await received) === first + second).toBe(true);
});
